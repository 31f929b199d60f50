"""Pooled GPU memory. The driver's own allocation and release both wait for the whole GPU."""

from collections import defaultdict, deque

from kernelbay import KernelbayError
from kernelbay_cuda.machines import Machine

_SMALLEST = 512
_MOST_SPARE = 2**30


class OutOfMemoryError(KernelbayError, MemoryError):
    """The GPU has no room for a tensor."""


class Block:
    """Memory that goes back to its pool when nothing refers to it."""

    def __init__(self, pool: "Pool", address: int, size: int) -> None:
        self._returned, self.address, self._size = pool.returned, address, size
        self.lent = False
        """Another library has seen it, and may still have work on it queued on a stream of its own."""

    def __del__(self) -> None:
        self._returned.append((self._size, self.address, self.lent))


class Pool:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.returned: deque[tuple[int, int, bool]] = deque()
        """Filled without a lock or a driver call, since the garbage collector may run at any moment."""
        self._spare: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)

    def take(self, wanted: int) -> Block:
        size = _rounded(wanted)
        with self._machine.in_use():
            while self.returned:
                freed, address, lent = self.returned.popleft()
                self._spare[freed].append((address, lent))
            if not self._spare[size]:
                return Block(self, self._allocate(size), size)
            address, lent = self._spare[size].pop()
            if lent:
                self._machine.finish_every_stream()
            return Block(self, address, size)

    def _allocate(self, size: int) -> int:
        if sum(each * len(blocks) for each, blocks in self._spare.items()) > _MOST_SPARE:
            self._release_spare()
        if not (address := self._machine.allocate(size)):
            self._release_spare()
            address = self._machine.allocate(size)
        if not address:
            raise OutOfMemoryError(f"the GPU has no room for {size:,} more bytes")
        return address

    def _release_spare(self) -> None:
        self._machine.finish_every_stream()
        for blocks in self._spare.values():
            while blocks:
                self._machine.free(blocks.pop()[0])


def _rounded(size: int) -> int:
    """Eight sizes to each doubling, so that blocks fit many tensors and waste at most an eighth."""
    step = max(_SMALLEST, 1 << size.bit_length() >> 4)
    return max(-(-size // step), 1) * step
