"""Normalisations, written out as exporters do for old opsets.

    LayerNorm: d = x - mean(x);  d / sqrt(mean(d²) + ε) · scale + bias
    RMSNorm:   x / sqrt(mean(x²) + ε) · scale
"""

from typing import Any

import numpy as np

from kernelbay.graph.dataflow import Apply, Value
from kernelbay.graph.patterns import constant, either, node, number
from kernelbay.graph.rules import rule
from kernelbay.ops.definition import Emit
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import reduced_axes


def _normalised(x: Any) -> either:
    square = either(node("Pow", x, 2), node("Mul", x, x))
    padded = node("Add", node("ReduceMean", square, ..., name="spread"), number("epsilon"))
    deviation = node("Sqrt", padded)
    inverse = either(node("Reciprocal", deviation), node("Div", 1, deviation), node("Pow", padded, -0.5))
    return either(node("Div", x, deviation), node("Mul", x, inverse))


def _first_axis(x: Value, mean: Apply) -> int | None:
    """Where the axes begin that are averaged, if they are the last ones."""
    given = mean.inputs[1]
    axes = reduced_axes(x.ndim, given and given.spec.tolist(), mean.attributes["noop_with_empty_axes"])
    trailing = bool(axes) and axes == tuple(range(axes[0], x.ndim))
    return axes[0] if trailing and mean.attributes["keepdims"] else None


def _is_per_row(x: Value, axis: int, *parameters: Value | None) -> bool:
    return all(not value or set(value.shape[: axis - x.ndim]) <= {1} for value in parameters)


_CENTRED = _normalised(node("Sub", "x", node("ReduceMean", "x", ..., name="mean")))
_SCALED = node("Mul", _CENTRED, constant("scale"))


@rule(either(node("Add", _SCALED, constant("bias")), _SCALED, _CENTRED))
def layer_norm(
    emit: Emit,
    x: Value,
    mean: Apply,
    spread: Apply,
    epsilon: float,
    scale: Value | None = None,
    bias: Value | None = None,
) -> Any:
    axis = _first_axis(x, mean)
    if axis is None or axis != _first_axis(x, spread) or not _is_per_row(x, axis, scale, bias):
        return None
    op = Op("LayerNormalization", axis=axis, epsilon=epsilon)
    return emit(op, x, scale or np.ones((), x.dtype), bias)


@rule(either(node("Mul", _normalised("x"), constant("scale")), _normalised("x")))
def rms_norm(emit: Emit, x: Value, spread: Apply, epsilon: float, scale: Value | None = None) -> Any:
    axis = _first_axis(x, spread)
    if axis is None or not _is_per_row(x, axis, scale):
        return None
    return emit(Op("RMSNormalization", axis=axis, epsilon=epsilon), x, scale or np.ones((), x.dtype))
