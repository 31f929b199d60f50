"""Operators that work on each line along one axis, in whichever order the tensor's axes lie in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from kernelbay import Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.arguments import Elements, Word
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.views import View, memory_order, permuted, temporary
from kernelbay_numba.target import Target

STRIP = 64
"""So many neighbouring columns make one item of work."""

# Rows of so few elements leave most of a vector empty, so they are turned into columns.
_SHORT_ROW = 3


class Lines(NamedTuple):
    """`x` is seen as [outer, size, inner]. An item is a row if `inner` is 1, and otherwise a strip."""

    x: Elements
    y: Word
    outer: Word
    size: Word
    inner: Word
    items_per_task: Word


@contextmanager
def written_densely(launch: NativeLaunch, target: Target, destination: View) -> Iterator[View]:
    """A row-major tensor for steps to write. If it cannot be `destination`, it is copied there afterwards."""
    if not destination.spec.strided:
        yield destination
        return
    dense = temporary(launch, Spec(destination.spec.shape, destination.spec.dtype))
    yield dense
    add_copy(launch, target, dense, destination)


def _best_order(x: View, axis: int) -> list[int]:
    """The order of axes in which to work. It is that of the memory, unless a copy is needed or pays."""
    order = memory_order(x.spec)
    if not x.spec.strided or permuted(x, order).spec.strided:
        order = list(range(x.spec.ndim))
    place = order.index(axis)
    outer = prod(x.spec.shape[other] for other in order[:place])
    inner = prod(x.spec.shape[other] for other in order[place + 1 :])
    if inner == 1 and x.spec.shape[axis] <= _SHORT_ROW and outer >= STRIP:
        order.insert(0, order.pop(place))
    return order


def along_lines(
    target: Target,
    x: View,
    y: View,
    *,
    axis: int,
    routine: str,
    parameters: Sequence[str] = (),
    options: tuple[int, ...] = (),
    cost_per_element: int,
) -> NativeLaunch:
    """A launch of `<routine>_rows` or `<routine>_columns`, whose arguments are `Lines` and then `options`.

    `y` has the shape of `x`, except perhaps for a size of 1 along the axis.
    """
    launch = NativeLaunch()
    if not y.spec.size:
        return launch
    axis %= x.spec.ndim
    order = _best_order(x, axis)
    x = contiguous(launch, target, permuted(x, order))
    axis = order.index(axis)
    shape = x.spec.shape
    outer = prod(shape[:axis])
    inner = prod(shape[axis + 1 :])
    items = outer * ceil_div(inner, STRIP)
    items_per_task = ceil_div(items, target.task_count(cost_per_element * x.spec.size))
    function = target.routine(f"{routine}_{'rows' if inner == 1 else 'columns'}", *parameters)
    with written_densely(launch, target, permuted(y, order)) as dense:
        lines = Lines(
            x=x.address,
            y=dense.address,
            outer=outer,
            size=shape[axis],
            inner=inner,
            items_per_task=items_per_task,
        )
        launch.add(Step(function, [*lines, *options], tasks=ceil_div(items, items_per_task)))
    return launch
