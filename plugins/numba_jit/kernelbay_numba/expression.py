"""Elementwise expressions as data: what `routines/elementwise.py` is specialised on."""

from typing import NamedTuple

SINGLE = ("float32",)
HALVES = ("float16", "bfloat16")
BYTES = ("uint8", "int8")
REALS = (*SINGLE, "float64")
_APPROXIMATED = (*SINGLE, *HALVES)
FLOATS = (*REALS, *HALVES)
NUMBERS = (*FLOATS, "int64", "int32")
EVERY = (*NUMBERS, *BYTES, "bool")


class Function(NamedTuple):
    dtypes: tuple[str, ...]
    attributes: tuple[tuple[str, float], ...] = ()
    """With their defaults. They are passed as operands, so that their values do not multiply the code."""
    cost: int = 1
    """Time per element, against an Add's."""


FUNCTIONS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Neg", "Abs"), Function(NUMBERS)),
    **dict.fromkeys(("Max", "Min", "Clip"), Function(NUMBERS + BYTES)),
    **dict.fromkeys(("Less", "LessOrEqual", "Greater", "GreaterOrEqual"), Function(NUMBERS)),
    **dict.fromkeys(("Sum", "Relu", "PRelu", "HardSwish", "IsNaN", "Pow"), Function(FLOATS)),
    **dict.fromkeys(("Div", "Sqrt", "Reciprocal"), Function(FLOATS, cost=2)),
    **dict.fromkeys(("Exp", "Sigmoid", "Tanh", "Erf", "Gelu"), Function(_APPROXIMATED, cost=4)),
    **dict.fromkeys(("Log", "Softplus", "Mish"), Function(_APPROXIMATED, cost=6)),
    **dict.fromkeys(("Floor", "Ceil", "Round"), Function(_APPROXIMATED)),
    **dict.fromkeys(("And", "Or", "Xor", "Not"), Function(("bool",))),
    **dict.fromkeys(("Equal", "Where", "Cast"), Function(EVERY)),
    "LeakyRelu": Function(FLOATS, (("alpha", 0.01),)),
    "HardSigmoid": Function(FLOATS, (("alpha", 0.2), ("beta", 0.5))),
    "Elu": Function(_APPROXIMATED, (("alpha", 1.0),), cost=4),
    "Swish": Function(_APPROXIMATED, (("alpha", 1.0),), cost=4),
}


class Operand(NamedTuple):
    dtype: str
    uniform: bool
    """The same along a row; otherwise it is contiguous along it."""


class Instruction(NamedTuple):
    function: str
    arguments: tuple[int, ...]
    """Values are numbered from the operands on, and then the instructions' results."""
    dtype: str


class Expression(NamedTuple):
    operands: tuple[Operand, ...]
    instructions: tuple[Instruction, ...]


def lowest(dtype: str) -> float:
    return {"uint8": 0, "int8": -128}.get(dtype, -float("inf"))
