"""AffineGrid, a row of points at a time."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.operands import input_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word


class GridArguments(NamedTuple):
    """A row of the grid has a point for each column, and a point has a component for each axis."""

    theta: Elements
    grid: Elements
    along_row: Elements
    """For each element of a row, the coordinate of its column."""
    components: Elements
    """For each element of a row, which component of its point it is."""
    across_rows: Elements
    """For each row of an image, its coordinates on the other axes, innermost first."""
    row_length: Word
    rows_per_image: Word
    rows: Word
    rows_per_task: Word


class AffineGrid(NumbaKernel):
    """Along a row, each component is a linear function of the column's coordinate."""

    name = "simd"
    dtypes = FLOAT32

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        grid = call.outputs[0]
        if not grid.size:
            return launch
        target = self.target(context)
        batch, *sizes, rank = grid.shape
        align_corners = call.attributes["align_corners"]
        *outer, columns = [
            (2 * np.arange(size) - (size - 1)) / max(size - align_corners, 1) for size in sizes
        ]
        rows_per_image = prod(sizes[:-1])
        rows = batch * rows_per_image
        rows_per_task = ceil_div(rows, target.task_count(grid.size))
        arguments = GridArguments(
            theta=contiguous(launch, target, input_view(call, 0)).address,
            grid=Address.output(),
            along_row=columns.repeat(rank).astype(np.float32),
            components=np.tile(np.arange(rank, dtype=np.float32), len(columns)),
            across_rows=np.stack(np.meshgrid(*outer, indexing="ij")[::-1], axis=-1).astype(np.float32, "C"),
            row_length=len(columns) * rank,
            rows_per_image=rows_per_image,
            rows=rows,
            rows_per_task=rows_per_task,
        )
        launch.add(Step(target.routine("affine_grid.grid", rank), arguments, ceil_div(rows, rows_per_task)))
        return launch
