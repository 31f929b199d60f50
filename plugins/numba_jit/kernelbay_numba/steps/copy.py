"""Copies between strided tensors."""

from kernelbay import Array, Spec
from kernelbay.native import NativeLaunch
from kernelbay_numba.steps.views import View, in_order_of_last, scalar_view, temporary
from kernelbay_numba.steps.walk import Axis, axes_of, walk_step
from kernelbay_numba.target import Target

# An inner loop of fewer elements than this would be all overhead.
_SHORT = 8
# Long rows with these strides, such as one colour of a picture, are moved in whole vectors.
_SPACINGS = (2, 3, 4)
_LONG = 128
_COSTS = {"rows": 1, "short_rows": 2, "fill": 1, "spaced": 1, "interleaved": 1, "tiles": 2, "elements": 4}


def add_copy(launch: NativeLaunch, target: Target, source: View, destination: View) -> None:
    """Copy `source`, which may broadcast, to `destination`."""
    if not destination.spec.size:
        return
    views = in_order_of_last((source, destination))
    routine, axes = _choose_routine(axes_of(views))
    itemsize = source.spec.dtype.itemsize
    if routine == "spaced":
        function = target.routine("copy.spaced", itemsize, axes[0].strides[0])
    elif routine == "interleaved":
        function = target.routine("copy.interleaved", itemsize, axes[0].size)
    else:
        function = target.routine(f"copy.{routine}", itemsize)
    launch.add(walk_step(target, function, views, axes, _COSTS[routine]))


def _choose_routine(axes: list[Axis]) -> tuple[str, list[Axis]]:
    """The routine that suits these strides, and the axes in the order in which it should walk them."""
    columns, rows, *outer = axes
    source_stride, destination_stride = columns.strides
    has_longer_rows = columns.size < _SHORT <= rows.size
    if destination_stride == 1:
        if source_stride == 1:
            return ("short_rows" if has_longer_rows else "rows"), axes
        if source_stride == 0 and not has_longer_rows:
            return "fill", axes
        if source_stride in _SPACINGS and columns.size >= _LONG:
            return "spaced", axes
        if columns.size in _SPACINGS and rows.strides == (1, columns.size) and rows.size >= _LONG:
            return "interleaved", axes
        along_source = next((axis for axis in axes if axis.strides[0] == 1 and axis.size > 1), None)
        if along_source and min(along_source.size, columns.size) >= _SHORT:
            others = axes[1:]
            others.remove(along_source)
            return "tiles", [columns, along_source, *others]
    if has_longer_rows:
        return "elements", [rows, columns, *outer]
    return "elements", axes


def add_fill(launch: NativeLaunch, target: Target, destination: View, value: float | Array = 0) -> None:
    add_copy(launch, target, scalar_view(value, destination.spec.dtype), destination)


def contiguous_copy(launch: NativeLaunch, target: Target, source: View) -> View:
    """`source`, copied in row-major order into the launch's workspace."""
    copy = temporary(launch, Spec(source.spec.shape, source.spec.dtype))
    add_copy(launch, target, source, copy)
    return copy


def contiguous(launch: NativeLaunch, target: Target, source: View) -> View:
    """`source` if it is in row-major order, and otherwise a copy that is."""
    return contiguous_copy(launch, target, source) if source.spec.strided else source
