"""What is done to finished sums: the bias, the residual, the clamp and the activation."""

from math import inf
from typing import Protocol

from numba import types

from kernelbay_numba.routines.elementwise import CHAINS, FUNCTIONS
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    at_most,
    call_with,
    clamp,
    loop,
    select,
    shuffle,
    spans,
    when,
)
from kernelbay_numba.simd.bridge import call, inline, offset_unless_null, routine
from kernelbay_numba.simd.types import pointer, scalar
from kernelbay_numba.simd.values import joined
from kernelbay_numba.steps.epilogue import EpilogueArguments
from kernelbay_numba.toolkit import InstructionSet, Word


class ProductArguments(Protocol):
    """An argument block that has the micro-kernel, an epilogue, and its activation's routine or 0."""

    @property
    def multiply(self) -> Word: ...
    @property
    def activate(self) -> Word: ...
    @property
    def epilogue(self) -> EpilogueArguments: ...


def multiply_with_epilogue(
    arguments: ProductArguments,
    product: MicrokernelArguments,
    *,
    column: Value,
    row: Value,
    residual_stride: Value,
    is_first: Value,
    is_last: Value,
) -> None:
    """Add one block along K to a part of C, which starts at this row and column.

    The first block brings in the bias and the residual, and the last clamps or activates.
    """
    epilogue = arguments.epilogue
    residual = offset_unless_null(epilogue.residual, row * residual_stride + column)
    product = product._replace(
        bias=select(is_first, offset_unless_null(epilogue.bias, column), 0),
        addend=select(is_first, residual, product.c),
        addend_stride=select(is_first, residual_stride, product.c_stride),
        low=select(is_last, epilogue.low, -inf),
        high=select(is_last, epilogue.high, inf),
    )
    call_with(arguments.multiply, product)
    with when(is_last & (arguments.activate != 0)):
        call(arguments.activate, product.c, product.c_stride, product.rows, product.columns, epilogue.slope)


def clamped_or_activated(epilogue: EpilogueArguments, function: str | None, x: Value) -> Value:
    """The end of the epilogue, for a sum that already has its bias and residual."""
    if function is None:
        return clamp(x, epilogue.low, epilogue.high)
    return _activated(function, x, epilogue.slope)


def _activated(function: str, x: Value, slope: Value) -> Value:
    return FUNCTIONS[function](x, slope) if function == "LeakyRelu" else FUNCTIONS[function](x)


def activation(isa: InstructionSet, dtype: str, function: str) -> Routine:
    """`(block, stride, rows, columns, slope)` applies the function in place, to a block just written."""
    lanes = isa.lanes(dtype)

    @inline
    def activate_block(block: Ref, stride: Value, rows: Value, columns: Value, slope: Value) -> None:
        for first in loop(0, rows, CHAINS):
            # Past the end the last row is repeated, which is harmless: all are loaded before any is stored.
            starts = [block + at_most(first + chain, rows - 1) * stride for chain in range(CHAINS)]
            for span in spans(columns, lanes):
                results = _activated(function, joined([span.load(start) for start in starts]), slope)
                for chain, start in enumerate(starts):
                    span.store(start, shuffle(results, range(chain * lanes, (chain + 1) * lanes)))

    return routine(pointer(dtype), types.int64, types.int64, types.int64, scalar(dtype))(activate_block)
