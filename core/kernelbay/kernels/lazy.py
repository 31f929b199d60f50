"""Kernels whose modules are imported only when their operator is first asked for."""

from collections.abc import Callable, Collection, Iterable

from kernelbay.forks import delaying_forks
from kernelbay.kernels.kernel import Kernel


class LazyKernels:
    """Stands for many kernels among the results of `kernelbay_kernels`, so that few need be imported.

    Args:
        ops: The operators' names, each after its domain if it has one, as in "com.microsoft.CDist".
        load: A function from one of those names to that operator's kernels.
        device: The name of the device that they all run on.
    """

    def __init__(
        self, ops: Collection[str], load: Callable[[str], Iterable[Kernel]], device: str = "cpu"
    ) -> None:
        self.ops = ops
        self.device = device
        self._load = load
        self._loaded: dict[str, list[Kernel]] = {}

    def of(self, op: str) -> list[Kernel]:
        """The operator's kernels, which are the same objects every time."""
        if op not in self._loaded:
            with delaying_forks():
                self._loaded.setdefault(op, list(self._load(op)))
        return self._loaded[op]
