"""Elementwise expressions as data, which is what `routines/elementwise.py` is specialised on."""

from typing import NamedTuple

from kernelbay_numba.dtypes import BYTES, FLOAT32, FLOATS, HALVES

_APPROXIMATED = (*FLOAT32, *HALVES)
"""The dtypes for which the polynomials of `simd/math.py` are accurate enough."""
NUMBERS = (*FLOATS, "int64", "int32")
EVERY = (*NUMBERS, *BYTES, "bool")
"""Every dtype that an expression can read or write."""


class Function(NamedTuple):
    """What the backend knows of an elementwise operator."""

    dtypes: tuple[str, ...]
    attributes: tuple[tuple[str, float], ...] = ()
    """Their names and defaults. They are passed as operands, so that their values do not multiply code."""
    cost: int = 1
    """The time for one element, as a multiple of an Add's."""


FUNCTIONS = {
    "Add": Function(NUMBERS),
    "Sub": Function(NUMBERS),
    "Mul": Function(NUMBERS),
    "Neg": Function(NUMBERS),
    "Abs": Function(NUMBERS),
    "Max": Function(NUMBERS + BYTES),
    "Min": Function(NUMBERS + BYTES),
    "Clip": Function(NUMBERS + BYTES),
    "Less": Function(NUMBERS),
    "LessOrEqual": Function(NUMBERS),
    "Greater": Function(NUMBERS),
    "GreaterOrEqual": Function(NUMBERS),
    "Sum": Function(FLOATS),
    "Relu": Function(FLOATS),
    "PRelu": Function(FLOATS),
    "HardSwish": Function(FLOATS),
    "IsNaN": Function(FLOATS),
    "Pow": Function(FLOATS),
    "Div": Function(FLOATS, cost=2),
    "Sqrt": Function(FLOATS, cost=2),
    "Reciprocal": Function(FLOATS, cost=2),
    "Exp": Function(_APPROXIMATED, cost=4),
    "Sigmoid": Function(_APPROXIMATED, cost=4),
    "Tanh": Function(_APPROXIMATED, cost=4),
    "Erf": Function(_APPROXIMATED, cost=4),
    "Gelu": Function(_APPROXIMATED, cost=4),
    "Log": Function(_APPROXIMATED, cost=6),
    "Softplus": Function(_APPROXIMATED, cost=6),
    "Mish": Function(_APPROXIMATED, cost=6),
    "Floor": Function(_APPROXIMATED),
    "Ceil": Function(_APPROXIMATED),
    "Round": Function(_APPROXIMATED),
    "And": Function(("bool",)),
    "Or": Function(("bool",)),
    "Xor": Function(("bool",)),
    "Not": Function(("bool",)),
    "Equal": Function(EVERY),
    "Where": Function(EVERY),
    "Cast": Function((*EVERY, "int16")),  # Sound comes as int16.
    "LeakyRelu": Function(FLOATS, attributes=(("alpha", 0.01),)),
    "HardSigmoid": Function(FLOATS, attributes=(("alpha", 0.2), ("beta", 0.5))),
    "Elu": Function(_APPROXIMATED, attributes=(("alpha", 1.0),), cost=4),
    "Swish": Function(_APPROXIMATED, attributes=(("alpha", 1.0),), cost=4),
}


def cost_of(function: str) -> int:
    """The cost of an instruction. Those that are no operator, such as Square, take about two operations."""
    return FUNCTIONS[function].cost if function in FUNCTIONS else 2


class Operand(NamedTuple):
    dtype: str
    uniform: bool
    """Whether the operand is the same all along a row. If not, it is contiguous along it."""


class Instruction(NamedTuple):
    function: str
    arguments: tuple[int, ...]
    """The numbers of values: first come the operands, and then the instructions' results."""
    dtype: str


class Expression(NamedTuple):
    """An expression's value is the result of its last instruction."""

    operands: tuple[Operand, ...]
    instructions: tuple[Instruction, ...]
