"""An operator that holds its constant inputs, packed once."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from kernelbay.bounded import remember
from kernelbay.dispatch.dispatcher import Packs
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.request import Request
from kernelbay.dispatch.table import CallTable
from kernelbay.errors import ArgumentError
from kernelbay.ops.op import frozen
from kernelbay.tensors import Tensor

_PACKINGS = 16
"""The most sets of static inputs for which packed constants are kept."""


class Prepared:
    """What `Runtime.prepare` returns: a function of the inputs that are not constant, in their order.

    Their shapes may change between calls.
    """

    def __init__(
        self,
        first: Request,
        count: int,
        request: Callable[..., Request],
        bind: Callable[[Request, Packs], Executable],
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
        self._packs: dict[Hashable, Packs] = {}
        # Binding the first call now packs the constants, so that the first real call does not wait for it.
        named = first.operation.named_inputs
        sample = [None if position in named else first.tensors[position] for position in self._varying]
        self._executable(self._request(self._arranged(sample)))

    @staticmethod
    def _own_copy(request: Request, position: int) -> Tensor:
        tensor: Tensor = request.tensors[position]
        if position in request.static:
            return tensor.copy()
        own = request.device.empty(tensor.shape, tensor.dtype)
        request.device.copy(tensor, own)
        return own

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """Apply the operator. One output is an array; several are a tuple."""
        if out is None and (shortcut := self._table.shortcut((), inputs)):
            return shortcut(inputs)
        request = self._request(self._arranged(inputs))
        executable = self._executable(request)
        self._table.add_shortcut(
            (),
            inputs,
            positions=self._varying[: len(inputs)],
            request=request,
            signature=request.signature,
            executable=executable,
        )
        return request.run(executable, out)

    def _arranged(self, inputs: Sequence[Any]) -> list[Any]:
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

    def _packs_for(self, request: Request) -> Packs:
        """A static input has a value that a kernel may pack, even when it changes between calls."""
        key = tuple((position, frozen(request.tensors[position])) for position in request.static)
        packs = self._packs.get(key)
        return remember(self._packs, key, {}, _PACKINGS) if packs is None else packs
