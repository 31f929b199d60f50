"""Winograd's algorithms at precision "high": the products are in scaled int16, and the rest in float32.

The output transform amplifies the products' rounding errors: F(4, 3) about 2.3 times for each axis. Blocks
that are shallower than a direct product's make up for that, since the error grows with the root of their
depth. There is then little room for the errors that heavy windows leave in light ones, so the guard is
stricter. The outputs that it doubts are summed directly, in float32.
"""

from typing import NamedTuple, Self

import numpy as np

from kernelbay import Array, Context, PerfRecord
from kernelbay.native import CACHE_LINE, NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.kernels.winograd import (
    PRODUCT_PHASE,
    TransformedFilters,
    Winograd,
    winograd_phases,
    winograd_scratch,
    winograd_tasks,
)
from kernelbay_numba.steps.convolution import Convolution, estimated_cost
from kernelbay_numba.steps.direct import ConvolutionRecord
from kernelbay_numba.steps.epilogue import activation_of
from kernelbay_numba.steps.int16 import int16_microkernel, int16_multiply_adds
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.steps.rounding import ROWS_AT_ONCE, WORD_BYTES, RoundedMatrices, pack_rounded
from kernelbay_numba.steps.tiling import Algorithm
from kernelbay_numba.toolkit import InstructionSet, Table, Target, Word, flat

INT16_ALGORITHMS = {
    Algorithm(outputs=4, taps=3): 64,
    Algorithm(outputs=2, taps=3): 512,
    Algorithm(outputs=4, taps=3, axes=1): 256,
}
"""Each with the most depth of a block."""
MOST_INT16_MASS_RATIO = 4
DOUBTS_PER_OUTPUT = 2
"""Once by the guard, and once more if its tile could not be scaled."""


class Int16WinogradArguments(NamedTuple):
    multiply: Word
    round_rows: Word
    u: RoundedMatrices
    """One matrix for each point."""
    scales_bytes: Word
    """A task's scratch starts with the scales of V, as [points, blocks, tiles]. The usual parts follow."""
    winograd: Table
    """The `WinogradArguments`."""


class RoundedFilters(NamedTuple):
    u: Array
    strengths: Array


class Int16Winograd(Winograd):
    """Winograd's products in scaled int16, at precision "high"."""

    precision = "high"

    def __init__(self, op: str, isa: InstructionSet | None, algorithm: Algorithm) -> None:
        super().__init__(op, isa, algorithm)
        self.name = f"int16_{algorithm.name}"
        self._most_depth = INT16_ALGORITHMS[algorithm]

    @classmethod
    def variants(cls, op: str, isa: InstructionSet | None) -> list[Self]:
        return [cls(op, isa, algorithm) for algorithm in INT16_ALGORITHMS]

    def _cost_of_point(
        self, context: Context, tiles: int, depth: int, filters: int, transforms: int
    ) -> float:
        products = int16_multiply_adds(self.target(context).isa, tiles, depth, filters, self._most_depth)
        return estimated_cost(multiply_adds=products + transforms, weights=depth * filters // 2)

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> object:
        """Filters that are not dense after their transform are left as the float32 kernel packs them."""
        packed = super()._pack(target, weights, record)
        if not isinstance(packed, TransformedFilters):
            return packed
        _, points, depth, _ = packed.u.shape
        by_point = np.moveaxis(packed.u, 0, 2).reshape(points, depth, -1)[..., : weights.shape[1]]
        rounded = pack_rounded(target, by_point, self._most_depth)
        return packed if rounded is None else RoundedFilters(rounded, packed.strengths)

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: RoundedFilters | TransformedFilters | Panels,
        record: PerfRecord,
    ) -> None:
        if not isinstance(packed, RoundedFilters):
            super()._add_steps(launch, target, convolution, packed, record)
            return
        assert isinstance(record, ConvolutionRecord)
        algorithm = self._algorithm
        width = target.isa.panel_width("float32")
        panels = ceil_div(convolution.filters, width)
        function = target.routine(
            "int16_winograd.convolve", width, algorithm, activation_of(convolution.epilogue)
        )
        filters = TransformedFilters(u=packed.u, strengths=packed.strengths)
        for arguments in winograd_phases(launch, target, convolution, algorithm, filters, record):
            if (
                arguments.phases == PRODUCT_PHASE
            ):  # A point of V is rounded in place, so one task must have it.
                arguments = arguments._replace(panels_per_task=panels)
            u = RoundedMatrices.of(
                arguments.layers * arguments.channels, arguments.filters, width, self._most_depth
            )
            scales = arguments.points_per_task * u.blocks * round_up(arguments.tiles_per_task, ROWS_AT_ONCE)
            own = Int16WinogradArguments(
                multiply=int16_microkernel(target),
                round_rows=target.routine("rounding.round_rows", "strided"),
                u=u._replace(start=packed.u),
                scales_bytes=round_up(scales * WORD_BYTES, CACHE_LINE),
                winograd=(),
            )
            scratch = own.scales_bytes + winograd_scratch(
                algorithm, arguments, width, WORD_BYTES, DOUBTS_PER_OUTPUT
            )
            tasks = winograd_tasks(algorithm, arguments, panels)
            launch.add(Step(function, [*flat(own), *flat(arguments)], tasks, scratch))
        launch.routine = f"{algorithm.name}_int16_{target.isa.tiles[0].rows}x{width}_{target.isa.name}"
