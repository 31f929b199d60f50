"""Operators that only move elements."""

from collections.abc import Iterator, Sequence
from math import prod

from kernelbay import Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.ops import VIEW_OPERATORS, normal_axis, views_of
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import FLOATS, CudaKernel, device_of
from kernelbay_cuda.kernels.copies import BITS, copy_step, looping, view
from kernelbay_cuda.launch import OUTPUT, STATUS, Launch, Pointer, View

_MOVED = (*FLOATS, "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool")


class Window(CudaKernel):
    """Copies a window on the input, through shared memory where it transposes."""

    name = "copy"
    dtypes = _MOVED

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        x, steps = call.input(0), []
        # Where no strides will do, the operator only regroups axes, and so keeps the elements' order.
        windows: Sequence[tuple[int, Spec]] = (views_of(call) if x.size else None) or [(0, x)]
        for number, (offset, spec) in enumerate(windows, -len(windows)):
            if spec.size:
                y = call.outputs[number]
                target = y if y.shape == spec.shape else Spec(spec.shape, spec.dtype)
                steps.append(copy_step(device_of(context), spec, target, (0, number), (offset, 0)))
        return Launch(steps)


class Concat(CudaKernel):
    """Copies each input to its place."""

    name = "copy"
    dtypes = _MOVED

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        y, axis, start, steps = call.outputs[0], call.attributes["axis"], 0, []
        for position, x in enumerate(filter(None, call.inputs)):
            if x.size:
                steps.append(
                    copy_step(device, x, Spec(x.shape, x.dtype, y.strides), (position, OUTPUT), (0, start))
                )
            start += x.shape[axis] * y.strides[axis]
        return Launch(steps)


class Gather(CudaKernel):
    """A thread to each element, with the indices checked on the GPU."""

    name = "checked"
    dtypes = _MOVED

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        from kernelbay_cuda.routines.movement import check_indices, gather

        device, x, total = device_of(context), call.input(0), call.outputs[0].size
        axis, bits = normal_axis(call.attributes["axis"], x.ndim), BITS[x.dtype.itemsize]
        indices, count, size = view(1, call.input(1)), call.input(1).size, x.shape[axis]
        rows = View.of(Pointer(0, bits), x.shape, x.strides, range(axis), [axis])
        sizes = total, count, size, prod(x.shape[axis + 1 :])
        steps = [
            looping(device, check_indices, count, indices, Pointer(STATUS, "int64"), count, size),
            looping(device, gather, total, rows, indices, Pointer(OUTPUT, bits), *sizes),
        ]
        return Launch(
            steps, lambda index: OutOfRangeError(f"index {index} is outside axis {axis}, of size {size}")
        )


def kernels() -> Iterator[CudaKernel]:
    yield from map(Window, VIEW_OPERATORS)
    yield from (Concat("Concat"), Gather("Gather"))
