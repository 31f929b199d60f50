"""An epilogue in the two forms that routines take it: as arguments, or as an elementwise step."""

from math import inf

from kernelbay import Spec
from kernelbay.native import Epilogue, NativeLaunch
from kernelbay_numba.arguments import Ending
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.walk import View
from kernelbay_numba.target import Target


def ending_of(epilogue: Epilogue) -> tuple[Ending, str | None]:
    """The arguments, and the activation unless it is a mere clamp."""
    name, ending = epilogue.activation, Ending(epilogue.bias, epilogue.residual, -inf, inf, 0.0)
    if name in ("Relu", "Clip"):
        low, high = epilogue.parameters or (0, inf)
        return ending._replace(low=float(low), high=float(high)), None
    return ending._replace(slope=float(epilogue.parameters[0])) if epilogue.parameters else ending, name


def activation_routine(target: Target, dtype: str, name: str | None) -> int:
    return target.routine("elementwise.activation", dtype, name) if name else 0


def add_epilogue(launch: NativeLaunch, target: Target, epilogue: Epilogue, c: View) -> None:
    """The epilogue as a step of its own, on the matrix `c`."""
    formula = Formula(c.spec.dtype)
    result = formula.operand(c)
    if epilogue.alpha != 1:
        result = formula.apply("Mul", result, formula.number(epilogue.alpha))
    for address, spec in (
        (epilogue.bias, Spec(c.spec.shape[-1:], c.spec.dtype)),
        (epilogue.residual, c.spec),
    ):
        if address is not None:
            result = formula.apply("Add", result, formula.operand(View(address, spec)))
    numbers = [formula.number(parameter) for parameter in epilogue.parameters]
    if epilogue.activation == "Clip":
        formula.apply("Min", formula.apply("Max", result, numbers[0]), numbers[1])
    elif epilogue.activation:
        formula.apply(epilogue.activation, result, *numbers)
    formula.add_step(launch, target, c)
