"""Reductions over any axes, as one pass for each group of neighbouring axes."""

from itertools import groupby
from math import prod
from typing import NamedTuple

from kernelbay import Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import DType, Shape, ceil_div, dtype_name
from kernelbay_numba.arguments import Elements, Real, Word
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.views import View, memory_order, permuted, temporary
from kernelbay_numba.target import Target

STRIP = 1024
"""The number of columns whose totals are kept in the level 1 cache."""
# A longer run than this is summed in pieces, which shares it out and bounds its rounding error.
_LONGEST_PIECE = 2**18


class ReductionArguments(NamedTuple):
    """From x[outer, size, inner] to y[outer, pieces, inner], where a piece is `piece_size` of the middle.

    An item is one piece, or one strip of its columns.
    """

    x: Word
    """The address of the elements, whose dtype may differ from that of the totals."""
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


class _Pass(NamedTuple):
    outer: int
    size: int
    inner: int
    piece_size: int


def reduced_copy(
    launch: NativeLaunch, target: Target, recipe: Recipe, x: View, reduced: Shape, dtype: DType
) -> View:
    """The reduction of x in `dtype`, as a temporary that keeps the reduced axes at size 1."""
    shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.spec.shape))
    y = temporary(launch, Spec(shape, dtype))
    add_reduction(launch, target, recipe, x, reduced, y)
    return y


def add_reduction(
    launch: NativeLaunch, target: Target, recipe: Recipe, x: View, reduced: Shape, y: View
) -> None:
    """Reduce x, which is not empty, into the contiguous y. Totals are in y's dtype, which may be wider."""
    x, reduced = _in_memory_order(x, reduced)
    passes = _passes(x.spec.shape, reduced)
    terms_per_output = x.spec.size // y.spec.size
    source = contiguous(launch, target, x).address
    for number, (outer, size, inner, piece_size) in enumerate(passes):
        is_first = number == 0
        is_last = number == len(passes) - 1
        pieces = ceil_div(size, piece_size)
        result_bytes = outer * pieces * inner * y.spec.dtype.itemsize
        result = y.address if is_last else launch.reserve(result_bytes)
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
        source_dtype = dtype_name(x.spec.dtype if is_first else y.spec.dtype)
        function = target.routine(
            routine, source_dtype, dtype_name(y.spec.dtype), before, recipe.combination, after
        )
        launch.add(Step(function, arguments, tasks=ceil_div(items, items_per_task), scratch=8 * STRIP))
        source = result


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
