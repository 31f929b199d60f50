"""The host memory that a run works in: its workspace and its slots, in one block."""

import numpy as np

from kernelbay.devices.pages import weight_memory
from kernelbay.execution.recycling import Recycler
from kernelbay.tensors import Array


class Arena:
    """One run uses it at a time."""

    __slots__ = ("memory", "offsets", "size", "slots")

    def __init__(self, size: int) -> None:
        # Pages that are never touched cost nothing, and a size that creeps up need not start afresh.
        self.size = size + size // 4
        self.memory = weight_memory((self.size,), np.dtype(np.uint8))
        self.offsets: tuple[int, ...] = ()
        self.slots: list[Array] = []
        """A view from each of `offsets` on. They are kept, since the next run often wants the same ones."""


class Arenas:
    """Each run leases an arena, so a model has as many as it has had runs at once."""

    def __init__(self) -> None:
        self._free: list[Arena] = []
        self.give_back = self._free.append
        self.recycler = Recycler()

    def lease(self, size: int, offsets: tuple[int, ...]) -> Arena:
        """An arena of at least `size` bytes, with its slots at these offsets."""
        try:
            arena = self._free.pop()
        except IndexError:
            arena = Arena(size)
        if arena.size < size:
            del arena  # The old memory goes before the new is asked for.
            arena = Arena(size)
        if arena.offsets is not offsets:
            arena.slots = [arena.memory[offset:] for offset in offsets]
            arena.offsets = offsets
        return arena
