"""The code that runs on the GPU. It reaches elements through `.flat`, which follows any strides."""
# mypy: disable-error-code="untyped-decorator"

from functools import cache
from typing import Any

import numpy as np

from kernelbay.ops import Shape, Tensor
from kernelbay_cuda.gpu import cuda


@cuda.jit(device=True, inline="always")  # a call that is not inlined compiles only where there is a GPU
def _position(index: int, shape: Shape, steps: Shape) -> int:
    """Where element `index` of `shape` comes from, in an operand that is broadcast with these steps."""
    position = 0
    for axis in range(len(shape) - 1, -1, -1):
        position += index % shape[axis] * steps[axis]
        index //= shape[axis]
    return position


@cuda.jit
def copy(source: Tensor, target: Tensor) -> None:
    index = cuda.grid(1)
    if index < target.size:
        target.flat[index] = source.flat[index]


@cuda.jit
def add(a: Tensor, b: Tensor, c: Tensor, shape: Shape, a_steps: Shape, b_steps: Shape) -> None:
    index = cuda.grid(1)
    if index < c.size:
        c.flat[index] = a.flat[_position(index, shape, a_steps)] + b.flat[_position(index, shape, b_steps)]


@cache
def tiled_matmul(dtype: str, tile: int) -> Any:
    """A block of tile × tile threads makes one tile of c, staging tiles of a and b in shared memory."""
    element = np.dtype(dtype).type
    zero = element(0)  # a literal 0.0 would make the sum float64

    @cuda.jit
    def matmul(
        a: Tensor, b: Tensor, c: Tensor, batch: Shape, a_steps: Shape, b_steps: Shape, m: int, n: int, k: int
    ) -> None:
        a_tile = cuda.shared.array((tile, tile), element)
        b_tile = cuda.shared.array((tile, tile), element)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y  # x runs along rows, so that a warp's loads are adjacent

        # The grid has one axis, because the other two end at 65,535 blocks.
        across, down = (n + tile - 1) // tile, (m + tile - 1) // tile
        column = cuda.blockIdx.x % across * tile + x
        row = cuda.blockIdx.x // across % down * tile + y
        matrix = cuda.blockIdx.x // (across * down)
        a_row = (_position(matrix, batch, a_steps) * m + row) * k
        b_column = _position(matrix, batch, b_steps) * k * n + column

        # Threads beyond the edge load zeros and stay in the loop: every thread must reach the barriers.
        total = zero
        for start in range(0, k, tile):
            a_tile[y, x] = a.flat[a_row + start + x] if row < m and start + x < k else zero
            b_tile[y, x] = b.flat[b_column + (start + y) * n] if column < n and start + y < k else zero
            cuda.syncthreads()
            for inner in range(tile):
                total += a_tile[y, inner] * b_tile[inner, x]
            cuda.syncthreads()
        if row < m and column < n:
            c.flat[(matrix * m + row) * n + column] = total

    return matmul
