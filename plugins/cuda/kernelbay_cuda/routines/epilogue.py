"""The epilogue: the scaling, bias, residual and activation that follow a product."""

from collections.abc import Callable
from functools import cache

from kernelbay_cuda.launch import EpilogueArguments, EpilogueKind, Function, View
from kernelbay_cuda.routines.formulas import FORMULAS
from kernelbay_cuda.routines.language import (
    Elements,
    Number,
    ceil_div,
    cuda,
    divide,
    float32,
    inline,
    load,
    offset,
    row_start,
)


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
def finishing(*, kind: EpilogueKind, rows_per_thread: int) -> Function:
    """Make the routine that takes the sums which a library has left in memory, and stores them finished in c.

    The sums are float32 [batch, m, pitch], and those of a row belong to c's columns from `first_column` on.
    A thread takes several rows of one column, so that it works out that column's place only once.
    """
    has_bias, has_residual = kind.has_bias, kind.has_residual
    activate = _activation(kind.activation)

    def finish_sums(
        sums: Elements,
        c: View,
        epilogue: EpilogueArguments,
        count: int,
        m: int,
        columns: int,
        pitch: int,
        first_column: int,
    ) -> None:
        products = cuda.local.array(rows_per_thread, float32)
        biases = cuda.local.array(rows_per_thread, float32)
        residuals = cuda.local.array(rows_per_thread, float32)
        bias, residual = epilogue.bias, epilogue.residual
        index = cuda.grid(1)
        while index < count:
            rest, column = divide(index, columns)
            batch, band = divide(rest, ceil_div(m, rows_per_thread))
            top = band * rows_per_thread
            bias_start = offset(bias.batch, batch) + offset(bias.columns, first_column + column)
            residual_start = offset(residual.batch, batch) + offset(residual.columns, first_column + column)
            c_start = offset(c.batch, batch) + offset(c.columns, first_column + column)

            # All loads come before any use, so that they are under way together.
            for turn in range(rows_per_thread):
                row = min(top + turn, m - 1)
                products[turn] = sums[(batch * m + row) * pitch + column]
                if has_bias:
                    biases[turn] = float32(bias.data[bias_start + offset(bias.rows, row)])
                if has_residual:
                    residuals[turn] = float32(residual.data[residual_start + offset(residual.rows, row)])
            for turn in range(rows_per_thread):
                value = epilogue.alpha * products[turn]
                if has_bias:
                    value += epilogue.beta * biases[turn]
                if has_residual:
                    value += residuals[turn]
                value = activate(value, epilogue.first_parameter, epilogue.second_parameter)
                if top + turn < m:
                    c.data[c_start + offset(c.rows, top + turn)] = value
            index += cuda.gridsize(1)

    return finish_sums
