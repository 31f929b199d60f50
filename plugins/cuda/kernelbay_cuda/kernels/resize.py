"""The kernel for Resize."""

from collections.abc import Iterator
from math import prod

import numpy as np

from kernelbay import Array, Call, PerfRecord, Spec
from kernelbay.ops import resize_samplings
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import FLOATS, MOVED_DTYPES, CudaKernel
from kernelbay_cuda.launch import OUTPUT, SCRATCH, TABLE, Launch, Pointer, Routine, Step, View, input_slot
from kernelbay_cuda.steps import bits_pointer, copy_step, pointer

_LONGEST_AXIS = 2**31 - 1


class _Table:
    """The indices and the weights of all passes, one after another in words of four bytes."""

    def __init__(self) -> None:
        self._parts: list[Array] = []

    def add(self, numbers: Array, dtype: str) -> Pointer:
        start = sum(part.size for part in self._parts)
        self._parts.append(numbers.astype(dtype).ravel().view(np.uint32))
        return Pointer(TABLE, dtype, start)

    def joined(self) -> Array:
        return np.concatenate(self._parts)


class Resize(CudaKernel):
    """A pass for each axis that changes, innermost first."""

    name = "blend"
    dtypes = MOVED_DTYPES

    def declines(self, call: Call) -> str | None:
        if call.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
            return "does not crop"
        if call.attributes["mode"] != "nearest" and call.dtype not in FLOATS:
            return f"blends only {' and '.join(FLOATS)}"
        if max(call.input(0).shape, default=0) > _LONGEST_AXIS:
            return "keeps its indices in 32 bits"
        return None

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        x, y = call.input(0), call.outputs[0]
        _, roi, scales, sizes = call.inputs
        samplings = resize_samplings(x, roi, scales, sizes, call.attributes)
        if not samplings:
            return Launch([copy_step(device.limits, x, y)])

        is_nearest = call.attributes["mode"] == "nearest"
        pointer_to = bits_pointer if is_nearest else pointer
        source, source_spec = pointer_to(input_slot(0), x), x
        scratch_dtype = source.dtype if is_nearest else "float32"
        scratch_size = 0
        table = _Table()
        steps = []
        for sampling in reversed(samplings):
            axis = sampling.axis
            outputs, taps = sampling.indices.shape
            result_spec = Spec((*source_spec.shape[:axis], outputs, *source_spec.shape[axis + 1 :]), x.dtype)
            if sampling is samplings[0]:
                result = pointer_to(OUTPUT, y)
            else:
                result = Pointer(SCRATCH, scratch_dtype, scratch_size)
                scratch_size += result_spec.size
            step = Step(
                Routine("resize.picking" if is_nearest else "resize.blending"),
                device.limits.looping_grid(result_spec.size),
                x=View.of(source, source_spec.shape, source_spec.strides, batch=range(axis), rows=[axis]),
                y=result,
                indices=table.add(sampling.indices, "int32"),
                count=result_spec.size,
                outputs=outputs,
                columns=prod(result_spec.shape[axis + 1 :]),
            )
            if not is_nearest:
                step.arguments.update(weights=table.add(sampling.weights, "float32"), taps=taps)
            steps.append(step)
            source, source_spec = result, result_spec
        scratch_bytes = scratch_size * np.dtype(scratch_dtype).itemsize
        return Launch(steps, scratch_bytes=scratch_bytes, table=table.joined())


def kernels() -> Iterator[CudaKernel]:
    yield Resize("Resize")
