"""What carries steps out. Work is queued on one stream, and runs in order."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from kernelbay.ops import Tensor
from kernelbay_cuda.launch import Step

Work = Callable[[], object]


class Machine(Protocol):
    def in_use(self) -> AbstractContextManager[object]:
        """Gives this thread the machine. Every other method but `time` is called within it."""

    def allocate(self, size: int) -> int:
        """An address, or 0 if there is no room."""

    def free(self, address: int) -> None: ...

    def gpu_of(self, address: int) -> int: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Queue a copy of bytes. Either address may be the host's."""

    def bound(self, step: Step, tensors: Sequence[Tensor]) -> Work:
        """Compile the step if need be. The result queues it on these tensors."""

    def recorded(self, works: Sequence[Work]) -> Work:
        """One call that queues them all."""

    def finish(self, stream: int | None = None) -> None:
        """Wait for our stream, or for another library's."""

    def finish_every_stream(self) -> None: ...

    def time(self, work: Work) -> float: ...
