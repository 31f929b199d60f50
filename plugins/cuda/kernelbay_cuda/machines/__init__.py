"""A machine carries steps out: it is a real GPU, or numba's simulator."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeAlias

from kernelbay_cuda.launch import LibraryCall, Queue, Step

Work: TypeAlias = Callable[[], object]
"""A function that queues something on the machine."""


class Machine(Protocol):
    """What the device needs of a GPU. Work is queued on one stream, and runs in order."""

    name: str

    def ready(self, step: Step | LibraryCall, cache_dir: Path | None) -> Queue:
        """Compile the step if need be, and return the function that queues it.

        Other threads may use the machine meanwhile. The function itself must be called within `in_use`.
        """

    def time(self, work: Work) -> float:
        """Return the seconds that the machine spends on `work`."""

    def in_use(self) -> AbstractContextManager[object]:
        """Give this thread the machine. The methods below must be called within this."""

    def allocate(self, size: int) -> int:
        """Return the address of `size` new bytes, or 0 if there is no room."""

    def allocate_on_host(self, size: int) -> int:
        """Return the address of host memory that routines can write. It is never released."""

    def free(self, address: int) -> None:
        """Release what `allocate` returned."""

    def gpu_of(self, address: int) -> int:
        """Return the number of the GPU that holds this address."""

    def copy(self, *, target: int, source: int, size: int) -> None:
        """Queue a copy of `size` bytes. Either address may be the host's."""

    def capture(self, work: Work) -> Work | None:
        """Return a quicker way to queue the same work again, or None if this attempt failed."""

    def finish(self, stream: int | None = None) -> None:
        """Wait for our own stream, or for the stream of another library."""

    def finish_every_stream(self) -> None:
        """Wait for all the work on the GPU, whoever queued it."""
