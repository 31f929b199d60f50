"""Col2Im and MaxUnpool, which put the contents of windows back into an image."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import Shape, Window, ceil_div, sliding_window
from kernelbay_numba.dtypes import FLOAT32, FLOATS
from kernelbay_numba.steps.copy import add_fill, contiguous
from kernelbay_numba.steps.operands import input_view, int64_input, output_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words


class Patch(NamedTuple):
    """The blocks whose one tap lies inside the image. Offsets count elements from the start of a plane."""

    source: Word
    destination: Word
    rows: Word
    columns: Word


class FoldArguments(NamedTuple):
    """A plane is one channel of one image."""

    blocks: Elements
    image: Elements
    patches: Words
    """A `Patch` for each tap."""
    taps: Word
    blocks_per_row: Word
    source_plane: Word
    image_plane: Word
    row_step: Word
    """The distance in the image from one row of blocks to the next, in elements."""
    column_step: Word
    planes: Word
    planes_per_task: Word


class Col2Im(NumbaKernel):
    """Each plane is cleared, and then gets its taps added while it is in cache."""

    name = "simd"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        return None if call.outputs[0].ndim == 4 else "takes two spatial axes"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        sizes = y.shape[2:]
        window = sliding_window(sizes, call.input(2).tolist(), call.attributes)
        planes = prod(y.shape[:2])
        planes_per_task = ceil_div(planes, target.task_count(call.input(0).size + y.size))
        arguments = FoldArguments(
            blocks=contiguous(launch, target, input_view(call, 0)).address,
            image=Address.output(),
            patches=_patches(window, sizes),
            taps=prod(window.kernel),
            blocks_per_row=window.output[1],
            source_plane=prod(window.kernel) * prod(window.output),
            image_plane=prod(sizes),
            row_step=window.strides[0] * sizes[1],
            column_step=window.strides[1],
            planes=planes,
            planes_per_task=planes_per_task,
        )
        launch.add(Step(target.routine("unfolding.fold"), arguments, ceil_div(planes, planes_per_task)))
        return launch


def _patches(window: Window, sizes: Shape) -> Array:
    def inside(axis: int, tap: int) -> tuple[int, int, int]:
        """The first block whose tap lies in the image, where it lies, and how many such blocks there are."""
        stride = window.strides[axis]
        shift = tap * window.dilations[axis] - window.pads_begin[axis]
        first = max(ceil_div(-shift, stride), 0)
        end = min(ceil_div(sizes[axis] - shift, stride), window.output[axis])
        return first, first * stride + shift, max(end - first, 0)

    patches = []
    for number, (tap_row, tap_column) in enumerate(np.ndindex(window.kernel)):
        first_row, top, rows = inside(0, tap_row)
        first_column, left, columns = inside(1, tap_column)
        source = (number * window.output[0] + first_row) * window.output[1] + first_column
        patches.append(Patch(source=source, destination=top * sizes[1] + left, rows=rows, columns=columns))
    return np.array(patches, np.int64)


class UnpoolArguments(NamedTuple):
    """y[indices[i]] = x[i], for each i below `count`."""

    x: Elements
    indices: Words
    y: Elements
    count: Word
    size: Word


class MaxUnpool(NumbaKernel):
    """One thread writes the elements in order, so that the last of several with one index always stays."""

    name = "scatter"
    dtypes = FLOATS

    def declines(self, call: Call) -> str | None:
        return (
            "needs an output that is not empty" if call.input(0).size and not call.outputs[0].size else None
        )

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x, y = call.input(0), call.outputs[0]
        target = self.target(context)
        add_fill(launch, target, output_view(call))
        if not x.size:
            return launch
        arguments = UnpoolArguments(
            x=contiguous(launch, target, input_view(call, 0)).address,
            indices=int64_input(launch, target, call, 1),
            y=Address.output(),
            count=x.size,
            size=y.size,
        )

        def error(index: int) -> OutOfRangeError:
            return OutOfRangeError(f"I holds {index}, which is outside [0, {y.size - 1}]")

        launch.add(Step(target.routine("unfolding.unpool", x.dtype.itemsize), arguments, error=error))
        return launch
