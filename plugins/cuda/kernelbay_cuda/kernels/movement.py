"""The kernels for operators that only move elements."""

from collections.abc import Iterator, Sequence

from kernelbay import Call, PerfRecord, Spec
from kernelbay.ops import VIEW_OPERATORS, views_of
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import MOVED_DTYPES, CudaKernel
from kernelbay_cuda.launch import Launch, output_slot
from kernelbay_cuda.steps import copy_step


class CopyParts(CudaKernel):
    """Copies each output from a part of the input, through shared memory where it transposes."""

    name = "copy"
    dtypes = MOVED_DTYPES

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        x = call.input(0)
        # Where no strides describe the output, the operator only regroups axes, and keeps their order.
        parts: Sequence[tuple[int, Spec]] = views_of(call) or [(0, x)]
        steps = []
        for position, (offset, part) in enumerate(parts):
            if not part.size:
                continue
            y = call.outputs[position]
            step = copy_step(
                device.limits,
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
    dtypes = MOVED_DTYPES

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        y = call.outputs[0]
        axis = call.attributes["axis"]
        steps = []
        offset = 0
        for position in range(len(call.inputs)):
            x = call.input(position)
            if x.size:
                target = Spec(x.shape, x.dtype, y.strides)
                steps.append(
                    copy_step(device.limits, x, target, source_position=position, target_offset=offset)
                )
            offset += x.shape[axis] * y.strides[axis]
        return Launch(steps)


def kernels() -> Iterator[CudaKernel]:
    for op in VIEW_OPERATORS:
        yield CopyParts(op)
    yield Concat("Concat")
