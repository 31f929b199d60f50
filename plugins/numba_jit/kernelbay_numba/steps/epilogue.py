"""An epilogue in the two forms that routines take it: as arguments, or as an elementwise step."""

from math import inf
from typing import NamedTuple

from kernelbay import Spec
from kernelbay.native import Epilogue, NativeLaunch
from kernelbay_numba.arguments import Elements, Real
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.views import View
from kernelbay_numba.target import Target

_CLAMPS = ("Relu", "Clip")
# The other activations are polynomials, which are accurate only to float32.
_EXACT_ACTIVATIONS = (None, *_CLAMPS, "LeakyRelu", "HardSwish")


class EpilogueArguments(NamedTuple):
    """What is done to a finished sum: add the bias and the residual, clamp it, and then activate it."""

    bias: Elements
    residual: Elements
    low: Real
    high: Real
    slope: Real
    """The parameter of LeakyRelu."""


class RowStrides(NamedTuple):
    """The elements from one row to the next, in a result and in its residual. An image's rows are pixels."""

    result: int
    residual: int


def epilogue_arguments(epilogue: Epilogue) -> EpilogueArguments:
    low, high = -inf, inf
    slope = 0.0
    if epilogue.activation in _CLAMPS:
        low, high = epilogue.parameters or (0, inf)
    elif epilogue.parameters:
        slope = epilogue.parameters[0]
    return EpilogueArguments(
        bias=epilogue.bias, residual=epilogue.residual, low=float(low), high=float(high), slope=float(slope)
    )


def activation_refusal(activation: str | None, dtype: str) -> str | None:
    """Why an epilogue of this dtype cannot end with the activation, or None if it can."""
    if dtype == "float32" or activation in _EXACT_ACTIVATIONS:
        return None
    return "has that activation only in float32"


def activation_of(epilogue: Epilogue) -> str | None:
    """The activation, unless it is a mere clamp, which the arguments' bounds take care of."""
    return None if epilogue.activation in _CLAMPS else epilogue.activation


def activation_routine(target: Target, dtype: str, epilogue: Epilogue) -> int:
    """The address of the routine that activates a finished block, or 0 if none is needed."""
    activation = activation_of(epilogue)
    return target.routine("epilogue.activation", dtype, activation) if activation else 0


def add_epilogue(launch: NativeLaunch, target: Target, epilogue: Epilogue, c: View) -> None:
    """Apply the epilogue to the matrix `c`, in a step of its own."""
    formula = Formula(c.spec.dtype)
    result = formula.operand(c)
    if epilogue.alpha != 1:
        result = formula.apply("Mul", result, formula.number(epilogue.alpha))
    if epilogue.bias is not None:
        bias = View(epilogue.bias, Spec(c.spec.shape[-1:], c.spec.dtype))
        result = formula.apply("Add", result, formula.operand(bias))
    if epilogue.residual is not None:
        residual = View(epilogue.residual, c.spec)
        result = formula.apply("Add", result, formula.operand(residual))
    parameters = [formula.number(parameter) for parameter in epilogue.parameters]
    if epilogue.activation == "Clip":
        low, high = parameters
        formula.apply("Min", formula.apply("Max", result, low), high)
    elif epilogue.activation:
        formula.apply(epilogue.activation, result, *parameters)
    formula.add_step(launch, target, c)
