"""What follows a product, while it is still in a register."""

from collections.abc import Callable
from functools import cache
from typing import Any

from kernelbay_cuda.launch import Epilogue
from kernelbay_cuda.routines.formulas import FORMULAS
from kernelbay_cuda.routines.language import Number, cuda, divide, inline, load, row_start


@cache
def finisher(terms: tuple[bool, bool], activation: str | None) -> Any:
    (has_bias, has_residual), formula = terms, FORMULAS[activation or "Identity"]
    with_parameters = {"Clip": formula, "LeakyRelu": inline(lambda x, slope, _: formula(x, slope))}
    activate: Any = with_parameters.get(activation or "") or inline(lambda x, _first, _second: formula(x))

    @inline
    def finish(product: Number, epilogue: Epilogue, batch: int, row: int, column: int) -> Number:
        value = epilogue.alpha * product
        if has_bias:
            value += epilogue.beta * load(epilogue.bias, row_start(epilogue.bias, batch, row), column)
        if has_residual:
            value += load(epilogue.residual, row_start(epilogue.residual, batch, row), column)
        return activate(value, epilogue.first, epilogue.second)

    return finish


@cache
def separate(terms: tuple[bool, bool], activation: str | None) -> Callable[..., None]:
    """The epilogue in place, after a library's product."""
    finish = finisher(terms, activation)

    def epilogue(c: Any, terms: Epilogue, count: int, m: int, n: int) -> None:
        place = cuda.grid(1)
        while place < count:
            rest, column = divide(place, n)
            batch, row = divide(rest, m)
            c[place] = finish(c[place], terms, batch, row, column)
            place += cuda.gridsize(1)

    return epilogue
