"""The kernel for FusedAttention."""

from collections.abc import Iterator
from math import isqrt, prod

from kernelbay import Call, PerfRecord
from kernelbay.ops import broadcast
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.launch import OUTPUT, Grid, Launch, Step
from kernelbay_cuda.rounding import ceil_div
from kernelbay_cuda.steps import view


class Attention(CudaKernel):
    """One pass over the keys, with a running softmax."""

    name = "online"

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.attention import COLUMNS_PER_THREAD, attention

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
            mask_view = view(3, mask, (*batch_shape, queries, keys), batch=batch, rows=[second_last])

        threads = device.limits.threads
        side = isqrt(threads)
        blocks = prod(batch_shape) * ceil_div(queries, side) * ceil_div(value_size, side * COLUMNS_PER_THREAD)
        step = Step(
            attention(side, masked=mask is not None, zero_nan=bool(call.attributes["zero_nan"])),
            Grid(blocks=blocks, threads=threads),
            q=view(0, q, (*batch_shape, queries, head_size), batch=batch, rows=[second_last]),
            # The operator takes K transposed, and the routine wants a row for each key.
            k=view(1, k, (*batch_shape, head_size, keys), batch=batch, rows=[last]),
            v=view(2, v, (*batch_shape, keys, value_size), batch=batch, rows=[second_last]),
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
