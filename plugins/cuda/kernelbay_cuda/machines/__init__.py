"""A machine carries steps out: it is a real GPU, or numba's simulator."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from kernelbay.ops import Tensor
from kernelbay_cuda.launch import LibraryCall, Step

Work: TypeAlias = Callable[[], object]
"""A function that queues something on the machine."""


class Machine(Protocol):
    """What the device needs of a GPU. Work is queued on one stream, and runs in order."""

    def in_use(self) -> AbstractContextManager[object]:
        """Give this thread the machine. Every other method but `time` must be called within this."""

    def allocate(self, size: int) -> int:
        """Return the address of `size` new bytes, or 0 if there is no room."""

    def free(self, address: int) -> None:
        """Release what `allocate` returned."""

    def gpu_of(self, address: int) -> int:
        """Return the number of the GPU that holds this address."""

    def copy(self, *, target: int, source: int, size: int) -> None:
        """Queue a copy of `size` bytes. Either address may be the host's."""

    def bind(self, step: Step | LibraryCall, tensors: Sequence[Tensor]) -> Work:
        """Compile the step if need be, and return a function that queues it on these tensors."""

    def capture(self, works: Sequence[Work]) -> Work:
        """Return one function that queues all of `works`."""

    def finish(self, stream: int | None = None) -> None:
        """Wait for our own stream, or for the stream of another library."""

    def finish_every_stream(self) -> None:
        """Wait for all the work on the GPU, whoever queued it."""

    def time(self, work: Work) -> float:
        """Return the seconds that the machine spends on `work`."""
