"""The bounded table that makes a repeated call skip checking and dispatch."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy import generic, ndarray

from kernelbay.bounded import remember
from kernelbay.devices.literals import is_literal
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.request import Request

_LIMIT = 1024


def quick_key(key: tuple[Any, ...], tensors: Any) -> Hashable | None:
    """`key` with the tensors' exact layouts, or None unless they are a list of aligned NumPy arrays."""
    if type(tensors) is not list and type(tensors) is not tuple:
        return None
    for tensor in tensors:
        if type(tensor) is ndarray and tensor.flags.aligned:
            key += (tensor.shape, tensor.dtype, tensor.strides)
        elif tensor is None:
            key += (None,)
        else:
            return None
    return key


class CallTable:
    def __init__(self) -> None:
        self.quick: dict[Hashable, Callable[[Sequence[Any]], Any]] = {}
        """By `quick_key`: functions of the tensors just as the caller gives them."""
        self._executables: dict[Hashable, Executable] = {}

    def clear(self) -> None:
        # New dicts, so that what another thread chose before this moment lands in the old ones.
        self._executables = {}
        self.quick = {}

    def executable(self, key: Hashable, make: Callable[[], Executable]) -> Executable:
        executables = self._executables
        return executables.get(key) or remember(executables, key, make(), _LIMIT)

    def add_quick(
        self,
        key: Hashable,
        request: Request,
        signature: Hashable,
        executable: Executable,
        given: Sequence[Any],
        positions: Sequence[int],
    ) -> None:
        """Let later calls go straight to `executable`, if the tensors at `positions` went in as given."""
        tensors, quick = request.tensors, self.quick
        if key is None or request.device is not request.home:
            return
        if self._executables.get(signature) is not executable:  # the table has been cleared since
            return
        if any(tensors[p] is not tensor or p in request.static for p, tensor in zip(positions, given)):
            return
        if not all(
            is_literal(v) or isinstance(v, ndarray | generic) for v in request.operation.named_inputs.values()
        ):
            return  # an `Op` keeps no copy of another library's tensor, which may change
        compute = executable.compute
        fixed = [None if position in positions else tensor for position, tensor in enumerate(tensors)]
        tail = fixed[len(positions) :]

        def with_tail(inputs: Sequence[Any]) -> Any:
            return compute([*inputs, *tail])

        def interleaved(inputs: Sequence[Any]) -> Any:
            arranged = fixed.copy()
            for position, tensor in zip(positions, inputs):
                arranged[position] = tensor
            return compute(arranged)

        leading = list(positions) == list(range(len(positions)))
        remember(quick, key, (with_tail if tail else compute) if leading else interleaved, _LIMIT)
