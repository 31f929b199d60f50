"""The tiled product's settings and its step, for matrices and for convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from kernelbay import PerfRecord
from kernelbay.ops import Shape
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.launch import Epilogue, Step, View

_ENOUGH_BLOCKS = 128  # about one for each multiprocessor of a large GPU


@dataclass(frozen=True)
class Tiles(PerfRecord):
    side: int
    """A block has side × side threads."""
    each: int
    """A thread makes each × each results. It divides `side`."""
    depth: int
    """The terms of a sum that shared memory holds at a time: a multiple of side / each."""


_ON_A_GPU = (Tiles(16, 8, 8), Tiles(16, 4, 16), Tiles(16, 2, 32), Tiles(16, 1, 64))
_ON_THE_SIMULATOR = (Tiles(2, 2, 4),)


class Product(NamedTuple):
    """c = activation(alpha · a · bᵀ + beta · bias + residual), where b may be the windows on an image."""

    a: View
    b: Any
    c: View
    alpha: float = 1.0
    beta: float = 1.0
    bias: View | None = None
    residual: View | None = None
    activation: str | None = None
    window: Shape | None = None
    parameters: tuple[float, ...] = ()

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        return prod(self.c.rows.sizes), prod(self.c.columns.sizes), prod(self.a.columns.sizes)

    @property
    def terms(self) -> tuple[bool, bool]:
        return self.bias is not None, self.residual is not None

    @property
    def epilogue(self) -> Epilogue:
        first, second = (*self.parameters, 0.0, 0.0)[:2]
        return Epilogue(
            float(self.alpha), float(self.beta), self.bias or self.c, self.residual or self.c, first, second
        )

    def blocks(self, tiles: Tiles) -> int:
        (m, n, _), tile = self.sizes, tiles.side * tiles.each
        return prod(self.c.batch.sizes) * -(-m // tile) * -(-n // tile)

    def choices(self, device: CudaDevice) -> Sequence[Tiles]:
        """The default is the largest tile that keeps the GPU busy and is at least half full."""
        if device.simulated:
            return _ON_THE_SIMULATOR
        shortest = min(self.sizes[:2])
        fitting = [tiles for tiles in _ON_A_GPU if tiles.side * tiles.each <= 2 * shortest] or _ON_A_GPU[-1:]
        default = next((tiles for tiles in fitting if self.blocks(tiles) >= _ENOUGH_BLOCKS), fitting[-1])
        return sorted(fitting, key=lambda tiles: tiles != default)

    def step(self, tiles: Tiles) -> Step:
        from kernelbay_cuda.routines.product import tiled

        along_depth = _along_depth(self.a), not self.window and _along_depth(self.b)
        routine = tiled(
            (tiles.side, tiles.each, tiles.depth), along_depth, self.window, self.terms, self.activation
        )
        arguments = (self.a, self.b, self.c, self.epilogue, *self.sizes)
        return Step(routine, self.blocks(tiles), tiles.side**2, arguments)


def _along_depth(matrices: View) -> bool:
    return abs(matrices.columns.strides[-1]) == 1
