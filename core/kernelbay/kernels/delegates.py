"""Delegates: shared routines that one plugin provides and any kernel may bind."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from kernelbay.errors import NoKernelError
from kernelbay.tensors import Tensor

GENERAL = "general"


class Delegate(NamedTuple):
    """A routine that one backend offers to the kernels of all, such as a matrix product."""

    name: str
    """The kind of routine, which fixes what `factory` returns: "gemm" gives a `GemmRoutine`."""
    factory: Callable[..., Any]
    """Called with the kernel's context and the dtype's name."""
    implementation: str
    """This routine's own name, which perf records store."""
    dtype: str | None = None
    """The name of the dtype that it serves, or None for a routine that does not depend on one."""
    device: str = "cpu"
    """The name of the device that it runs on."""
    tag: str = GENERAL
    """The special case that it is for, such as "vector" for a gemm with one row or column."""
    priority: int = 50
    """Where there is no perf record, the delegate with the highest priority is used."""


class BoundLaunch(NamedTuple):
    """What a kernel's `reshape` returned, with tensors that stay where they are from run to run.

    The factory of a "sequence" delegate takes the context and consecutive launches of its own backend. It
    returns a function that runs them all, and gives None, or the first one's number that failed and why.
    """

    launch: Any
    """What `reshape` returned."""
    inputs: Sequence[Tensor | None]
    """One for each position of the operator, with None for an absent one."""
    outputs: Sequence[Tensor]
    """The tensors to write."""


class Delegates:
    """The delegates of one device."""

    def __init__(self, delegates: Iterable[Delegate]) -> None:
        self._delegates = sorted(delegates, key=lambda found: (-found.priority, found.implementation))
        self._matches: dict[tuple[str, str | None, str], list[Delegate]] = {}

    def matching(self, name: str, dtype: str | None = None, tag: str = GENERAL) -> list[Delegate]:
        """The delegates of a kind: those with the tag and then the general ones, each by priority."""
        key = (name, dtype, tag)
        if key not in self._matches:
            usable = [
                found for found in self._delegates if found.name == name and found.dtype in (dtype, None)
            ]
            tags = dict.fromkeys([tag, GENERAL])
            self._matches[key] = [found for wanted in tags for found in usable if found.tag == wanted]
        return self._matches[key]

    def best(self, name: str, dtype: str | None = None, tag: str = GENERAL) -> Delegate:
        """The first of `matching`. Raises `NoKernelError` if there is none."""
        found = self.matching(name, dtype, tag)
        if not found:
            raise NoKernelError(f"no backend provides a {name!r} delegate for {dtype}")
        return found[0]
