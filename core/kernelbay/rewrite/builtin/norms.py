"""These rules find the normalisations that exporters write out for old opsets.

LayerNorm: d = x - mean(x);  d / sqrt(mean(d²) + ε) · scale + bias
RMSNorm:   x / sqrt(mean(x²) + ε) · scale
"""

from kernelbay.ops.op import Op
from kernelbay.ops.shapes import reduced_axes
from kernelbay.rewrite.patterns import Pattern, constant, either, node, number
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


def _normalised(x: Pattern) -> either:
    """Match x / sqrt(mean(x²) + ε), in each of its spellings."""
    square = either(node("Pow", x, 2), node("Mul", x, x))
    padded = node("Add", node("ReduceMean", square, ..., name="spread"), number("epsilon"))
    deviation = node("Sqrt", padded)
    inverse = either(node("Reciprocal", deviation), node("Div", 1, deviation), node("Pow", padded, -0.5))
    return either(node("Div", x, deviation), node("Mul", x, inverse))


def _first_axis(x: Value, mean: Apply) -> int | None:
    """Return the first axis that `mean` averages, provided that it averages all from there on."""
    axes_input = mean.inputs[1]
    listed = axes_input.spec.tolist() if axes_input else None
    axes = reduced_axes(x.ndim, listed, mean.attributes["noop_with_empty_axes"])
    if not axes or not mean.attributes["keepdims"]:
        return None
    return axes[0] if axes == tuple(range(axes[0], x.ndim)) else None


@rule(_normalised(node("Sub", "x", node("ReduceMean", "x", ..., name="mean"))))
def layer_norm(emit: EmitValue, x: Value, mean: Apply, spread: Apply, epsilon: float) -> Value | None:
    axis = _first_axis(x, mean)
    if axis is None or axis != _first_axis(x, spread):
        return None
    return emit(Op("LayerNormalization", axis=axis, epsilon=float(epsilon)), x, 1)


@rule(_normalised("x"))
def rms_norm(emit: EmitValue, x: Value, spread: Apply, epsilon: float) -> Value | None:
    axis = _first_axis(x, spread)
    if axis is None:
        return None
    return emit(Op("RMSNormalization", axis=axis, epsilon=float(epsilon)), x, 1)


def _is_same_for_each_row(parameter: Value, norm: Apply) -> bool:
    """Tell whether a scale or bias varies only along the axes that are normalised."""
    rank = norm.outputs[0].ndim
    normalised_axes = rank - norm.attributes["axis"] % rank
    return all(size == 1 for size in parameter.shape[:-normalised_axes])


@rule(node("Mul", node(("LayerNormalization", "RMSNormalization"), "x", 1, name="norm"), constant("scale")))
def norm_scale(emit: EmitValue, x: Value, norm: Apply, scale: Value) -> Value | None:
    return emit(norm.changed(), x, scale) if _is_same_for_each_row(scale, norm) else None


@rule(node("Add", node("LayerNormalization", "x", "scale", name="norm"), constant("bias")))
def norm_bias(emit: EmitValue, x: Value, scale: Value, norm: Apply, bias: Value) -> Value | None:
    return emit(norm.changed(), x, scale, bias) if _is_same_for_each_row(bias, norm) else None
