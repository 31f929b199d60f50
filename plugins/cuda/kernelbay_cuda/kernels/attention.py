"""The kernel for FusedAttention."""

from collections.abc import Iterator
from math import isqrt, prod

from kernelbay import Call, PerfRecord
from kernelbay.ops import broadcast, ceil_div
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.launch import OUTPUT, Grid, Launch, Routine, Step, input_slot
from kernelbay_cuda.steps import view

_SUMS_ALONG_A_SIDE = 4


class Attention(CudaKernel):
    """One pass over the keys, with a running softmax."""

    name = "online"

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        q, k, v, mask = call.input(0), call.input(1), call.input(2), call.inputs[3]
        queries, head_size = q.shape[-2:]
        keys, value_size = v.shape[-2:]
        batch_shape = broadcast(q.shape[:-2], k.shape[:-2])
        batch = range(len(batch_shape))
        second_last, last = len(batch_shape), len(batch_shape) + 1

        if call.attributes["heads_last"]:  # The output is [batch, queries, heads, value_size].
            out = view(OUTPUT, call.outputs[0], batch=[0, 2], rows=[1])
        else:
            out = view(OUTPUT, call.outputs[0], batch=batch, rows=[second_last])
        if mask is None:
            mask_view = out  # The routine takes some view here, and never reads it.
        else:
            mask_view = view(
                input_slot(3), mask, (*batch_shape, queries, keys), batch=batch, rows=[second_last]
            )

        threads = device.limits.threads
        side = isqrt(threads)
        each = min(_SUMS_ALONG_A_SIDE, side)
        blocks = prod(batch_shape) * ceil_div(queries, side * each) * ceil_div(value_size, side * each)
        routine = Routine(
            "attention.attention",
            side=side,
            each=each,
            masked=mask is not None,
            zero_nan=bool(call.attributes["zero_nan"]),
        )
        step = Step(
            routine,
            Grid(blocks=blocks, threads=threads),
            q=view(input_slot(0), q, (*batch_shape, queries, head_size), batch=batch, rows=[second_last]),
            # The operator takes K transposed, and the routine wants a row for each key.
            k=view(input_slot(1), k, (*batch_shape, head_size, keys), batch=batch, rows=[last]),
            v=view(input_slot(2), v, (*batch_shape, keys, value_size), batch=batch, rows=[second_last]),
            mask=mask_view,
            out=out,
            scale=float(call.attributes["scale"]),
            queries=queries,
            keys=keys,
            head_size=head_size,
            value_size=value_size,
        )
        return Launch([step])


def kernels() -> Iterator[CudaKernel]:
    yield Attention("kernelbay.FusedAttention")
