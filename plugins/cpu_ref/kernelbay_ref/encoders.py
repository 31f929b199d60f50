"""Turning categories into numbers, and back."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, OutOfRangeError, PerfRecord
from kernelbay.ops import Lookup, texts_of
from kernelbay_ref.common import reference
from kernelbay_ref.tables import TableReference, elements_of, looked_up


class Positions:
    """Finds the last position of each element among some keys, or the count of keys if it is not there."""

    def __init__(self, keys: Array) -> None:
        self.absent = len(keys)
        self._by_key = {key: position for position, key in enumerate(_comparable(keys))}

    def of(self, x: Array) -> Array:
        """In the order of `x.ravel()`."""
        if not x.dtype.hasobject:
            return self._of_elements(_comparable(x), x.size)
        # Nearly every element of a text is a key as it stands, so only the others are converted.
        elements = x.ravel()
        positions = self._of_elements(elements, x.size)
        (unknown,) = (positions == self.absent).nonzero()
        if len(unknown):
            positions[unknown] = self._of_elements(texts_of(elements[unknown]), len(unknown))
        return positions

    def _of_elements(self, elements: Iterable[Any], count: int) -> Array:
        return looked_up(self._by_key, elements, count, self.absent)

    def of_one(self, x: Array) -> int | None:
        """The position of an array's only element if it is plainly a key, and otherwise None.

        For the one row of a request, NumPy's calls in `of` would take most of the time.
        """
        return self._by_key.get(x.item()) if x.size == 1 and x.dtype.kind != "f" else None


def _comparable(x: Array) -> Iterable[Any]:
    """The elements, with None for a NaN, since that is not equal to itself."""
    elements = elements_of(x)
    if x.dtype.kind != "f":
        return elements
    return [element if element == element else None for element in elements]


class _Table(NamedTuple):
    positions: Positions
    values: Array


class Encode(TableReference):
    """Looks each element up in a dict."""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _Table:
        lookup = Lookup.of(self.op, call.attributes, call.input(0).dtype)
        return _Table(Positions(lookup.keys), lookup.values)

    def run(self, launch: _Table, inputs: Sequence[Any], outputs: Sequence[Array], context: Context) -> None:
        (x,), (y,) = inputs, outputs
        position = launch.positions.of_one(x)
        if position is None:
            launch.values.take(launch.positions.of(x), out=y.reshape(-1))
        else:
            y.fill(launch.values[position])


class _Categories(NamedTuple):
    positions: Positions
    allows_unknown: bool


class OneHot(TableReference):
    """Looks each element up in a dict, and sets that place in a row of zeros."""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _Categories:
        if texts := call.attributes["cats_strings"]:
            categories = np.array(texts, object)
        else:
            categories = np.array(call.attributes["cats_int64s"], np.int64)
        return _Categories(Positions(categories), bool(call.attributes["zeros"]))

    def run(
        self, launch: _Categories, inputs: Sequence[Any], outputs: Sequence[Array], context: Context
    ) -> None:
        (x,), (y,), count = inputs, outputs, launch.positions.absent
        x = np.trunc(x) if x.dtype.kind == "f" else x
        y.fill(0)
        position = launch.positions.of_one(x)
        if position is not None:
            y.flat[position] = 1
            return
        positions = launch.positions.of(x)
        (known,) = (positions < count).nonzero()
        if len(known) < x.size and not launch.allows_unknown:
            unknown = x.item(positions.argmax())
            raise OutOfRangeError(f"{unknown!r} is none of the {count} categories, and `zeros` is 0")
        y.reshape(-1)[known * count + positions[known]] = 1


label_encoder = Encode("LabelEncoder")
category_mapper = Encode("CategoryMapper")
one_hot_encoder = OneHot("OneHotEncoder")

_WORD = 2**32 - 1


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _WORD


def _scrambled(word: int) -> int:
    return _rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD


def _murmur(message: bytes, seed: int) -> int:
    """Austin Appleby's MurmurHash3, in its 32-bit form."""
    words = len(message) // 4
    state = seed & _WORD
    for word in struct.unpack_from(f"<{words}I", message):
        state = (_rotated(state ^ _scrambled(word), 13) * 5 + 0xE6546B64) & _WORD
    state ^= _scrambled(int.from_bytes(message[4 * words :], "little")) ^ len(message) & _WORD
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


@reference("MurmurHash3", domain="com.microsoft", widen=False)
def murmur_hash(x: Array, *, seed: int, positive: int) -> Array:
    if x.dtype.hasobject:
        messages = [text.encode(errors="surrogateescape") for text in texts_of(x)]
    else:
        messages = [number.tobytes() for number in x.ravel()]
    hashes = {message: _murmur(message, seed) for message in set(messages)}
    words = np.array([hashes[message] for message in messages], np.uint32).reshape(x.shape)
    return words if positive else words.view(np.int32)
