"""Elementwise expressions as data, which is what `routines/elementwise.py` is specialised on."""

from typing import NamedTuple

from kernelbay_numba.dtypes import BYTES, FLOAT32, FLOATS, HALVES

_APPROXIMATED = (*FLOAT32, *HALVES)
"""The dtypes for which the polynomials of `simd/math.py` are accurate enough."""
INTEGERS = ("int64", "int32")
NUMBERS = (*FLOATS, *INTEGERS)
_BITS = (*INTEGERS, "uint8")
EVERY = (*NUMBERS, *BYTES, "bool")
"""The dtypes that any expression can read or write. A few functions have further ones."""


class Function(NamedTuple):
    """What the backend knows of an elementwise operator."""

    dtypes: tuple[str, ...]
    """A function that has float32 without the halves gets those from `Widened`, and needs no more code."""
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
    "Pow": Function(NUMBERS, cost=3),
    "Div": Function(NUMBERS, cost=2),
    "Mod": Function(FLOAT32 + INTEGERS, attributes=(("fmod", 0),), cost=3),
    "Mean": Function(FLOAT32, cost=2),
    "Sign": Function(FLOAT32 + INTEGERS),
    "Softsign": Function(FLOAT32, cost=2),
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
    "Expm1": Function(FLOAT32, cost=4),
    "Log1p": Function(FLOAT32, cost=6),
    "Sin": Function(FLOAT32, cost=6),
    "Cos": Function(FLOAT32, cost=6),
    "Tan": Function(FLOAT32, cost=6),
    "Asin": Function(FLOAT32, cost=6),
    "Acos": Function(FLOAT32, cost=6),
    "Atan": Function(FLOAT32, cost=6),
    "Sinh": Function(FLOAT32, cost=6),
    "Cosh": Function(FLOAT32, cost=4),
    "Asinh": Function(FLOAT32, cost=8),
    "Acosh": Function(FLOAT32, cost=8),
    "Atanh": Function(FLOAT32, cost=8),
    "Floor": Function(_APPROXIMATED),
    "Ceil": Function(_APPROXIMATED),
    "Round": Function(_APPROXIMATED),
    "And": Function(("bool",)),
    "Or": Function(("bool",)),
    "Xor": Function(("bool",)),
    "Not": Function(("bool",)),
    "BitwiseAnd": Function(_BITS),
    "BitwiseOr": Function(_BITS),
    "BitwiseXor": Function(_BITS),
    "BitwiseNot": Function(_BITS),
    "BitShift": Function(("uint64", "uint32", "uint8")),
    "Equal": Function(EVERY),
    "Where": Function(EVERY),
    "Cast": Function((*EVERY, "int16", "uint16")),  # Sound and deep pictures come in 16 bits.
    "LeakyRelu": Function(FLOATS, attributes=(("alpha", 0.01),)),
    "HardSigmoid": Function(FLOATS, attributes=(("alpha", 0.2), ("beta", 0.5))),
    "Elu": Function(_APPROXIMATED, attributes=(("alpha", 1.0),), cost=4),
    "Swish": Function(_APPROXIMATED, attributes=(("alpha", 1.0),), cost=4),
    "Celu": Function(FLOAT32, attributes=(("alpha", 1.0),), cost=6),
    "Selu": Function(FLOAT32, attributes=(("alpha", 1.6732632), ("gamma", 1.050701)), cost=4),
    "ThresholdedRelu": Function(FLOAT32, attributes=(("alpha", 1.0),)),
    "Shrink": Function(FLOAT32, attributes=(("bias", 0.0), ("lambd", 0.5))),
    "IsInf": Function(FLOAT32, attributes=(("detect_negative", 1), ("detect_positive", 1))),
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
