"""A pool of GPU memory. The driver's own allocation and release both wait for the whole GPU."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from kernelbay import OutOfMemoryError
from kernelbay.ops import round_up
from kernelbay_cuda.machines import Machine

_SMALLEST_BYTES = 512
_MOST_SPARE_BYTES = 2**30


@dataclass
class Region:
    """A piece of memory that the pool got from the driver."""

    address: int
    size: int
    lent: bool = False
    """Whether another library has seen it, and so may have work on it queued on a stream of its own."""


class Allocation:
    """An allocation holds a region, and gives it back to the pool when nothing refers to it any more."""

    __slots__ = ("_spares", "region")

    def __init__(self, region: Region, spares: deque[Region]) -> None:
        self.region = region
        self._spares = spares

    def __del__(self) -> None:
        self._spares.append(self.region)


class Pool:
    """The pool hands out memory, and keeps what comes back for the next tensor of about the same size."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._spares_by_size: dict[int, deque[Region]] = {}
        """A deque needs no lock, which the garbage collector could not take, since it may run at any time."""

    def take(self, size: int) -> Allocation:
        """Return an allocation of a size that `size_class` gave."""
        spares = self._spares_by_size.setdefault(size, deque())
        try:
            region = spares.pop()
        except IndexError:
            with self._machine.in_use():
                region = Region(address=self._allocate(size), size=size)
        allocation = Allocation(region, spares)
        if region.lent:
            with self._machine.in_use():
                self._machine.finish_every_stream()
            region.lent = False
        return allocation

    def _allocate(self, size: int) -> int:
        spare_bytes = sum(each * len(spares) for each, spares in self._spares_by_size.copy().items())
        if spare_bytes > _MOST_SPARE_BYTES:
            self._release_spares()
        address = self._machine.allocate(size)
        if not address:
            self._release_spares()
            address = self._machine.allocate(size)
        if not address:
            raise OutOfMemoryError(f"the GPU has no room for {size:,} more bytes")
        return address

    def _release_spares(self) -> None:
        released = []
        for spares in self._spares_by_size.copy().values():
            with suppress(IndexError):  # Another thread may take the last one at any moment.
                while True:
                    released.append(spares.pop())
        self._machine.finish_every_stream()
        for region in released:
            self._machine.free(region.address)


def size_class(size: int) -> int:
    """Round up to one of eight sizes to each doubling, which fits many tensors and wastes at most 1/8."""
    next_power_of_two = 2 ** size.bit_length()
    spacing = max(_SMALLEST_BYTES, next_power_of_two // 16)
    return round_up(max(size, 1), spacing)
