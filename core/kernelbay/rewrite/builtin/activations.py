"""Activations, written out in their parts.

GELU:      x / 2 · (1 + erf(x / √2)),  or  x / 2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))
SiLU:      x · sigmoid(α x)
HardSwish: x · clip(x + 3, 0, 6) / 6
"""

from math import isclose, pi, sqrt
from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import either, node, number
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value


def _times(x: Any, factor: float) -> either:
    return either(node("Mul", x, factor), node("Div", x, 1 / factor))


def _gated(gate: Any, factor: float) -> either:
    """x · gate · factor, in any order."""
    return either(
        _times(node("Mul", "x", gate), factor),
        node("Mul", _times("x", factor), gate),
        node("Mul", "x", _times(gate, factor)),
    )


@rule(_gated(node("Add", node("Erf", _times("x", sqrt(0.5))), 1), 0.5))
def gelu(emit: Emit, x: Value) -> Any:
    return emit("Gelu", x)


_CUBIC, _SLOPE = 0.044715, sqrt(2 / pi)
_CUBE = either(node("Pow", "x", 3), node("Mul", node("Mul", "x", "x"), "x"))
_ARGUMENT = either(
    node("Mul", node("Add", "x", node("Mul", _CUBE, _CUBIC)), _SLOPE),
    node("Mul", node("Mul", "x", _SLOPE), node("Add", node("Mul", node("Mul", "x", _CUBIC), "x"), 1)),
)


@rule(_gated(node("Add", node("Tanh", _ARGUMENT), 1), 0.5))
def gelu_tanh(emit: Emit, x: Value) -> Any:
    return emit(Op("Gelu", approximate="tanh"), x)


@rule(node("Mul", "x", node("Sigmoid", either("x", node("Mul", "x", number("alpha"))))))
def silu(emit: Emit, x: Value, alpha: float = 1.0) -> Any:
    return emit(Op("Swish", alpha=alpha), x)


@rule(
    either(
        node("Mul", "x", node("HardSigmoid", "x", name="gate")),
        _gated(node("Clip", node("Add", "x", 3), 0, 6), 1 / 6),
    )
)
def hard_swish(emit: Emit, x: Value, gate: Apply | None = None) -> Any:
    exactness = 1e-15 if x.dtype.itemsize == 8 else 1e-7  # a file holds alpha as a float32
    if gate and not (
        isclose(gate.attributes["alpha"], 1 / 6, rel_tol=exactness) and gate.attributes["beta"] == 0.5
    ):
        return None
    return emit("HardSwish", x)
