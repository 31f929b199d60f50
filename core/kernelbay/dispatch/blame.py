"""Turning what a kernel raises into an error that names the operator, and the kernel if it is at fault."""

from kernelbay.errors import KernelbayError, KernelError
from kernelbay.plugins.registry import Entry


class blamed_on:
    """A context manager around a call into a kernel. It is a class because a generator would be slower.

    A `MemoryError` passes through, since it says nothing against the kernel.
    """

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, MemoryError):
            raise blame(self._entry, error) from error


def blame(entry: Entry, error: Exception) -> KernelbayError:
    """The error to raise for one that came out of a kernel. An error about the inputs keeps its type."""
    op = entry.kernel.op
    if isinstance(error, KernelError):
        return KernelError(f"{op}: kernel {entry.id}: {error}")
    if isinstance(error, KernelbayError):
        return type(error)(f"{op}: {str(error).removeprefix(f'{op}: ')}")
    return KernelError(f"{op}: kernel {entry.id} raised {type(error).__name__}: {error}")
