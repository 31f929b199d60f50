"""Normalisations, written out as exporters do for old opsets.

LayerNorm: d = x - mean(x);  d / sqrt(mean(d²) + ε) · scale + bias
RMSNorm:   x / sqrt(mean(x²) + ε) · scale
"""

from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import reduced_axes
from kernelbay.rewrite.patterns import constant, either, node, number
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value


def _normalised(x: Any) -> either:
    square = either(node("Pow", x, 2), node("Mul", x, x))
    padded = node("Add", node("ReduceMean", square, ..., name="spread"), number("epsilon"))
    deviation = node("Sqrt", padded)
    inverse = either(node("Reciprocal", deviation), node("Div", 1, deviation), node("Pow", padded, -0.5))
    return either(node("Div", x, deviation), node("Mul", x, inverse))


def _first_axis(x: Value, mean: Apply) -> int | None:
    """Where the axes begin that are averaged, if they are the last ones."""
    given = mean.inputs[1]
    axes = reduced_axes(
        x.ndim, given.spec.tolist() if given else None, mean.attributes["noop_with_empty_axes"]
    )
    trailing = bool(axes) and axes == tuple(range(axes[0], x.ndim))
    return axes[0] if trailing and mean.attributes["keepdims"] else None


@rule(_normalised(node("Sub", "x", node("ReduceMean", "x", ..., name="mean"))))
def layer_norm(emit: Emit, x: Value, mean: Apply, spread: Apply, epsilon: float) -> Any:
    axis = _first_axis(x, mean)
    if axis is None or axis != _first_axis(x, spread):
        return None
    return emit(Op("LayerNormalization", axis=axis, epsilon=float(epsilon)), x, 1)


@rule(_normalised("x"))
def rms_norm(emit: Emit, x: Value, spread: Apply, epsilon: float) -> Any:
    axis = _first_axis(x, spread)
    return None if axis is None else emit(Op("RMSNormalization", axis=axis, epsilon=float(epsilon)), x, 1)


def _is_per_row(parameter: Value, norm: Apply) -> bool:
    rank = norm.outputs[0].ndim
    return all(size == 1 for size in parameter.shape[: norm.attributes["axis"] % rank - rank])


@rule(node("Mul", node(("LayerNormalization", "RMSNormalization"), "x", 1, name="norm"), constant("scale")))
def norm_scale(emit: Emit, x: Value, norm: Apply, scale: Value) -> Any:
    return emit(norm.changed(), x, scale) if _is_per_row(scale, norm) else None


@rule(node("Add", node("LayerNormalization", "x", "scale", name="norm"), constant("bias")))
def norm_bias(emit: Emit, x: Value, scale: Value, norm: Apply, bias: Value) -> Any:
    return emit(norm.changed(), x, scale, bias) if _is_per_row(bias, norm) else None
