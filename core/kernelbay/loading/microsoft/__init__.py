"""ONNX Runtime's own operators, in terms of ours. MatMulNBits and GatherBlockQuantized have definitions."""

from functools import partial
from typing import NoReturn

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter, Lowering
from kernelbay.loading.microsoft import (
    activations,
    attention,
    decoders,
    experimental,
    integer_products,
    norms,
    products,
    qlinear,
)
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import qualified
from kernelbay.ops.op import Op

_IN_MICROSOFTS_DOMAIN: dict[str, Lowering] = {
    "Attention": attention.attention,
    "BiasGelu": activations.bias_gelu,
    "DequantizeLinear": qlinear.dequantize_linear,
    "DynamicQuantizeLSTM": integer_products.dynamic_quantize_lstm,
    "DynamicQuantizeMatMul": integer_products.dynamic_quantize_matmul,
    "EmbedLayerNormalization": norms.embed_layer_normalization,
    "FastGelu": activations.fast_gelu,
    "FusedConv": products.fused_conv,
    "FusedGemm": products.fused_gemm,
    "FusedMatMul": products.fused_matmul,
    "Gelu": activations.gelu,
    "GroupQueryAttention": decoders.group_query_attention,
    "MatMulBnb4": products.matmul_bnb4,
    "MatMulIntegerToFloat": integer_products.matmul_integer_to_float,
    "MultiHeadAttention": attention.multi_head_attention,
    "NhwcMaxPool": qlinear.nhwc_max_pool,
    "QAttention": attention.quantized_attention,
    "QEmbedLayerNormalization": norms.quantized_embed_layer_normalization,
    "QGemm": integer_products.qgemm,
    "QLinearAdd": partial(qlinear.arithmetic, "Add"),
    "QLinearAveragePool": qlinear.average_pool,
    "QLinearConcat": qlinear.concat,
    "QLinearConv": qlinear.conv,
    "QLinearGlobalAveragePool": qlinear.global_average_pool,
    "QLinearLeakyRelu": qlinear.leaky_relu,
    "QLinearMul": partial(qlinear.arithmetic, "Mul"),
    "QLinearSigmoid": qlinear.sigmoid,
    "QLinearSoftmax": qlinear.softmax,
    "QLinearWhere": qlinear.where,
    "QuantizeLinear": qlinear.quantize_linear,
    "QuickGelu": activations.quick_gelu,
    "RotaryEmbedding": decoders.rotary_embedding,
    "SkipLayerNormalization": norms.skip_layer_normalization,
    "SkipSimplifiedLayerNormalization": norms.skip_simplified_layer_normalization,
    "TransposeMatMul": products.fused_matmul,
}
_IN_ONNXS_DOMAIN: dict[str, Lowering] = {
    "Affine": experimental.affine,
    "Crop": experimental.crop,
    "DynamicSlice": experimental.dynamic_slice,
    "ImageScaler": experimental.image_scaler,
    "ParametricSoftplus": activations.parametric_softplus,
    "Scale": experimental.scale,
    "ScaledTanh": activations.scaled_tanh,
    "SimplifiedLayerNormalization": norms.simplified_layer_normalization,
}
_LOWERINGS = {"com.microsoft": _IN_MICROSOFTS_DOMAIN, "": _IN_ONNXS_DOMAIN}


def lowering_of(op: Op, catalog: Catalog) -> Lowering | None:
    """Return what replaces an operator at load, or None if it stays as it is."""
    name = qualified(op.domain, op.name)
    if name == "MeanVarianceNormalization" and op.opset is not None and op.opset < 9:
        return experimental.mean_variance_normalization
    if op.domain == "com.microsoft.nchwc":
        lowering: Lowering | None = _refuse_nchwc
    else:
        lowering = _LOWERINGS.get(op.domain, {}).get(op.name)
    # A plugin that defines the operator gets to run it.
    return lowering if lowering and name not in catalog else None


def _refuse_nchwc(emit: Emitter, *inputs: str | None, **attributes: object) -> NoReturn:
    raise ModelError(
        "the file is in ONNX Runtime's NCHWc layout, which is tied to the processor that wrote it: "
        "load the original model, or save it at the level ORT_ENABLE_EXTENDED"
    )
