"""The epilogue: the scaling, bias, residual and activation that follow a product."""

from collections.abc import Callable
from functools import cache

from kernelbay_cuda.launch import EpilogueArguments, EpilogueKind, Routine
from kernelbay_cuda.routines.formulas import FORMULAS
from kernelbay_cuda.routines.language import Elements, Number, cuda, divide, inline, load, row_start


def _activation(name: str | None) -> Callable[[Number, float, float], Number]:
    """Return an activation as a function of a value and two parameters, whether it reads them or not."""
    formula = FORMULAS[name or "Identity"]
    if name == "Clip":
        return formula
    if name == "LeakyRelu":
        return inline(lambda x, slope, _unused: formula(x, slope))
    return inline(lambda x, _unused, _also_unused: formula(x))


@cache
def epilogue_function(kind: EpilogueKind) -> Callable[[Number, EpilogueArguments, int, int, int], Number]:
    """Make the function that finishes one element of a product, while it is still in a register."""
    has_bias, has_residual = kind.has_bias, kind.has_residual
    activate = _activation(kind.activation)

    @inline
    def finish(product: Number, epilogue: EpilogueArguments, batch: int, row: int, column: int) -> Number:
        value = epilogue.alpha * product
        if has_bias:
            value += epilogue.beta * load(epilogue.bias, row_start(epilogue.bias, batch, row), column)
        if has_residual:
            value += load(epilogue.residual, row_start(epilogue.residual, batch, row), column)
        return activate(value, epilogue.first_parameter, epilogue.second_parameter)

    return finish


@cache
def in_place_epilogue(kind: EpilogueKind) -> Routine:
    """Make the routine that finishes a product which a library has left in c, a dense [batch, m, n]."""
    finish = epilogue_function(kind)

    def finish_in_place(c: Elements, epilogue: EpilogueArguments, count: int, m: int, n: int) -> None:
        index = cuda.grid(1)
        while index < count:
            rest, column = divide(index, n)
            batch, row = divide(rest, m)
            c[index] = finish(c[index], epilogue, batch, row, column)
            index += cuda.gridsize(1)

    return finish_in_place
