"""The built-in rules, in the order in which they run. Plugins' rules run before them."""

from kernelbay.graph.rewrites import activations, attention, chains, identities, norms, products

RULES = (
    identities.no_op,
    identities.unit_factor,
    identities.inference_dropout,
    identities.last_axis_softmax,
    identities.double_reshape,
    identities.double_transpose,
    identities.swapped_matrices,
    norms.layer_norm,
    norms.rms_norm,
    norms.norm_scale,
    norms.norm_bias,
    activations.gelu,
    activations.gelu_tanh,
    activations.silu,
    activations.hard_swish,
    attention.attention,
    attention.attention_heads_last,
    products.gemm_as_matmul,
    products.unflattened_matmul,
    products.matmul_bias,
    products.matmul_residual,
    products.matmul_activation,
    products.merged_projections,
    chains.elementwise_chain,
)
