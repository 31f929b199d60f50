"""Read packed weights of any `Storage` as vectors of floats."""

from collections.abc import Iterator, Sequence
from typing import Any

from kernelbay.native import CACHE_LINE
from kernelbay_numba.expression import HALVES
from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.halves import widened
from kernelbay_numba.simd.memory import Ref, keep_order, pointer_at, prefetch
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.simd.values import Value, constant, fma
from kernelbay_numba.storage import Storage

_AHEAD = 1024  # bytes: about what memory delivers in the time that it takes to answer


def address_in(storage: Storage, weights: Ref, offset: Any) -> Any:
    """The address of the weight `offset` further on, which in blocks must be the first of one."""
    return weights.address + (offset * storage.bytes_per_128 >> 7)


def weight_rows(
    storage: Storage, panels: Sequence[Value], depth: Value, width: int, lanes: int, streams: bool = False
) -> Iterator[tuple[Value, Iterator[Value]]]:
    """Each k, with that row's vectors from all the panels. Blocks are read whole."""
    starts = [
        pointer_at(panel, storage.dtype) + column for panel in panels for column in range(0, width, lanes)
    ]

    def row(number: Value) -> Iterator[Value]:
        for position, start in enumerate(starts):
            place = start + number * width
            if streams and position * lanes % width * place.itemsize % CACHE_LINE == 0:
                prefetch(place.address + _AHEAD, level=1)
            yield place.load(lanes)

    if not storage.block:
        for k in loop(0, depth):
            yield (
                k,
                (widened(vector, storage.dtype) if storage.dtype in HALVES else vector for vector in row(k)),
            )
        return
    per_word = 32 // storage.bits
    for first in loop(0, depth, storage.block):
        top = first // storage.block * (2 + storage.block // per_word)
        scales, zeros = ([vector.bits_as("float32") for vector in row(top + n)] for n in range(2))
        for word in loop(0, storage.block // per_word):
            words = list(row(top + 2 + word))
            for part in range(per_word):
                levels = (
                    (vector >> part * storage.bits & 2**storage.bits - 1).to("float32") for vector in words
                )
                yield first + word * per_word + part, map(lambda q, z, s: (q - z) * s, levels, zeros, scales)
                keep_order()


def unpack(storage: Storage, panel: Value, depth: Value, room: Ref, width: int, lanes: int) -> None:
    """Narrow weights as the micro-kernel reads them."""
    for k, vectors in weight_rows(storage, [panel], depth, width, lanes):
        for number, vector in enumerate(vectors):
            (room + (k * width + number * lanes)).store(vector)


def row_times_panels(
    storage: Storage,
    x: Ref,
    panels: Sequence[Value],
    depth: Value,
    room: Ref,
    width: int,
    lanes: int,
    streams: bool,
) -> None:
    """room[panel, NR] = x · panel. Several panels give the sums that keep the FMA units busy."""
    zero = constant(0, Vector(x.kind.element, lanes))
    sums = [Variable(zero) for _ in range(len(panels) * width // lanes)]
    for k, vectors in weight_rows(storage, panels, depth, width, lanes, streams):
        factor = x[k].splat(lanes)
        for total, vector in zip(sums, vectors):
            total.value = fma(factor, vector, total.value)
    for number, total in enumerate(sums):
        (room + number * lanes).store(total.value)
