"""Running, preparing and explaining single operators, with host inputs computed on one device."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from kernelbay.dispatch.choice import Choice
from kernelbay.dispatch.dispatcher import Dispatcher, Packs
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.fallback import enforce_fallback_policy
from kernelbay.dispatch.prepared import Prepared
from kernelbay.dispatch.request import Request
from kernelbay.dispatch.table import CallTable
from kernelbay.errors import ArgumentError
from kernelbay.ops.op import Op
from kernelbay.ops.precision import HIGHEST, PRECISION_NAMES
from kernelbay.plugins.backend import REFERENCE


class Runner:
    """Serves `Runtime`'s methods of the same names. A runtime has one for its device and one for the host.

    `before_choosing` is called with each new kind of request. A runtime with `tune` tunes it there.
    A runner does not know its runtime's precision, so what kernels and plans ask of it is exact by default.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        *,
        device: str,
        fallback: str,
        table: CallTable,
        before_choosing: Callable[[Request], None],
    ) -> None:
        self.dispatcher = dispatcher
        self.device = device
        self.fallback = fallback
        self._table = dispatcher.watch(table)
        self._before_choosing = before_choosing

    def run(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        *,
        out: Any = None,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str = HIGHEST,
        with_native_shortcut: bool = False,
    ) -> Any:
        """Apply an operator. One output is an array; several are a tuple.

        `with_native_shortcut` is for a caller that tries the table's. Making one may need compiled code.
        """
        options = (op, backend, kernel, precision)
        if out is None and (shortcut := self._table.shortcut(options, tensors)):
            return shortcut(tensors)
        request = self.request(op, tensors, backend=backend, kernel=kernel, precision=precision)
        signature = (request.signature, backend, kernel)
        bind = partial(self._bind, request, backend=backend, kernel=kernel)
        executable = self._table.executable(signature, bind)
        self._table.add_shortcut(
            options,
            tensors,
            positions=range(len(tensors)),
            request=request,
            signature=signature,
            executable=executable,
            with_native_shortcut=with_native_shortcut,
        )
        return request.run(executable, out)

    def prepare(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str = HIGHEST,
    ) -> Prepared:
        """A function of the other inputs, with its own packed copy of those at the positions `constants`."""
        make_request = partial(
            self.request, op, constants=constants, backend=backend, kernel=kernel, precision=precision
        )
        return Prepared(
            first=make_request(tensors),
            count=len(tensors),
            request=make_request,
            bind=partial(self._bind, backend=backend, kernel=kernel),
            table=self.dispatcher.watch(CallTable()),
        )

    def explain(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str = HIGHEST,
    ) -> Choice:
        """The kernel that `run` would use, and why each of the others would not be."""
        request = self.request(op, tensors, constants, backend=backend, kernel=kernel, precision=precision)
        return self.dispatcher.choose(request.call, request.device.name, backend, kernel)

    def request(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str = HIGHEST,
    ) -> Request:
        """The call, checked and with its tensors on the device where it will run."""
        for option, name in (("backend", backend), ("kernel", kernel)):
            if name is not None and not isinstance(name, str):
                raise ArgumentError(f"`{option}` takes a string, got {name!r}")
        if not isinstance(precision, str) or precision not in PRECISION_NAMES:
            names = ", ".join(map(repr, PRECISION_NAMES))
            raise ArgumentError(f"`precision` takes one of {names}, got {precision!r}")
        registry = self.dispatcher.registry
        device = self.dispatcher.context(self._device_for(backend, kernel)).device
        operation = registry.catalog.resolve(op)
        return Request(operation, tensors, registry.devices.values(), device, constants, precision)

    def _device_for(self, backend: str | None, kernel: str | None) -> str:
        """Where host inputs go: a kernel or backend that is asked for by name brings its device."""
        registry = self.dispatcher.registry
        if kernel is not None:
            return registry.entry(kernel).place.device
        if backend is not None:
            devices = registry.backend(backend).offer.kernel_devices
            if len(devices) == 1:
                return devices.pop()
        return self.device

    def _bind(
        self, request: Request, packs: Packs | None = None, *, backend: str | None, kernel: str | None
    ) -> Executable:
        def bind() -> Executable:
            if backend != REFERENCE:
                self._before_choosing(request)
            choice = self.dispatcher.choose(request.call, request.device.name, backend, kernel)
            enforce_fallback_policy(self.fallback, choice)
            return self.dispatcher.bind(request.call, choice.chosen, backend, packs)

        return self.dispatcher.registry.despite_withdrawals(bind)
