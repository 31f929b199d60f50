"""Views: tensors as steps see them, and other ways to see the same memory."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay.ops import DType, Shape, unless_dense

Place: TypeAlias = Address | Array
"""Where a step finds a tensor: at an address that is known when it runs, or in an array that it keeps."""


class View(NamedTuple):
    """A tensor as a step sees it."""

    address: Place
    spec: Spec

    @property
    def run_time_address(self) -> Address:
        """The address of a view that is known to be an input, an output or a temporary."""
        assert isinstance(self.address, Address)
        return self.address


class AxisRange(NamedTuple):
    """`size` elements of one axis, from `start` on. The step may be negative, or zero to repeat one."""

    start: int
    size: int
    step: int = 1


def scalar_view(value: float | Array, dtype: DType) -> View:
    """A constant without axes."""
    return View(np.array(value, dtype), Spec((), dtype))


def temporary(launch: NativeLaunch, spec: Spec) -> View:
    """A new tensor in the launch's workspace."""
    return View(launch.reserve(spec.nbytes), spec)


def permuted(view: View, order: Sequence[int]) -> View:
    """The view with its axes in this order, after adding leading ones of size 1."""
    missing = len(order) - view.spec.ndim
    old_shape = (1,) * missing + view.spec.shape
    old_strides = (0,) * missing + view.spec.strides
    shape = tuple(old_shape[axis] for axis in order)
    strides = tuple(old_strides[axis] for axis in order)
    return View(view.address, Spec(shape, view.spec.dtype, unless_dense(shape, strides)))


def memory_order(spec: Spec) -> list[int]:
    """The axes, outermost first."""
    strides = spec.strides
    return sorted(range(spec.ndim), key=lambda axis: -abs(strides[axis]))


def has_dense_planes(spec: Spec) -> bool:
    """Whether each channel of each sample is contiguous."""
    return unless_dense(spec.shape[2:], spec.strides[2:]) is None


def in_order_of_last(views: Sequence[View]) -> list[View]:
    """The views with their axes in the order that they have in the last one's memory."""
    last = views[-1].spec
    if not last.strided:
        return list(views)
    order = memory_order(last)
    return [permuted(view, order) for view in views]


def whole(shape: Shape) -> list[AxisRange]:
    """The ranges that take all of these axes."""
    return [AxisRange(0, size) for size in shape]


def part(view: View, ranges: Sequence[AxisRange]) -> View:
    """The elements of the view that lie in a range of each axis."""
    axes = list(zip(ranges, view.spec.strides))
    offset = sum(chosen.start * stride for chosen, stride in axes)
    shape = tuple(chosen.size for chosen, _ in axes)
    strides = tuple(chosen.step * stride for chosen, stride in axes)
    address = view.run_time_address.plus(offset * view.spec.dtype.itemsize)
    return View(address, Spec(shape, view.spec.dtype, unless_dense(shape, strides)))


def sliced(view: View, axis: int, start: int, size: int) -> View:
    """The view with only `size` elements of one axis, from `start` on."""
    ranges = whole(view.spec.shape)
    ranges[axis] = AxisRange(start, size)
    return part(view, ranges)
