"""Read packed weights of any `Storage` as vectors of floats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelbay.native import CACHE_LINE
from kernelbay_numba.dtypes import HALVES
from kernelbay_numba.simd import Ref, Value, Variable, constant, filled, fma, loop, pointer_at, prefetch
from kernelbay_numba.simd.halves import widened
from kernelbay_numba.simd.memory import keep_order
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.storage import Storage

# Memory delivers about so many bytes in the time that it takes to answer.
_BYTES_IN_FLIGHT = 8192


def bytes_of(storage: Storage, weights: Value) -> Value:
    """The room that so many weights take."""
    return (weights * storage.bytes_per_128) >> 7


def address_in(storage: Storage, panels: Ref, offset: Value) -> Value:
    """The address of the weight `offset` further on. Among levels it must be the first of a block."""
    return panels.address + bytes_of(storage, offset)


def _floats_at(place: Ref, dtype: str, lanes: int) -> Value:
    stored = pointer_at(place, dtype).load(lanes)
    return widened(stored, dtype) if dtype in HALVES else stored


class LevelBlock(NamedTuple):
    """One block of a panel of levels, which begins at the byte `start`. Its methods read one vector each."""

    storage: Storage
    start: Ref
    width: int
    lanes: int

    @classmethod
    def of(cls, storage: Storage, panel: Value, number: Value, *, width: int, lanes: int) -> "LevelBlock":
        start = pointer_at(panel, "uint8") + number * (storage.block_bytes * width)
        return cls(storage, start, width, lanes)

    def scales(self, column: int) -> Value:
        return _floats_at(self.start + column * self.storage.scale_bytes, self.storage.dtype, self.lanes)

    def zero_points(self, column: int) -> Value:
        storage = self.storage
        if not storage.zero_points:
            return filled(storage.middle_level, "float32", self.lanes)
        row = pointer_at(self.start + self.width * storage.scale_bytes, storage.zero_points)
        return _floats_at(row + column, storage.zero_points, self.lanes)

    def words(self, word_row: Value, column: int) -> Value:
        rows = pointer_at(self.start + self.width * self.storage.header_bytes, "int32")
        return (rows + (word_row * self.width + column)).load(self.lanes)


def _rows_of_floats(
    storage: Storage, panels: Sequence[Value], depth: Value, *, width: int, lanes: int, prefetches: bool
) -> Iterator[tuple[Value, Iterator[Value]]]:
    """A loop that gives each k, with that row's vectors from all the panels.

    Vectors are given lazily, so that few are in registers at once.
    """

    def vectors(k: Value) -> Iterator[Value]:
        for panel in panels:
            for column in range(0, width, lanes):
                place = pointer_at(panel, storage.dtype) + (k * width + column)
                begins_a_line = column * place.itemsize % CACHE_LINE == 0
                if prefetches and begins_a_line:
                    prefetch(place.address + _BYTES_IN_FLIGHT // len(panels), level=1)
                yield _floats_at(place, storage.dtype, lanes)

    for k in loop(0, depth):
        yield k, vectors(k)


def _rows_of_levels(
    storage: Storage, panel: Value, depth: Value, *, width: int, lanes: int
) -> Iterator[tuple[Value, Iterator[Value]]]:
    """As `_rows_of_floats`, for one panel. Blocks are read whole."""
    bits = storage.bits
    levels_per_word = 32 // bits
    columns = range(0, width, lanes)
    for first in loop(0, depth, storage.block):
        block = LevelBlock.of(storage, panel, first // storage.block, width=width, lanes=lanes)
        scales = [block.scales(column) for column in columns]
        zeros = [block.zero_points(column) for column in columns]
        for word_row in loop(0, storage.block // levels_per_word):
            words = [block.words(word_row, column) for column in columns]
            for position in range(levels_per_word):
                levels = ((word >> (position * bits)) & (2**bits - 1) for word in words)
                weights = (
                    (level.to("float32") - zero) * scale for level, zero, scale in zip(levels, zeros, scales)
                )
                yield first + word_row * levels_per_word + position, weights
                keep_order()


def unpack(storage: Storage, panel: Value, depth: Value, unpacked: Ref, width: int, lanes: int) -> None:
    """Write narrow weights as the micro-kernel reads them."""
    if storage.block:
        rows = _rows_of_levels(storage, panel, depth, width=width, lanes=lanes)
    else:
        rows = _rows_of_floats(storage, [panel], depth, width=width, lanes=lanes, prefetches=False)
    for k, vectors in rows:
        for number, vector in enumerate(vectors):
            (unpacked + (k * width + number * lanes)).store(vector)


def row_times_panels(
    storage: Storage,
    x: Ref,
    panels: Sequence[Value],
    depth: Value,
    results: Ref,
    *,
    width: int,
    lanes: int,
    prefetches: bool,
) -> None:
    """results[panel, NR] = x · panel, for floats. Several panels give sums enough for the FMA units."""
    zero = constant(0, Vector(x.kind.element, lanes))
    sums = [Variable(zero) for _ in range(len(panels) * width // lanes)]
    for k, vectors in _rows_of_floats(
        storage, panels, depth, width=width, lanes=lanes, prefetches=prefetches
    ):
        factor = x[k].splat(lanes)
        for total, vector in zip(sums, vectors):
            total.value = fma(factor, vector, total.value)
    for number, total in enumerate(sums):
        (results + number * lanes).store(total.value)
