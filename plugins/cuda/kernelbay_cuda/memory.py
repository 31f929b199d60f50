"""A pool of GPU memory. The driver's own allocation and release both wait for the whole GPU."""

from collections import defaultdict, deque
from dataclasses import dataclass

from kernelbay import KernelbayError
from kernelbay_cuda.machines import Machine
from kernelbay_cuda.rounding import round_up

_SMALLEST_BYTES = 512
_MOST_SPARE_BYTES = 2**30


class OutOfMemoryError(KernelbayError, MemoryError):
    """The GPU has no room for a tensor."""


@dataclass
class Region:
    """A piece of memory that the pool got from the driver."""

    address: int
    size: int
    lent: bool = False
    """Whether another library has seen it, and so may have work on it queued on a stream of its own."""


class Allocation:
    """An allocation holds a region, and gives it back to the pool when nothing refers to it any more."""

    def __init__(self, pool: "Pool", region: Region) -> None:
        self._returned = pool.returned
        self.region = region

    def __del__(self) -> None:
        self._returned.append(self.region)


class Pool:
    """The pool hands out memory, and keeps what comes back for the next tensor of about the same size."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.returned: deque[Region] = deque()
        """This is filled without a lock or a driver call, since the garbage collector may run at any time."""
        self._spare_by_size: defaultdict[int, list[Region]] = defaultdict(list)

    def take(self, wanted: int) -> Allocation:
        """Return an allocation of at least `wanted` bytes."""
        size = _size_class(wanted)
        with self._machine.in_use():
            while self.returned:
                spare = self.returned.popleft()
                self._spare_by_size[spare.size].append(spare)
            if not self._spare_by_size[size]:
                return Allocation(self, Region(address=self._allocate(size), size=size))
            spare = self._spare_by_size[size].pop()
            if spare.lent:
                self._machine.finish_every_stream()
                spare.lent = False
            return Allocation(self, spare)

    def _allocate(self, size: int) -> int:
        spare_bytes = sum(each * len(spares) for each, spares in self._spare_by_size.items())
        if spare_bytes > _MOST_SPARE_BYTES:
            self._release_spare()
        address = self._machine.allocate(size)
        if not address:
            self._release_spare()
            address = self._machine.allocate(size)
        if not address:
            raise OutOfMemoryError(f"the GPU has no room for {size:,} more bytes")
        return address

    def _release_spare(self) -> None:
        self._machine.finish_every_stream()
        for spares in self._spare_by_size.values():
            while spares:
                self._machine.free(spares.pop().address)


def _size_class(size: int) -> int:
    """Round up to one of eight sizes to each doubling, which fits many tensors and wastes at most 1/8."""
    next_power_of_two = 2 ** size.bit_length()
    spacing = max(_SMALLEST_BYTES, next_power_of_two // 16)
    return round_up(max(size, 1), spacing)
