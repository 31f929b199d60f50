"""FusedAttention."""

from collections.abc import Iterator
from math import isqrt, prod

from kernelbay import Call
from kernelbay.ops import broadcast
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.copies import view
from kernelbay_cuda.launch import OUTPUT, Launch, Step, View


class Attention(CudaKernel):
    """One pass over the keys, with a running softmax."""

    name = "online"

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.attention import EACH, attention

        q, k, v, masked = call.input(0), call.input(1), call.input(2), call.inputs[3] is not None
        outer, (queries, depth), (keys, width) = (
            broadcast(q.shape[:-2], k.shape[:-2]),
            q.shape[-2:],
            v.shape[-2:],
        )
        rank, side = len(outer), isqrt(device.threads)

        def matrices(tensor: int, *shape: int, rows: int = rank) -> View:
            return view(tensor, call.input(tensor), (*outer, *shape), batch=range(rank), rows=[rows])

        batch, rows = ([0, 2], [1]) if call.attributes["heads_last"] else (list(range(rank)), [rank])
        out = view(OUTPUT, call.outputs[0], batch=batch, rows=rows)
        inputs = (
            matrices(0, queries, depth),
            matrices(1, depth, keys, rows=rank + 1),
            matrices(2, keys, width),
        )
        mask = matrices(3, queries, keys) if masked else out
        arguments = (*inputs, mask, out, float(call.attributes["scale"]), (queries, keys, depth, width))
        blocks = prod(outer) * -(-queries // side) * -(-width // (side * EACH))
        routine = attention(side, masked, bool(call.attributes["zero_nan"]))
        return Launch([Step(routine, blocks, device.threads, arguments)])


def kernels() -> Iterator[CudaKernel]:
    yield Attention("kernelbay.FusedAttention")
