"""These rules find activations that an exporter has written out in their parts.

GELU:      x / 2 · (1 + erf(x / √2)),  or  x / 2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))
SiLU:      x · sigmoid(α x)
HardSwish: x · clip(x + 3, 0, 6) / 6
"""

from math import isclose, pi, sqrt

from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import Pattern, either, node, number
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


def _times(x: Pattern, factor: float) -> either:
    return either(node("Mul", x, factor), node("Div", x, 1 / factor))


def _gated(gate: Pattern, factor: float) -> either:
    """Match x · gate · factor, multiplied in any order."""
    return either(
        _times(node("Mul", "x", gate), factor),
        node("Mul", _times("x", factor), gate),
        node("Mul", "x", _times(gate, factor)),
    )


@rule(_gated(node("Add", node("Erf", _times("x", sqrt(0.5))), 1), 0.5))
def gelu(emit: EmitValue, x: Value) -> Value:
    return emit("Gelu", x)


_CUBIC = 0.044715
_SLOPE = sqrt(2 / pi)
_CUBE = either(node("Pow", "x", 3), node("Mul", node("Mul", "x", "x"), "x"))
_ARGUMENT = either(
    node("Mul", node("Add", "x", node("Mul", _CUBE, _CUBIC)), _SLOPE),
    node("Mul", node("Mul", "x", _SLOPE), node("Add", node("Mul", node("Mul", "x", _CUBIC), "x"), 1)),
)


@rule(_gated(node("Add", node("Tanh", _ARGUMENT), 1), 0.5))
def gelu_tanh(emit: EmitValue, x: Value) -> Value:
    return emit(Op("Gelu", approximate="tanh"), x)


@rule(node("Mul", "x", node("Sigmoid", either("x", node("Mul", "x", number("alpha"))))))
def silu(emit: EmitValue, x: Value, alpha: float = 1.0) -> Value:
    return emit(Op("Swish", alpha=alpha), x)


@rule(
    either(
        node("Mul", "x", node("HardSigmoid", "x", name="gate")),
        _gated(node("Clip", node("Add", "x", 3), 0, 6), 1 / 6),
    )
)
def hard_swish(emit: EmitValue, x: Value, gate: Apply | None = None) -> Value | None:
    if gate:
        # A file holds alpha as a float32, which is too far from 1/6 for a model in float64.
        tolerance = 1e-15 if x.dtype.itemsize == 8 else 1e-7
        if not isclose(gate.attributes["alpha"], 1 / 6, rel_tol=tolerance) or gate.attributes["beta"] != 0.5:
            return None
    return emit("HardSwish", x)


@rule(node(("SwiGLU", "GeGLU"), "a", "b", name="unit"))
def gated_unit(emit: EmitValue, a: Value, b: Value, unit: Apply) -> Value:
    """A gated unit is taken apart, so that its activation can join a product or an elementwise chain."""
    activation = Op("Swish" if unit.op == "SwiGLU" else "Gelu", **unit.attributes)
    return emit("Mul", emit(activation, a), b)
