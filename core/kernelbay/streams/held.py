"""What a stream holds between runs.

A `Held` never changes, and a run writes only past the rows that it counts as filled, or over padding. So a
stream moves on by one assignment, and a run that ends early leaves no trace.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay.devices.device import CACHE_LINE
from kernelbay.devices.pages import weight_memory
from kernelbay.errors import out_of_memory
from kernelbay.streams.initial import FeedAxis
from kernelbay.streams.padding import NO_PADDING, Padding
from kernelbay.streams.state import State
from kernelbay.tensors import Array, DType, Shape, round_up

_LEAST_CAPACITY = 128


class Held(NamedTuple):
    arrays: Mapping[str, Array]
    """By input name. A cache's is its whole buffer. Nothing writes to any other, so forks share those."""
    position: int
    """How many positions have been run."""
    dropped: Mapping[str, int]
    """For each cache, by how many rows it falls short of the position, as that of a sliding window does."""
    earliest: int
    """The least position whose state the caches still hold."""
    sizes: Mapping[FeedAxis, int]
    """The sizes of the feeds, such as the batch's, that the state is bound to."""
    form: object = None
    """One object for all the states that differ only in their positions and their arrays' contents."""
    inputs: dict[object, list[Array | None]] | None = None
    """For each shortcut that has run on these arrays, the list in which its plan takes them."""
    padding: Padding = NO_PADDING

    def rows(self, cache: State) -> int:
        return self.position - self.dropped[cache.name]

    def value(self, state: State) -> Array:
        """The state as the model takes it. It is no copy."""
        array = self.arrays[state.name]
        return rows_of(array, state, 0, self.rows(state)) if state.is_cache else array


NOTHING = Held(arrays={}, position=0, dropped={}, earliest=0, sizes={})


def rows_of(array: Array, cache: State, start: int, end: int) -> Array:
    assert cache.axis is not None
    return array[(slice(None),) * cache.axis + (slice(start, end),)]


def row_count(array: Array, cache: State) -> int:
    assert cache.axis is not None
    count: int = array.shape[cache.axis]
    return count


def with_room(held: Held, caches: Sequence[State], new_rows: int) -> Held:
    """The same state, in buffers that `new_rows` more do not fill up."""
    full = [
        cache for cache in caches if held.rows(cache) + new_rows >= row_count(held.arrays[cache.name], cache)
    ]
    return in_new_buffers(held, full, new_rows) if full else held


def in_new_buffers(held: Held, caches: Sequence[State], new_rows: int) -> Held:
    """The same state, with these caches copied. A capacity is a power of two, so it grows by doubling."""
    wanted = []
    for cache in caches:
        assert cache.axis is not None
        old = held.arrays[cache.name]
        shape = list(old.shape)
        shape[cache.axis] = max(_LEAST_CAPACITY, 1 << (held.rows(cache) + new_rows).bit_length())
        wanted.append((tuple(shape), old.dtype))
    arrays = dict(held.arrays)
    for cache, buffer in zip(caches, _allocate(wanted)):
        rows_of(buffer, cache, 0, held.rows(cache))[...] = held.value(cache)
        arrays[cache.name] = buffer
    return held._replace(arrays=arrays)


def _allocate(wanted: Sequence[tuple[Shape, DType]]) -> list[Array]:
    """The buffers lie in one block, which can then have huge pages."""
    sizes = [round_up(prod(shape) * dtype.itemsize, CACHE_LINE) for shape, dtype in wanted]
    try:
        block = weight_memory((sum(sizes),), np.dtype(np.uint8))
    except MemoryError as error:
        raise out_of_memory(error, "the stream's caches") from error
    buffers: list[Array] = []
    offset = 0
    for (shape, dtype), size in zip(wanted, sizes):
        buffers.append(np.empty(shape, dtype) if dtype.hasobject else np.ndarray(shape, dtype, block, offset))
        offset += size
    return buffers


def advanced(held: Held, states: Sequence[State], results: Mapping[str, Array], tokens: int | None) -> Held:
    """The state after a run that gave these results. `tokens` is how many it was fed, if that is known."""
    arrays = dict(held.arrays)
    rows = {}
    growths = set()
    can_rewind = True
    for state in states:
        if state.output is None:
            continue
        result = results[state.output]
        if not state.is_cache:
            arrays[state.name] = result
            can_rewind = can_rewind and state.is_fixed
            continue
        rows[state.name] = row_count(result, state)
        if state.name not in held.arrays:  # A merged decoder's first run takes no past.
            arrays[state.name] = result
            growths.add(rows[state.name])
            continue
        growths.add(rows[state.name] - held.rows(state))
        if not np.may_share_memory(result, held.arrays[state.name]) and not _append(held, state, result):
            arrays[state.name] = result
            # GroupQueryAttention also writes over the padding of a batch's shorter entries.
            can_rewind = can_rewind and (
                state.is_appended_to or _begins_with(result, held.value(state), state)
            )

    if tokens is None:
        tokens = max([0, *growths]) if growths else 1
    position = held.position + tokens
    return held._replace(
        arrays=arrays,
        position=position,
        dropped={name: position - count for name, count in rows.items()},
        earliest=held.earliest if can_rewind and growths == {tokens} else position,
    )


def extends(later: Held, earlier: Held, caches: Sequence[State]) -> bool:
    """Whether each of the later state's caches begins with the earlier one's."""
    return all(_begins_with(later.value(cache), earlier.value(cache), cache) for cache in caches)


def _append(held: Held, cache: State, result: Array) -> bool:
    """Copy the new rows of a result that was not written in place, if it only extends the cache and fits."""
    buffer = held.arrays[cache.name]
    start, end = held.rows(cache), row_count(result, cache)
    if end > row_count(buffer, cache) or not _begins_with(result, held.value(cache), cache):
        return False
    rows_of(buffer, cache, start, end)[...] = rows_of(result, cache, start, end)
    return True


def _begins_with(result: Array, past: Array, cache: State) -> bool:
    beginning = rows_of(result, cache, 0, row_count(past, cache))
    return np.array_equal(beginning, past) or (
        beginning.shape == past.shape and beginning.tobytes() == past.tobytes()  # NaN differs from itself.
    )
