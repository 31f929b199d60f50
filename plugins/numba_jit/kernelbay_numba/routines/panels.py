"""Read packed weights of any `Storage` as vectors of floats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelbay.native import CACHE_LINE
from kernelbay_numba.dtypes import HALVES
from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.halves import widened
from kernelbay_numba.simd.memory import Ref, keep_order, pointer_at, prefetch
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.simd.values import Value, constant, fma
from kernelbay_numba.storage import Storage

# Memory delivers about so many bytes in the time that it takes to answer.
_PREFETCH_DISTANCE = 1024
# A block of levels starts with a row of scales and a row of zero points.
_HEADER_ROWS = 2


def bytes_of(storage: Storage, weights: Value) -> Value:
    """The room that so many weights take."""
    return (weights * storage.bytes_per_128) >> 7


def address_in(storage: Storage, panels: Ref, offset: Value) -> Value:
    """The address of the weight `offset` further on. Among levels it must be the first of a block."""
    return panels.address + bytes_of(storage, offset)


class _PanelReader(NamedTuple):
    """Reads several panels side by side. Vectors are given lazily, so that few are in registers at once."""

    storage: Storage
    panels: Sequence[Value]
    width: int
    lanes: int
    prefetches: bool

    def rows(self, depth: Value) -> Iterator[tuple[Value, Iterator[Value]]]:
        """A loop that gives each k, with that row's vectors from all the panels. Blocks are read whole."""
        starts = [
            (column, pointer_at(panel, self.storage.dtype) + column)
            for panel in self.panels
            for column in range(0, self.width, self.lanes)
        ]
        if self.storage.block:
            yield from self._rows_of_levels(starts, depth)
            return
        for k in loop(0, depth):
            vectors = self._stored_row(starts, k)
            if self.storage.dtype in HALVES:
                vectors = (widened(vector, self.storage.dtype) for vector in vectors)
            yield k, vectors

    def _stored_row(self, starts: list[tuple[int, Ref]], row: Value) -> Iterator[Value]:
        for column, start in starts:
            place = start + row * self.width
            begins_a_line = column * place.itemsize % CACHE_LINE == 0
            if self.prefetches and begins_a_line:
                prefetch(place.address + _PREFETCH_DISTANCE, level=1)
            yield place.load(self.lanes)

    def _rows_of_levels(
        self, starts: list[tuple[int, Ref]], depth: Value
    ) -> Iterator[tuple[Value, Iterator[Value]]]:
        bits, block = self.storage.bits, self.storage.block
        levels_per_word = 32 // bits
        word_rows = block // levels_per_word
        for first in loop(0, depth, block):
            top = first // block * (_HEADER_ROWS + word_rows)
            scales = [vector.bits_as("float32") for vector in self._stored_row(starts, top)]
            zeros = [vector.bits_as("float32") for vector in self._stored_row(starts, top + 1)]
            for word_row in loop(0, word_rows):
                words = list(self._stored_row(starts, top + _HEADER_ROWS + word_row))
                for position in range(levels_per_word):
                    levels = ((word >> (position * bits)) & (2**bits - 1) for word in words)
                    weights = (
                        (level.to("float32") - zero) * scale
                        for level, zero, scale in zip(levels, zeros, scales)
                    )
                    yield first + word_row * levels_per_word + position, weights
                    keep_order()


def unpack(storage: Storage, panel: Value, depth: Value, unpacked: Ref, width: int, lanes: int) -> None:
    """Write narrow weights as the micro-kernel reads them."""
    for k, vectors in _PanelReader(storage, [panel], width, lanes, prefetches=False).rows(depth):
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
    """results[panel, NR] = x · panel. Several panels give the sums that keep the FMA units busy."""
    zero = constant(0, Vector(x.kind.element, lanes))
    sums = [Variable(zero) for _ in range(len(panels) * width // lanes)]
    for k, vectors in _PanelReader(storage, panels, width, lanes, prefetches).rows(depth):
        factor = x[k].splat(lanes)
        for total, vector in zip(sums, vectors):
            total.value = fma(factor, vector, total.value)
    for number, total in enumerate(sums):
        (results + number * lanes).store(total.value)
