"""MaxRoiPool."""

from math import inf

from kernelbay_numba.kernels.regions import BAD_COORDINATE, BAD_IMAGE, RegionArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_least,
    clamp,
    emitted_step,
    filled,
    items_of_task,
    loop,
    maximum,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.values import intrinsic
from kernelbay_numba.toolkit import InstructionSet

_BOX_LENGTH = 5


def _rounded(edge: Value) -> Value:
    """Halves round away from zero."""
    return (edge.to("float64") + intrinsic("copysign", 0.5, edge)).to("int64")


def _bin(first: Value, last: Value, number: Value, count: Value, size: Value) -> tuple[Value, Value]:
    """Along one axis, the start and the end of one of a box's bins, rounded as the reference's."""
    start = _rounded(first)
    width = at_least(_rounded(last) - start + 1, 1).to("float32") / count
    low = start + intrinsic("floor", width * number).to("int64")
    high = start + intrinsic("ceil", width * (number + 1)).to("int64")
    return clamp(low, 0, size), clamp(high, 0, size)


def max_pool(isa: InstructionSet) -> Routine:
    lanes = isa.lanes("float32")

    def pool_box(arguments: RegionArguments, image: Ref, edges: list[Value], y: Ref) -> None:
        left, top, right, bottom = edges
        channels = arguments.channels
        for down in loop(0, arguments.bins_down):
            first_row, end_row = _bin(top, bottom, down, arguments.bins_down, arguments.height)
            for across in loop(0, arguments.bins_across):
                first_column, end_column = _bin(left, right, across, arguments.bins_across, arguments.width)
                is_empty = (first_row >= end_row) | (first_column >= end_column)
                for span in spans(channels, lanes):
                    greatest = Variable(select(is_empty, 0, filled(-inf, "float32", lanes)))
                    for row in loop(first_row, end_row):
                        for column in loop(first_column, end_column):
                            pixel = image + (row * arguments.width + column) * channels
                            greatest.value = maximum(greatest.value, span.load(pixel))
                    span.store(y + (down * arguments.bins_across + across) * channels, greatest.value)

    def pool_boxes(arguments: RegionArguments, task: Value, _scratch: Ref) -> Value:
        status = Variable(0)
        image_size = arguments.height * arguments.width * arguments.channels
        result_size = arguments.bins_down * arguments.bins_across * arguments.channels
        for number in items_of_task(task, arguments.boxes_per_task, arguments.box_count):
            box = arguments.boxes + number * _BOX_LENGTH
            edges = [box[position] * arguments.scale for position in range(1, _BOX_LENGTH)]
            image = box[0].to("int64")
            with when((box[0] < 0) | (image >= arguments.batch)):
                status.value = BAD_IMAGE
            is_usable = abs(box[0]) < inf
            for edge in edges:
                is_usable &= abs(edge) < 2.0**31
            with when(~is_usable):
                status.value = BAD_COORDINATE
            with when(status.value == 0):
                pool_box(
                    arguments,
                    arguments.images + image * image_size,
                    edges,
                    arguments.y + number * result_size,
                )
        return status.value

    return emitted_step(RegionArguments, "float32", pool_boxes)
