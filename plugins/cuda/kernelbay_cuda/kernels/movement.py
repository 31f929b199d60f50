"""The kernels for operators that only move elements."""

from collections.abc import Iterator, Sequence
from math import prod

from kernelbay import Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.ops import VIEW_OPERATORS, normal_axis, views_of
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import FLOATS, CudaKernel
from kernelbay_cuda.kernels.running import device_of
from kernelbay_cuda.launch import OUTPUT, STATUS, Launch, Pointer, Step, View, output_slot
from kernelbay_cuda.steps import UNSIGNED_OF_SIZE, copy_step, view

_MOVED_DTYPES = (*FLOATS, "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool")


class CopyParts(CudaKernel):
    """Copies each output from a part of the input, through shared memory where it transposes."""

    name = "copy"
    dtypes = _MOVED_DTYPES

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        """Return the launch. Split has work to do even when its first output is empty."""
        x = call.input(0)
        if not x.size:
            return Launch(steps=[])
        # Where no strides describe the output, the operator only regroups axes, and keeps their order.
        parts: Sequence[tuple[int, Spec]] = views_of(call) or [(0, x)]
        steps = []
        for position, (offset, part) in enumerate(parts):
            if not part.size:
                continue
            y = call.outputs[position]
            step = copy_step(
                device_of(context).limits,
                source=part,
                source_offset=offset,
                target=y if y.shape == part.shape else Spec(part.shape, part.dtype),
                target_slot=output_slot(position, len(parts)),
            )
            steps.append(step)
        return Launch(steps)


class Concat(CudaKernel):
    """Copies each input to its place."""

    name = "copy"
    dtypes = _MOVED_DTYPES

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        y = call.outputs[0]
        axis = call.attributes["axis"]
        steps = []
        offset = 0
        for position in range(len(call.inputs)):
            x = call.input(position)
            if x.size:
                target = Spec(x.shape, x.dtype, y.strides)
                steps.append(copy_step(device.limits, x, target, source_slot=position, target_offset=offset))
            offset += x.shape[axis] * y.strides[axis]
        return Launch(steps)


class Gather(CudaKernel):
    """A thread to each element, with the indices checked on the GPU."""

    name = "checked"
    dtypes = _MOVED_DTYPES

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        """Return the launch. The indices are checked even when the output is empty, as on the CPU."""
        from kernelbay_cuda.routines.movement import check_indices, gather

        limits = device_of(context).limits
        x, indices, y = call.input(0), call.input(1), call.outputs[0]
        axis = normal_axis(call.attributes["axis"], x.ndim)
        axis_size = x.shape[axis]
        dtype = UNSIGNED_OF_SIZE[x.dtype.itemsize]
        checking = Step(
            check_indices,
            limits.looping_grid(indices.size),
            indices=view(1, indices),
            status=Pointer(STATUS, "int64"),
            index_count=indices.size,
            axis_size=axis_size,
        )
        gathering = Step(
            gather,
            limits.looping_grid(y.size),
            x=View.of(Pointer(0, dtype), x.shape, x.strides, batch=range(axis), rows=[axis]),
            indices=view(1, indices),
            y=Pointer(OUTPUT, dtype),
            count=y.size,
            index_count=indices.size,
            axis_size=axis_size,
            columns=prod(x.shape[axis + 1 :]),
        )

        def out_of_range(index: int) -> Exception:
            return OutOfRangeError(f"index {index} is outside axis {axis}, of size {axis_size}")

        return Launch([checking, gathering], error=out_of_range)


def kernels() -> Iterator[CudaKernel]:
    for op in VIEW_OPERATORS:
        yield CopyParts(op)
    yield Concat("Concat")
    yield Gather("Gather")
