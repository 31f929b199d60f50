"""The settings and the step of the tiled product, which serves both matrices and convolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelbay import PerfRecord
from kernelbay.ops import Shape, ceil_div
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.launch import EpilogueArguments, EpilogueKind, Grid, Image, Routine, Step, View

_ENOUGH_BLOCKS = 128
"""This is about one block for each multiprocessor of a large GPU."""


@dataclass(frozen=True)
class Tiles(PerfRecord):
    """How a product is divided: each block of threads makes one square tile of the result."""

    side: int
    """A block has side × side threads."""
    each: int
    """A thread makes each × each results. This number divides `side`."""
    depth: int
    """How many terms of a sum shared memory holds at a time. It is a multiple of side / each."""

    @property
    def tile_side(self) -> int:
        return self.side * self.each


# Each is compiled apart, so there are few. The largest comes first.
_ON_A_GPU = (
    Tiles(side=16, each=8, depth=8),
    Tiles(side=16, each=4, depth=16),
    Tiles(side=16, each=2, depth=32),
)
_ON_THE_SIMULATOR = (Tiles(side=2, each=2, depth=4),)


@dataclass(frozen=True, kw_only=True)
class Product:
    """A product is c = activation(alpha · a · bᵀ + beta · bias + residual).

    a is m × k, b is n × k and c is m × n. In a convolution b is an image, and each window on it is a row.
    """

    a: View
    b: View | Image
    c: View
    alpha: float = 1.0
    beta: float = 1.0
    bias: View | None = None
    residual: View | None = None
    activation: str | None = None
    activation_parameters: Sequence[float] = ()
    window_shape: Shape | None = None
    """The size of a window, where b is an image."""

    @property
    def m(self) -> int:
        return self.c.rows.length

    @property
    def n(self) -> int:
        return self.c.columns.length

    @property
    def k(self) -> int:
        return self.a.columns.length

    @property
    def epilogue_kind(self) -> EpilogueKind:
        return EpilogueKind(
            has_bias=self.bias is not None, has_residual=self.residual is not None, activation=self.activation
        )

    @property
    def has_epilogue(self) -> bool:
        kind = self.epilogue_kind
        return self.alpha != 1 or kind.has_bias or kind.has_residual or kind.activation is not None

    @property
    def epilogue_arguments(self) -> EpilogueArguments:
        parameters = self.activation_parameters
        # A routine takes the same arguments with a term or without it, so c stands in for an absent one.
        return EpilogueArguments(
            alpha=float(self.alpha),
            beta=float(self.beta),
            bias=self.c if self.bias is None else self.bias,
            residual=self.c if self.residual is None else self.residual,
            first_parameter=float(parameters[0]) if len(parameters) > 0 else 0.0,
            second_parameter=float(parameters[1]) if len(parameters) > 1 else 0.0,
        )

    def blocks(self, tiles: Tiles) -> int:
        """Return the number of tiles that cover c."""
        return self.c.batch.length * ceil_div(self.m, tiles.tile_side) * ceil_div(self.n, tiles.tile_side)

    def choices(self, device: CudaDevice) -> Sequence[Tiles]:
        """Return the tiles that are worth timing, with the default first.

        The default is the largest tile that is at least half full and still keeps the GPU busy.
        """
        if device.simulated:
            return _ON_THE_SIMULATOR
        half_full = [tiles for tiles in _ON_A_GPU if tiles.tile_side <= 2 * min(self.m, self.n)]
        if not half_full:
            return [_ON_A_GPU[-1]]
        busy = [tiles for tiles in half_full if self.blocks(tiles) >= _ENOUGH_BLOCKS]
        default = busy[0] if busy else half_full[-1]
        others = [tiles for tiles in half_full if tiles != default]
        return [default, *others]

    def step(self, tiles: Tiles) -> Step:
        routine = Routine(
            "product.tiled",
            side=tiles.side,
            each=tiles.each,
            depth=tiles.depth,
            window_shape=self.window_shape,
            epilogue_kind=self.epilogue_kind,
        )
        return Step(
            routine,
            Grid(blocks=self.blocks(tiles), threads=tiles.side * tiles.side),
            a=self.a,
            b=self.b,
            c=self.c,
            epilogue=self.epilogue_arguments,
            m=self.m,
            n=self.n,
            k=self.k,
            a_contiguous_in_k=_is_contiguous_in_k(self.a),
            b_contiguous_in_k=_is_contiguous_in_k(self.b),
        )


def _is_contiguous_in_k(operand: View | Image) -> bool:
    """Return whether the terms of one sum lie side by side in memory."""
    return isinstance(operand, View) and abs(operand.columns.innermost_stride) == 1
