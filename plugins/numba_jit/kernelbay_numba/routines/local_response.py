"""Local response normalisation. The scratch holds one pixel's squares, with zeros on both sides."""

from kernelbay_numba.kernels.local_response import LocalResponseArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    emitted_step,
    exp,
    fma,
    items_of_task,
    log,
    loop,
    pointer_at,
    spans,
    sqrt,
)
from kernelbay_numba.toolkit import InstructionSet


def normalize(isa: InstructionSet, dtype: str, has_usual_power: bool) -> Routine:
    """The usual power, 3/4, needs only square roots."""
    lanes = isa.lanes(dtype)

    def normalize_pixels(arguments: LocalResponseArguments, task: Value, scratch: Ref) -> None:
        channels, window = arguments.channels, arguments.window
        squares = pointer_at(scratch, dtype)
        for position in loop(0, channels + window + lanes):
            squares[position] = 0
        for pixel in items_of_task(task, arguments.pixels_per_task, arguments.pixels):
            x = arguments.x + pixel * channels
            for span in spans(channels, lanes):
                (squares + ((window - 1) // 2 + span.start)).store(span.load(x) * span.load(x))
            for span in spans(channels, lanes):
                total = Variable((squares + span.start).load(lanes))
                for neighbour in loop(1, window):
                    total.value += (squares + (span.start + neighbour)).load(lanes)
                base = fma(total.value, arguments.scale, arguments.bias)
                divisor = (
                    sqrt(base) * sqrt(sqrt(base)) if has_usual_power else exp(log(base) * arguments.power)
                )
                span.store(arguments.y + pixel * channels, span.load(x) / divisor)

    return emitted_step(LocalResponseArguments, dtype, normalize_pixels)
