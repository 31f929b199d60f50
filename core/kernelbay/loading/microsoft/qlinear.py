"""The QLinear operators, each as a float operator between DequantizeLinear and QuantizeLinear.

That is a model's QDQ form, so the same rules fuse both forms into the same kernels.
"""

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter


def quantize_linear(emit: Emitter, x: str, scale: str, zero: str | None = None, *, axis: int = 1) -> str:
    return emit("QuantizeLinear", x, scale, zero, axis=axis)


def dequantize_linear(emit: Emitter, x: str, scale: str, zero: str | None = None, *, axis: int = 1) -> str:
    return emit("DequantizeLinear", x, scale, zero, axis=axis)


def _quantized(emit: Emitter, y: str, scale: str, zero: str | None, *, like: str) -> str:
    """Quantise a result. Without a zero point, it takes the dtype of the operand `like`."""
    return emit("QuantizeLinear", y, scale, zero or emit.like(0, like))


def _requantized(emit: Emitter, x: str, scale: str, zero: str | None, y_scale: str, y_zero: str) -> str:
    """Bring levels to another scale and zero point. Where those are the same, a rule drops both nodes."""
    return emit("QuantizeLinear", emit("DequantizeLinear", x, scale, zero), y_scale, y_zero)


def arithmetic(
    function: str,
    emit: Emitter,
    a: str,
    a_scale: str,
    a_zero: str | None,
    b: str,
    b_scale: str,
    b_zero: str | None,
    y_scale: str,
    y_zero: str | None = None,
) -> str:
    """This serves QLinearAdd and QLinearMul, once `function` is bound to "Add" or "Mul"."""
    first = emit("DequantizeLinear", a, a_scale, a_zero)
    second = emit("DequantizeLinear", b, b_scale, b_zero)
    return _quantized(emit, emit(function, first, second), y_scale, y_zero, like=a)


def sigmoid(
    emit: Emitter, x: str, scale: str, zero: str | None, y_scale: str, y_zero: str | None = None
) -> str:
    y = emit("Sigmoid", emit("DequantizeLinear", x, scale, zero))
    return _quantized(emit, y, y_scale, y_zero, like=x)


def leaky_relu(
    emit: Emitter,
    x: str,
    scale: str,
    zero: str | None,
    y_scale: str,
    y_zero: str | None = None,
    *,
    alpha: float = 0.01,
) -> str:
    y = emit("LeakyRelu", emit("DequantizeLinear", x, scale, zero), alpha=alpha)
    return _quantized(emit, y, y_scale, y_zero, like=x)


def softmax(
    emit: Emitter,
    x: str,
    scale: str,
    zero: str | None,
    y_scale: str,
    y_zero: str,
    *,
    opset_: int,
    axis: int = -1,
) -> str:
    """The attribute `opset` says which Softmax is meant. Before 13, it spans all the axes from `axis` on."""
    y = emit("Softmax", emit("DequantizeLinear", x, scale, zero), opset=opset_, axis=axis)
    # ONNX Runtime gives a probability of 1 a whole number of levels, rounded down.
    whole_levels = emit("Floor", emit("Reciprocal", y_scale))
    return emit("QuantizeLinear", y, emit("Reciprocal", whole_levels), y_zero)


def concat(emit: Emitter, y_scale: str, y_zero: str, *inputs: str, axis: int) -> str:
    if not inputs or len(inputs) % 3 or not all(inputs):
        raise ModelError(f"needs a tensor, a scale and a zero point for each part, got {len(inputs)} inputs")
    triples = zip(inputs[0::3], inputs[1::3], inputs[2::3])
    parts = [_requantized(emit, x, scale, zero, y_scale, y_zero) for x, scale, zero in triples]
    return emit("Concat", *parts, axis=axis)


def where(
    emit: Emitter,
    condition: str,
    a: str,
    a_scale: str,
    a_zero: str,
    b: str,
    b_scale: str,
    b_zero: str,
    y_scale: str,
    y_zero: str,
) -> str:
    if_true = _requantized(emit, a, a_scale, a_zero, y_scale, y_zero)
    if_false = _requantized(emit, b, b_scale, b_zero, y_scale, y_zero)
    return emit("Where", condition, if_true, if_false)


def _with_channels_first(emit: Emitter, x: str) -> str:
    # A rule turns this into a Transpose, once the rank is known.
    return emit("Einsum", x, equation="n...c->nc...")


def _with_channels_last(emit: Emitter, x: str) -> str:
    return emit("Einsum", x, equation="nc...->n...c")


def average_pool(
    emit: Emitter,
    x: str,
    scale: str,
    zero: str | None,
    y_scale: str,
    y_zero: str | None = None,
    *,
    channels_last: int = 0,
    **window: object,
) -> str:
    image = _with_channels_first(emit, x) if channels_last else x
    means = emit("AveragePool", emit("DequantizeLinear", image, scale, zero), **window)
    y = _quantized(emit, means, y_scale, y_zero, like=x)
    return _with_channels_last(emit, y) if channels_last else y


def global_average_pool(
    emit: Emitter, x: str, scale: str, zero: str, y_scale: str, y_zero: str, *, channels_last: int = 0
) -> str:
    image = _with_channels_first(emit, x) if channels_last else x
    means = emit("GlobalAveragePool", emit("DequantizeLinear", image, scale, zero))
    y = emit("QuantizeLinear", means, y_scale, y_zero)
    return _with_channels_last(emit, y) if channels_last else y


def conv(emit: Emitter, x: str, *parameters: str | None, channels_last: int = 0, **window: object) -> str:
    """This differs from ONNX's own QLinearConv only in that the channels may come last."""
    if not channels_last:
        return emit("QLinearConv", x, *parameters, **window)
    return _with_channels_last(
        emit, emit("QLinearConv", _with_channels_first(emit, x), *parameters, **window)
    )


def nhwc_max_pool(emit: Emitter, x: str, **window: object) -> str:
    return _with_channels_last(emit, emit("MaxPool", _with_channels_first(emit, x), **window))
