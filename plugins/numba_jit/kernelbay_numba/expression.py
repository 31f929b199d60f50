"""Elementwise expressions as data: what `routines/elementwise.py` is specialised on."""

from typing import NamedTuple

SINGLE = ("float32",)
REALS = (*SINGLE, "float64")
NUMBERS = (*REALS, "int64", "int32")
EVERY = (*NUMBERS, "bool")


class Function(NamedTuple):
    dtypes: tuple[str, ...]
    attributes: tuple[tuple[str, float], ...] = ()
    """With their defaults. They are passed as operands, so that their values do not multiply the code."""
    cost: int = 1
    """Time per element, against an Add's."""


FUNCTIONS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Neg", "Abs", "Max", "Min", "Clip"), Function(NUMBERS)),
    **dict.fromkeys(("Less", "LessOrEqual", "Greater", "GreaterOrEqual"), Function(NUMBERS)),
    **dict.fromkeys(("Sum", "Relu", "PRelu", "HardSwish", "IsNaN", "Pow"), Function(REALS)),
    **dict.fromkeys(("Div", "Sqrt", "Reciprocal"), Function(REALS, cost=2)),
    **dict.fromkeys(("Exp", "Sigmoid", "Tanh", "Erf", "Gelu"), Function(SINGLE, cost=4)),
    **dict.fromkeys(("Log", "Softplus"), Function(SINGLE, cost=6)),
    **dict.fromkeys(("Floor", "Ceil"), Function(SINGLE)),
    **dict.fromkeys(("And", "Or", "Xor", "Not"), Function(("bool",))),
    **dict.fromkeys(("Equal", "Where", "Cast"), Function(EVERY)),
    "LeakyRelu": Function(REALS, (("alpha", 0.01),)),
    "HardSigmoid": Function(REALS, (("alpha", 0.2), ("beta", 0.5))),
    "Swish": Function(SINGLE, (("alpha", 1.0),), cost=4),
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
