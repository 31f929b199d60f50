"""Running a saved tape. It needs no graph, no kernels and no planner, which is what makes a start quick."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelbay.devices.device import CACHE_LINE
from kernelbay.errors import out_of_memory
from kernelbay.execution.arenas import Arenas
from kernelbay.kernels.code_store import CodeStore
from kernelbay.kernels.kernel import Context
from kernelbay.kernels.tape import Tape
from kernelbay.saved.container import WEIGHTS, SavedFile
from kernelbay.saved.values import TABLES, Decoder
from kernelbay.tensors import Array, dtype_named, round_up

SECTIONS = (WEIGHTS, TABLES)
"""The sections that a tape may point into."""


class _Binding(NamedTuple):
    """What gives a saved tape its addresses, its threads and its memory."""

    file: SavedFile
    store: CodeStore
    context: Context
    arenas: Arenas


class SavedReplay:
    """One saved plan, bound to this process. Threads share it."""

    def __init__(self, plan: Mapping[str, Any], binding: _Binding) -> None:
        self._file = binding.file  # The tape points into it.
        self._arenas = binding.arenas
        self._inputs: list[str] = plan["inputs"]
        self._fresh = [(tuple(shape), dtype_named(dtype)) for dtype, shape in plan["fresh"]]
        self._results: dict[str, int] = plan["results"]
        tape = Tape.from_words(_relocated(plan, binding), binding.context.threads)
        self._replay = binding.store.replay(binding.context, tape)
        slots_at = round_up(tape.memory_size, CACHE_LINE)
        self._slot_offsets = tuple(slots_at + offset for offset in plan["slot_offsets"])
        self._arena_size = slots_at + plan["slots_size"]

    def run(self, feeds: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array] | None:
        """The outputs, or None if a step failed."""
        try:
            arena = self._arenas.lease(self._arena_size, self._slot_offsets)
            buffers = [arena.memory]
            for name in self._inputs:
                feed = feeds[name]
                buffers.append(feed if feed.flags.c_contiguous and feed.flags.aligned else feed.copy())
            for shape, dtype in self._fresh:
                buffers.append(np.empty(shape, dtype))
        except MemoryError as error:
            raise out_of_memory(error, "the model") from error
        try:
            if self._replay(*buffers, *arena.slots):
                return None
        finally:
            self._arenas.give_back(arena)
        return {name: buffers[self._results[name]] for name in outputs}


def _relocated(plan: Mapping[str, Any], binding: _Binding) -> Array:
    decoder = Decoder(binding.file)
    words = decoder.array(plan["words"]).copy()
    positions, bases = decoder.array(plan["relocations"]).T
    addresses = [binding.file.section(name).ctypes.data for name in SECTIONS]
    addresses += map(binding.store.address_of, plan["routines"])
    words[positions] += np.array(addresses, np.int64)[bases]
    return words


class SavedReplays:
    """The saved plans of one level and one number of threads. Each is bound when it is first needed."""

    def __init__(
        self, plans: Sequence[Mapping[str, Any]], file: SavedFile, store: CodeStore, context: Context
    ) -> None:
        self._plans = plans
        self._binding = _Binding(file=file, store=store, context=context, arenas=Arenas())
        self._bound: dict[int, SavedReplay] = {}
        self._numbers: dict[Hashable, list[int]] = {}
        """The positions of the plans, by their feeds' names, shapes and dtypes."""
        for number, plan in enumerate(plans):
            feeds = [
                (name, tuple(shape), dtype_named(dtype)) for name, (dtype, shape) in plan["feeds"].items()
            ]
            self._numbers.setdefault(frozenset(feeds), []).append(number)

    def find(self, feeds: Mapping[str, Any]) -> SavedReplay | None:
        described = []
        for name, feed in feeds.items():
            if type(feed) is not np.ndarray:
                return None
            described.append((name, feed.shape, feed.dtype))
        for number in self._numbers.get(frozenset(described), ()):
            plan = self._plans[number]
            # An input such as Reshape's shape decides the plan by its values.
            if all(feeds[name].ravel().tolist() == wanted for name, wanted in plan["elements"].items()):
                return self._bound.get(number) or self._bound.setdefault(
                    number, SavedReplay(plan, self._binding)
                )
        return None
