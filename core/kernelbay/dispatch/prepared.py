"""An operator that holds its constant inputs, packed once."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from kernelbay.bounded import remember
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.request import Request
from kernelbay.dispatch.table import CallTable, quick_key
from kernelbay.errors import ArgumentError
from kernelbay.ops.op import frozen

_PACKINGS = 16


class Prepared:
    """Call it with the inputs that are not constant, in order. Their shapes may change between calls."""

    def __init__(
        self,
        first: Request,
        count: int,
        request: Callable[..., Request],
        bind: Callable[[Request, dict[Hashable, Any]], Executable],
        table: CallTable,
    ) -> None:
        self._name = first.operation.name
        self._request = partial(request, constants=first.constants)  # the caller may change its own list
        self._bind = bind
        self._varying = [position for position in range(count) if position not in first.constants]
        self._inputs: list[Any] = [None] * count
        for position in first.constants:
            self._inputs[position] = self._own_copy(first, position)
        self._table = table
        self._packs: dict[Hashable, dict[Hashable, Any]] = {}
        sample = [None if p in first.operation.named_inputs else first.tensors[p] for p in self._varying]
        self._executable(self._request(self._arranged(sample)))

    @staticmethod
    def _own_copy(request: Request, position: int) -> Any:
        tensor: Any = request.tensors[position]
        if position in request.static:
            return tensor.copy()
        own = request.device.empty(tensor.shape, tensor.dtype)
        request.device.copy(tensor, own)
        return own

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        key = quick_key((), inputs)
        if out is None and (quick := self._table.quick.get(key)):
            return quick(inputs)
        request = self._request(self._arranged(inputs))
        executable = self._executable(request)
        self._table.add_quick(
            key, request, request.signature, executable, inputs, self._varying[: len(inputs)]
        )
        return request.run(executable, out)

    def _arranged(self, inputs: Any) -> list[Any]:
        if len(inputs) > len(self._varying):
            raise ArgumentError(
                f"{self._name}: prepared to take {len(self._varying)} inputs, got {len(inputs)}"
            )
        arranged = self._inputs.copy()
        for position, tensor in zip(self._varying, inputs):
            arranged[position] = tensor
        return arranged

    def _executable(self, request: Request) -> Executable:
        return self._table.executable(
            request.signature, lambda: self._bind(request, self._packs_for(request))
        )

    def _packs_for(self, request: Request) -> dict[Hashable, Any]:
        """A static input has a value that a kernel may pack, even when it changes between calls."""
        key = tuple((position, frozen(request.tensors[position])) for position in request.static)
        packs = self._packs.get(key)
        return remember(self._packs, key, {}, _PACKINGS) if packs is None else packs
