"""The memory of a run: tensors whose lifetimes do not overlap share a slot, and the slots fill one arena."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelbay.devices.device import CACHE_LINE
from kernelbay.devices.pages import weight_memory
from kernelbay.tensors import Array
from kernelbay.tracing.sizes import Sizes, hint

# Equal tensors side by side would otherwise map to the same cache sets.
_STAGGER = 5 * CACHE_LINE


@dataclass(eq=False)
class Slot:
    number: int
    tenants: dict[Any, None] = field(default_factory=dict)
    """Their sizes in bytes."""
    room: int = 0
    """The largest of them in the call that was traced."""


class Slots:
    def __init__(self) -> None:
        self.all: list[Slot] = []
        self._free: list[Slot] = []

    def take(self, nbytes: Any) -> Slot:
        """The tightest free slot, or else the largest, enlarged. Among equals, the one freed last."""
        wanted = hint(nbytes)
        if self._free:
            slot = min(reversed(self._free), key=lambda free: (free.room < wanted, abs(free.room - wanted)))
            self._free.remove(slot)
        else:
            slot = Slot(len(self.all))
            self.all.append(slot)
        slot.tenants[nbytes], slot.room = None, max(slot.room, wanted)
        return slot

    def give_back(self, slots: Iterable[Slot]) -> None:
        self._free += slots

    def offsets(self, sizes: Sizes, start: int) -> list[int]:
        """Where each slot begins, and then where the last one ends."""
        offsets = [start + -start % CACHE_LINE]
        for slot in self.all:
            end = offsets[-1] + max(sizes.of(slot.tenants)) + _STAGGER
            offsets.append(end + -end % CACHE_LINE)
        return offsets


class Arenas:
    """Each run leases one, so there are as many as there have been runs at once."""

    def __init__(self) -> None:
        self._free: list[Array] = []
        self.give_back = self._free.append

    def lease(self, size: int) -> Array:
        try:
            arena = self._free.pop()
            if arena.size >= size:
                return arena
        except IndexError:
            pass
        # Pages that are never touched cost nothing, and a size that creeps up need not start afresh.
        return weight_memory((size + size // 4,), np.dtype(np.uint8))
