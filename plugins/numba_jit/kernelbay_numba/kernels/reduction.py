"""Reductions over any axes, as one pass for each group of neighbouring axes."""

from itertools import groupby
from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import Shape, reduced_axes
from kernelbay_numba.arguments import Elements, Real, Word
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.operands import input_view
from kernelbay_numba.steps.views import View, memory_order, permuted
from kernelbay_numba.target import NumbaKernel, ceil_div

STRIP = 1024
"""The number of columns whose totals are kept in the level 1 cache."""
# A longer run than this is summed in pieces, which shares it out and bounds its rounding error.
_LONGEST_PIECE = 2**18


class ReductionArguments(NamedTuple):
    """From x[outer, size, inner] to y[outer, pieces, inner], where a piece is `piece_size` of the middle.

    An item is one piece, or one strip of its columns.
    """

    x: Elements
    y: Elements
    divisor: Real
    outer: Word
    size: Word
    inner: Word
    pieces: Word
    piece_size: Word
    items_per_task: Word


class Recipe(NamedTuple):
    """How an operator combines its elements, and the functions that it applies before and after that."""

    combination: str
    before: str = "same"
    after: str = "same"
    averages: bool = False


RECIPES = {
    "ReduceSum": Recipe("sum"),
    "ReduceMean": Recipe("sum", averages=True),
    "ReduceSumSquare": Recipe("sum", before="square"),
    "ReduceL1": Recipe("sum", before="abs"),
    "ReduceL2": Recipe("sum", before="square", after="sqrt"),
    "ReduceProd": Recipe("product"),
    "ReduceMax": Recipe("max"),
    "ReduceMin": Recipe("min"),
    "GlobalAveragePool": Recipe("sum", averages=True),
    "GlobalMaxPool": Recipe("max"),
}


class _Pass(NamedTuple):
    outer: int
    size: int
    inner: int
    piece_size: int


class Reduce(NumbaKernel):
    """Vectorised, with blocked sums, and NaN kept by Max and Min."""

    name = "simd"
    dtypes = REALS

    def declines(self, call: Call) -> str | None:
        return "needs something to reduce" if call.outputs[0].size and not call.input(0).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.input(0).size:
            return launch
        target = self.target(context)
        recipe = RECIPES[self.op]
        x, reduced = _in_memory_order(input_view(call, 0), _reduced(call))
        passes = _passes(x.spec.shape, reduced)
        terms_per_output = x.spec.size // call.outputs[0].size
        source = contiguous(launch, target, x).address
        for number, (outer, size, inner, piece_size) in enumerate(passes):
            is_first = number == 0
            is_last = number == len(passes) - 1
            pieces = ceil_div(size, piece_size)
            result_bytes = outer * pieces * inner * x.spec.dtype.itemsize
            result = Address.output() if is_last else launch.reserve(result_bytes)
            items = outer * pieces * ceil_div(inner, STRIP)
            items_per_task = ceil_div(items, target.task_count(outer * size * inner))
            arguments = ReductionArguments(
                x=source,
                y=result,
                divisor=float(terms_per_output) if is_last and recipe.averages else 1.0,
                outer=outer,
                size=size,
                inner=inner,
                pieces=pieces,
                piece_size=piece_size,
                items_per_task=items_per_task,
            )
            routine = "reduction.along_rows" if inner == 1 else "reduction.along_columns"
            before = recipe.before if is_first else "same"
            after = recipe.after if is_last else "same"
            function = target.routine(routine, call.dtype, before, recipe.combination, after)
            launch.add(Step(function, arguments, tasks=ceil_div(items, items_per_task), scratch=8 * STRIP))
            source = result
        return launch


def _reduced(call: Call) -> tuple[int, ...]:
    rank = call.input(0).ndim
    if call.name.startswith("Global"):
        return tuple(range(2, rank))
    axes = call.inputs[1]
    return reduced_axes(rank, axes.tolist() if axes else None, call.attributes["noop_with_empty_axes"])


def _in_memory_order(x: View, reduced: tuple[int, ...]) -> tuple[View, tuple[int, ...]]:
    """Axes may be taken in any order that leaves the result's alone, so channels last needs no copy."""
    order = memory_order(x.spec)
    kept = [axis for axis in order if axis not in reduced and x.spec.shape[axis] > 1]
    if not x.spec.strided or kept != sorted(kept):
        return x, reduced
    return permuted(x, order), tuple(order.index(axis) for axis in reduced)


def _passes(shape: Shape, reduced: tuple[int, ...]) -> list[_Pass]:
    """The passes, innermost group first. They do not depend on the thread count, so nor does the result."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    groups = [
        (is_reduced, prod(shape[axis] for axis in axes))
        for is_reduced, axes in groupby(long_axes, key=lambda axis: axis in reduced)
    ]
    passes = []
    outer = prod(shape)
    inner = 1
    for is_reduced, size in reversed(groups):
        outer //= size
        piece_size = _LONGEST_PIECE // min(inner, STRIP)
        while is_reduced and size > 1:
            passes.append(_Pass(outer=outer, size=size, inner=inner, piece_size=min(size, piece_size)))
            size = ceil_div(size, piece_size)
        inner *= size
    # With nothing to reduce, the functions before and after must still be applied.
    return passes or [_Pass(outer=1, size=1, inner=inner, piece_size=1)]
