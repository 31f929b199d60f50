"""ONNX Runtime's own operators, in terms of ours. Those on packed weights have definitions instead."""

from kernelbay.loading.lowering import Lowering
from kernelbay.loading.microsoft import attention, decoders, dense

LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.Attention": attention.attention,
    "com.microsoft.BiasGelu": dense.bias_gelu,
    "com.microsoft.EmbedLayerNormalization": dense.embed_layer_normalization,
    "com.microsoft.FastGelu": dense.fast_gelu,
    "com.microsoft.FusedMatMul": dense.fused_matmul,
    "com.microsoft.Gelu": dense.gelu,
    "com.microsoft.GroupQueryAttention": decoders.group_query_attention,
    "com.microsoft.MultiHeadAttention": attention.multi_head_attention,
    "com.microsoft.QuickGelu": dense.quick_gelu,
    "com.microsoft.RotaryEmbedding": decoders.rotary_embedding,
    "com.microsoft.SkipLayerNormalization": dense.skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": dense.skip_simplified_layer_normalization,
    "SimplifiedLayerNormalization": dense.simplified_layer_normalization,  # it sits in ONNX's own domain
}
