"""Windows on the planes of a row-major image. A vector is neighbouring outputs along x."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from kernelbay_numba.kernels.planes import ROWS_AT_ONCE, PlanesArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    ceil_div,
    emitted_step,
    filled,
    fma,
    is_given,
    is_nan,
    items_of_task,
    lane_numbers,
    loop,
    maximum,
    pointer_at,
    select,
    shuffle,
    spans,
    when,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.values import joined
from kernelbay_numba.toolkit import InstructionSet


class _Outputs(NamedTuple):
    """One vector of outputs from each of several rows, which are computed as one long vector."""

    plane: Value
    channel: Value
    rows: list[Value]
    span: Span
    corners: list[Ref]
    """For each row, where its first window starts in the padded band."""


def slide(isa: InstructionSet, dtype: str, operation: str, stride: int, has_rows: bool) -> Routine:
    """A task's scratch holds one padded band of the input."""
    lanes = isa.lanes(dtype)
    rows_at_once = ROWS_AT_ONCE if has_rows and operation != "locate_largest" else 1
    blank = 0 if operation in ("convolve", "average") else -inf
    padding = filled(blank, dtype, lanes * rows_at_once)

    def under_taps(arguments: PlanesArguments, outputs: _Outputs) -> Iterator[tuple[Value, Value]]:
        """A loop that gives each tap's number and the inputs under it."""
        for tap in loop(0, arguments.tap_count):
            offset = arguments.taps[2 * tap] * arguments.padded_width + arguments.taps[2 * tap + 1]
            inputs = [(corner + offset).load(lanes * stride) for corner in outputs.corners]
            yield tap, joined([shuffle(row, range(0, lanes * stride, stride)) for row in inputs])

    def convolve(arguments: PlanesArguments, outputs: _Outputs) -> Value:
        total = Variable(padding)
        with when(is_given(arguments.bias)):
            total.value = arguments.bias[outputs.channel]
        weights = arguments.weights + outputs.channel * arguments.tap_count
        for tap, x in under_taps(arguments, outputs):
            total.value = fma(x, weights[tap], total.value)
        return total.value

    def average(arguments: PlanesArguments, outputs: _Outputs) -> Value:
        total = Variable(padding)
        for _, x in under_taps(arguments, outputs):
            total.value += x
        shares = [outputs.span.load(arguments.weights + row * arguments.output_width) for row in outputs.rows]
        return total.value * joined(shares)

    def largest(arguments: PlanesArguments, outputs: _Outputs) -> Value:
        best = Variable(padding)
        for _, x in under_taps(arguments, outputs):
            best.value = maximum(best.value, x)
        return best.value

    def locate_largest(arguments: PlanesArguments, outputs: _Outputs) -> Value:
        """Also store where the first largest element or NaN is, or -1 for a window of mere padding."""
        best = Variable(padding)
        index = Variable(filled(-1, "int32", lanes))
        left = lane_numbers(lanes) * stride + (outputs.span.start * stride - arguments.pad_left)
        for tap, x in under_taps(arguments, outputs):
            row = outputs.rows[0] * arguments.stride_y - arguments.pad_top + arguments.taps[2 * tap]
            columns = left + arguments.taps[2 * tap + 1]
            width = select((row >= 0) & (row < arguments.height), arguments.width, 0)
            is_larger = (index.value < 0) | (x > best.value) | (is_nan(x) & ~is_nan(best.value))
            is_taken = is_larger & (columns >= 0) & (columns < width)
            best.value = select(is_taken, x, best.value)
            position = columns * arguments.index_stride_x + row * arguments.index_stride_y
            index.value = select(is_taken, position, index.value)
        in_image = index.value + outputs.plane * arguments.height * arguments.width
        line = outputs.plane * arguments.output_height + outputs.rows[0]
        outputs.span.store(
            arguments.indices + line * arguments.output_width, select(index.value < 0, index.value, in_image)
        )
        return best.value

    compute = {
        "convolve": convolve,
        "average": average,
        "largest": largest,
        "locate_largest": locate_largest,
    }[operation]

    def copy_band(arguments: PlanesArguments, plane: Value, top: Value, rows: Value, band: Ref) -> None:
        used = at_most(arguments.width, arguments.padded_width - arguments.pad_left)
        for row in loop(0, rows):
            padded = band + row * arguments.padded_width
            for column in loop(0, arguments.padded_width, lanes):
                (padded + column).store(filled(blank, dtype, lanes))
            with when((top + row >= 0) & (top + row < arguments.height) & (used > 0)):
                source = arguments.x + (plane * arguments.height + top + row) * arguments.width
                for span in spans(used, lanes):
                    span.store(padded + arguments.pad_left, span.load(source))

    def slide_bands(arguments: PlanesArguments, task: Value, scratch: Ref) -> None:
        band = pointer_at(scratch, dtype)
        bands = ceil_div(arguments.output_height, arguments.rows_per_band)
        for item in items_of_task(task, arguments.items_per_task, arguments.items):
            plane = item // bands
            channel = plane % arguments.channels
            first = item % bands * arguments.rows_per_band
            rows = at_most(arguments.output_height - first, arguments.rows_per_band)
            input_rows = (rows - 1) * arguments.stride_y + arguments.window_height
            copy_band(arguments, plane, first * arguments.stride_y - arguments.pad_top, input_rows, band)
            y = arguments.y + (plane * arguments.output_height + first) * arguments.output_width
            for row in loop(0, rows, rows_at_once):
                # Past the band's end its last row is repeated, which stores the same values again.
                group = [at_most(row + extra, rows - 1) for extra in range(rows_at_once)]
                starts = [band + member * arguments.stride_y * arguments.padded_width for member in group]
                for span in spans(arguments.output_width, lanes):
                    outputs = _Outputs(
                        plane=plane,
                        channel=channel,
                        rows=[first + member for member in group],
                        span=span,
                        corners=[start + span.start * stride for start in starts],
                    )
                    results = compute(arguments, outputs)
                    for number, member in enumerate(group):
                        own = shuffle(results, range(number * lanes, (number + 1) * lanes))
                        span.store(y + member * arguments.output_width, own)

    if operation == "convolve":
        return emitted_step(PlanesArguments, dtype, slide_bands, product_step)
    return emitted_step(PlanesArguments, dtype, slide_bands)
