"""Reductions over any axes, as one pass for each group of neighbouring axes."""

from itertools import groupby
from math import prod
from typing import Any, NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import reduced_axes
from kernelbay_numba.arguments import Reduction
from kernelbay_numba.expression import REALS
from kernelbay_numba.kernels.views import input_view
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.walk import View, memory_order, permuted
from kernelbay_numba.target import NumbaKernel, ceil_div

_STRIP = 1024  # columns whose totals are kept in the level 1 cache
_LONGEST_PIECE = 2**18  # a longer run is summed in pieces, which shares it out and bounds its rounding error


class Recipe(NamedTuple):
    combination: str
    before: str = "same"
    after: str = "same"
    averages: bool = False


RECIPES = {
    "ReduceSum": Recipe("sum"),
    "ReduceMean": Recipe("sum", averages=True),
    "ReduceSumSquare": Recipe("sum", "square"),
    "ReduceL1": Recipe("sum", "abs"),
    "ReduceL2": Recipe("sum", "square", "sqrt"),
    "ReduceProd": Recipe("product"),
    "ReduceMax": Recipe("max"),
    "ReduceMin": Recipe("min"),
    "GlobalAveragePool": Recipe("sum", averages=True),
    "GlobalMaxPool": Recipe("max"),
}


class Pass(NamedTuple):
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
        launch, target, recipe = NativeLaunch(), self.target(context), RECIPES[self.op]
        if not call.input(0).size:
            return launch
        view, reduced = _in_memory_order(input_view(call, 0), _reduced(call))
        x, passes = view.spec, _passes(view.spec.shape, reduced)
        source: Any = contiguous(launch, target, view).address
        for number, (outer, size, inner, piece_size) in enumerate(passes):
            is_last, pieces = number == len(passes) - 1, ceil_div(size, piece_size)
            result = (
                Address.output() if is_last else launch.reserve(outer * pieces * inner * x.dtype.itemsize)
            )
            divisor = x.size // call.outputs[0].size if is_last and recipe.averages else 1
            maps = (
                "same" if number else recipe.before,
                recipe.combination,
                recipe.after if is_last else "same",
            )
            if inner == 1:
                function = target.routine("reduction.along_rows", call.dtype, *maps)
            else:
                function = target.routine("reduction.along_columns", call.dtype, *maps, _STRIP)
            items = outer * pieces * ceil_div(inner, _STRIP)
            per_task = ceil_div(items, target.task_count(outer * size * inner))
            arguments = Reduction(
                source, result, float(divisor), outer, size, inner, pieces, piece_size, per_task
            )
            launch.add(Step(function, arguments, ceil_div(items, per_task), 8 * _STRIP))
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
    return permuted(x, order), tuple(map(order.index, reduced))


def _passes(shape: tuple[int, ...], reduced: tuple[int, ...]) -> list[Pass]:
    """Innermost group first. The split does not depend on the thread count, so neither does the result."""
    marked = [(axis in reduced, size) for axis, size in enumerate(shape) if size > 1]
    groups = [
        (is_reduced, prod(size for _, size in run)) for is_reduced, run in groupby(marked, lambda m: m[0])
    ]
    passes, outer, inner = [], prod(shape), 1
    for is_reduced, size in reversed(groups):
        outer //= size
        piece_size = _LONGEST_PIECE // min(inner, _STRIP)
        while is_reduced and size > 1:
            passes.append(Pass(outer, size, inner, min(size, piece_size)))
            size = ceil_div(size, piece_size)
        inner *= size
    return passes or [Pass(1, 1, inner, 1)]
