"""The kernels for Gather, GatherElements and GatherND, which check their indices on the GPU."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Call, OutOfRangeError, PerfRecord, Spec
from kernelbay.ops import Shape, normal_axis
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import MOVED_DTYPES, CudaKernel
from kernelbay_cuda.launch import OUTPUT, STATUS, TABLE, Flat, Launch, Pointer, Routine, Step, input_slot
from kernelbay_cuda.steps import bits_pointer, pointer


class _Walk(NamedTuple):
    """How a step along each axis of the output moves through the data and through the indices."""

    data_strides: Shape
    index_strides: Shape
    indexed_axes: Sequence[int]
    """The axes of the data along which the indices choose."""


class _Lookup(CudaKernel):
    """A thread to each element, with the indices checked on the GPU."""

    name = "checked"
    dtypes = MOVED_DTYPES

    def walk(self, call: Call) -> _Walk:
        raise NotImplementedError

    def coordinates(self, indices: Spec) -> tuple[Shape, int]:
        """Return the shape in which the indices' sets of coordinates lie, and the stride within a set."""
        return indices.shape, 0

    def has_work(self, call: Call) -> bool:
        """The indices are checked even when the output is empty, as on the CPU."""
        return bool(call.outputs[0].size or call.input(1).size)

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        x, indices, y = call.input(0), call.input(1), call.outputs[0]
        walk = self.walk(call)
        sets_shape, coordinate_stride = self.coordinates(indices)
        index_data = pointer(input_slot(1), indices)
        if y.size:
            step = Step(
                Routine("gathers.gathering"),
                device.limits.looping_grid(y.size),
                x=Flat.of(bits_pointer(input_slot(0), x), y.shape, walk.data_strides),
                indices=Flat.of(index_data, y.shape, walk.index_strides),
                y=bits_pointer(OUTPUT, y),
                table=Pointer(TABLE, "int64"),
                status=Pointer(STATUS, "int64"),
                count=y.size,
                coordinates=len(walk.indexed_axes),
                coordinate_stride=coordinate_stride,
            )
        else:
            step = Step(
                Routine("gathers.checking"),
                device.limits.looping_grid(prod(sets_shape)),
                indices=Flat.of(index_data, sets_shape, indices.strides[: len(sets_shape)]),
                table=Pointer(TABLE, "int64"),
                status=Pointer(STATUS, "int64"),
                count=prod(sets_shape),
                coordinates=len(walk.indexed_axes),
                coordinate_stride=coordinate_stride,
            )
        return Launch(
            [step],
            errors=[partial(_out_of_range, axis, x.shape[axis]) for axis in walk.indexed_axes],
            table=np.array([(x.shape[axis], x.strides[axis]) for axis in walk.indexed_axes], np.int64),
        )


def _out_of_range(axis: int, size: int, index: int) -> Exception:
    return OutOfRangeError(f"index {index} is outside axis {axis}, of size {size}")


def _still(axes: int) -> Shape:
    return (0,) * axes


class Gather(_Lookup):
    """A thread to each element, with the indices checked on the GPU."""

    def walk(self, call: Call) -> _Walk:
        x, indices = call.input(0), call.input(1)
        axis = normal_axis(call.attributes["axis"], x.ndim)
        return _Walk(
            data_strides=x.strides[:axis] + _still(indices.ndim) + x.strides[axis + 1 :],
            index_strides=_still(axis) + indices.strides + _still(x.ndim - axis - 1),
            indexed_axes=[axis],
        )


class GatherElements(_Lookup):
    """A thread to each element, with the indices checked on the GPU."""

    def walk(self, call: Call) -> _Walk:
        x, indices = call.input(0), call.input(1)
        axis = normal_axis(call.attributes["axis"], x.ndim)
        return _Walk(
            data_strides=x.strides[:axis] + _still(1) + x.strides[axis + 1 :],
            index_strides=indices.strides,
            indexed_axes=[axis],
        )


class GatherND(_Lookup):
    """A thread to each element, with the coordinates checked on the GPU."""

    def coordinates(self, indices: Spec) -> tuple[Shape, int]:
        return indices.shape[:-1], indices.strides[-1]

    def walk(self, call: Call) -> _Walk:
        x, indices = call.input(0), call.input(1)
        first_axis = call.attributes["batch_dims"]
        end_axis = first_axis + indices.shape[-1]
        picking_axes = indices.ndim - 1 - first_axis
        return _Walk(
            data_strides=x.strides[:first_axis] + _still(picking_axes) + x.strides[end_axis:],
            index_strides=indices.strides[:-1] + _still(x.ndim - end_axis),
            indexed_axes=range(first_axis, end_axis),
        )


def kernels() -> Iterator[CudaKernel]:
    yield Gather("Gather")
    yield GatherElements("GatherElements")
    yield GatherND("GatherND")
