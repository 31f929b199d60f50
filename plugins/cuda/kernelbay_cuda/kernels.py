"""The kernels as the runtime sees them: each works out a launch of its device code."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from kernelbay import Call, Context, Kernel, PerfRecord, Spec
from kernelbay.ops import Shape, Tensor, broadcast, broadcast_strides

Launch = Callable[[Tensor, Tensor, Tensor], None]


def _broadcasting(a: Spec, b: Spec) -> tuple[Shape, Shape, Shape]:
    """The common shape, and each operand's steps through it, counted in its own row-major order."""
    shape = broadcast(a.shape, b.shape) or (1,)  # device code cannot index an empty tuple
    a_steps, b_steps = (broadcast_strides(Spec(spec.shape, spec.dtype), shape) for spec in (a, b))
    return shape, a_steps, b_steps


class CudaKernel(Kernel):
    device = "cuda"
    priority = 100

    def run(
        self, launch: Any, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], context: Context
    ) -> None:
        launch(*inputs, *outputs)


class Add(CudaKernel):
    """Broadcasting addition, one thread to an element."""

    op = "Add"
    name = "broadcast"
    dtypes = ("float32", "float64", "int32", "int64")

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        from kernelbay_cuda import device_code, gpu

        count, steps = call.outputs[0].size, _broadcasting(call.input(0), call.input(1))
        return lambda a, b, c: gpu.launch_for_each(device_code.add, count, a, b, c, *steps)


@dataclass(frozen=True)
class TileRecord(PerfRecord):
    tile: int = 16
    """The side of a block of threads. At 32 it has the 1,024 threads that CUDA allows."""


class MatMul(CudaKernel):
    """The matrix product, tiled in shared memory."""

    op = "MatMul"
    name = "tiled"
    dtypes = ("float32", "float64")
    contiguous = True

    def configs(self, call: Call, context: Context) -> Iterable[TileRecord]:
        # A tile that would be at least half empty both ways only adds idle threads.
        longest = max(call.outputs[0].shape[-2:], default=1)
        return [TileRecord(tile) for tile in (16, 32, 8) if tile < 2 * longest] or [TileRecord(4)]

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        from kernelbay_cuda import device_code, gpu

        assert isinstance(record, TileRecord)
        tile, left, right = record.tile, call.input(0), call.input(1)
        m, k = (1, *left.shape)[-2:]
        n = right.shape[-1] if right.ndim > 1 else 1
        batch, *steps = _broadcasting(Spec(left.shape[:-2], left.dtype), Spec(right.shape[:-2], right.dtype))
        blocks = prod(batch) * -(-m // tile) * -(-n // tile)
        code = device_code.tiled_matmul(call.dtype, tile)
        return lambda a, b, c: gpu.launch(code, blocks, (tile, tile), a, b, c, batch, *steps, m, n, k)
