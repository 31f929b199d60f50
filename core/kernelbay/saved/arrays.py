"""Putting arrays' bytes into a saved model's file, each only once."""

import ctypes
import hashlib
from bisect import bisect_right, insort
from typing import NamedTuple

from numpy.lib.array_utils import byte_bounds

from kernelbay.graph.weights import release
from kernelbay.saved.container import ALIGNMENT, WEIGHTS, FileWriter
from kernelbay.saved.values import TABLES, Place
from kernelbay.tensors import Array

SMALLEST_WEIGHT = 1024
"""An array of fewer bytes may hold shapes or axes, so it goes among the tables, which loading checks."""


def memory_of(array: Array) -> memoryview:
    """The bytes from the array's lowest address to its highest, which are valid while the array lives."""
    low, high = byte_bounds(array)
    return memoryview((ctypes.c_char * (high - low)).from_address(low)).cast("B")


class _Region(NamedTuple):
    start: int
    end: int
    place: Place
    owner: Array
    """It is kept, so that its addresses cannot come to mean another array."""


class Regions:
    """The stretches of this process's memory whose contents are in the file."""

    def __init__(self) -> None:
        self._regions: list[_Region] = []

    def add(self, array: Array, place: Place) -> None:
        """Note that the array's memory, from its lowest address on, is at `place`."""
        insort(self._regions, _Region(*byte_bounds(array), place, array), key=lambda region: region.start)

    def find(self, array: Array) -> Place | None:
        """The place of the array's first element, if all of the array lies in one region."""
        low, high = byte_bounds(array)
        following = bisect_right(self._regions, low, key=lambda region: region.start)
        if following == 0 or high > self._regions[following - 1].end:
            return None
        region = self._regions[following - 1]
        return Place(region.place.section, region.place.offset + array.ctypes.data - region.start)

    def copy(self) -> "Regions":
        copied = Regions()
        copied._regions = self._regions.copy()
        return copied


class ArrayWriter:
    """Gives each array a place in the file. A view of one that has a place costs nothing, nor does a copy."""

    def __init__(self, file: FileWriter) -> None:
        self.regions = Regions()
        self.tables = bytearray()
        self._file = file
        self._by_digest: dict[bytes, Place] = {}

    def add_weights(self, array: Array) -> Place:
        return self._add(array, WEIGHTS if array.nbytes >= SMALLEST_WEIGHT else TABLES)

    def add_table(self, array: Array) -> Place:
        """For an array that steers the code, where damage could do worse than give wrong numbers."""
        return self._add(array, TABLES)

    def _add(self, array: Array, section: str) -> Place:
        if array.size == 0:
            return Place(TABLES, 0)
        if found := self.regions.find(array):
            return found
        contents = memory_of(array)
        digest = hashlib.sha256(contents).digest()
        place = self._by_digest.get(digest)
        if place is None:
            place = self._by_digest[digest] = Place(section, self._append(contents, section))
        release(array)
        self.regions.add(array, place)
        return Place(place.section, place.offset + array.ctypes.data - byte_bounds(array)[0])

    def _append(self, contents: memoryview, section: str) -> int:
        if section == WEIGHTS:
            return self._file.add_weights(contents)
        offset = len(self.tables)
        self.tables += contents
        self.tables += bytes(-len(contents) % ALIGNMENT)
        return offset
