"""`Runtime`: the way in for operators and models."""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelbay.devices.device import HOST
from kernelbay.devices.host import usable_cores
from kernelbay.dispatch.choice import Choice
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.fallback import POLICIES, police
from kernelbay.dispatch.prepared import Prepared
from kernelbay.dispatch.request import Request
from kernelbay.dispatch.table import CallTable, quick_key
from kernelbay.errors import ArgumentError
from kernelbay.ops.op import Op
from kernelbay.plugins.backend import REFERENCE, Backend
from kernelbay.plugins.discovery import discover
from kernelbay.plugins.registry import Registry

if TYPE_CHECKING:
    from kernelbay.model import Model
    from kernelbay.tuning.tuner import Tuner

MAX_THREADS = 512
WEIGHT_TYPES = ("float32", "float16", "bfloat16", "int8")


class Runtime:
    """Runs operators and models on the installed backends. Plugins are imported on first use.

    backends: the ones to use, best first. The reference remains the last resort.
    threads: for one call; by default, the cores that this process may use.
    tune: whether a call that has no perf record is tuned before it runs.
    cache_dir: for compiled code and perf records; by default KERNELBAY_CACHE_DIR or the platform's folder.
    device: where host inputs are computed.
    fallback: "allow", "warn" or "raise", for a call or a node that only the reference can serve.
    weights: "float16", "bfloat16" or "int8" rounds a float32 model's large weights and stores them narrow.
    plugins: backends that are not installed, such as modules under test, by name. They are always used.
    """

    def __init__(
        self,
        backends: Sequence[str] | None = None,
        threads: int | None = None,
        tune: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        device: str = "cpu",
        *,
        fallback: str = "allow",
        weights: str = "float32",
        plugins: Mapping[str, object] | None = None,
    ) -> None:
        for name, given, choices in (("fallback", fallback, POLICIES), ("weights", weights, WEIGHT_TYPES)):
            if not isinstance(given, str) or given not in choices:
                raise ArgumentError(f"`{name}` takes one of {', '.join(map(repr, choices))}, got {given!r}")
        if not isinstance(backends, list | tuple | None) or not all(
            isinstance(n, str) for n in backends or ()
        ):
            raise ArgumentError(f"`backends` takes a list of names, as in ['ref'], got {backends!r}")
        if not isinstance(device, str):
            raise ArgumentError(f"`device` takes a name, as in 'cuda', got {device!r}")
        if threads is not None and not (isinstance(threads, Integral) and 1 <= int(threads) <= MAX_THREADS):
            raise ArgumentError(f"`threads` takes a count from 1 to {MAX_THREADS}, got {threads!r}")
        if tune not in (True, False):
            raise ArgumentError(f"`tune` takes True or False, got {tune!r}")
        if not isinstance(cache_dir, str | os.PathLike | None):
            raise ArgumentError(f"`cache_dir` takes a path, got {cache_dir!r}")
        self.threads = int(threads or min(usable_cores(), MAX_THREADS))
        self.device = device
        self.fallback = fallback
        self.weights = weights
        self._order = None if backends is None else list(backends)
        self.tunes = tune
        self._cache_dir = cache_dir
        self._plugins = dict(plugins or {})
        self._setup_lock = threading.RLock()
        self._registry: Registry | None = None
        self._table = CallTable()
        self._arguments = (self._order, threads, tune, cache_dir, device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled runtime is its arguments, so a worker has its own default threads and cache folder."""
        options: dict[str, Any] = {
            "fallback": self.fallback,
            "weights": self.weights,
            "plugins": self._plugins,
        }
        return partial(type(self), **options), self._arguments

    @cached_property
    def cache_dir(self) -> Path:
        chosen = self._cache_dir or os.environ.get("KERNELBAY_CACHE_DIR")
        if chosen:
            return Path(chosen).expanduser().absolute()
        from platformdirs import user_cache_path

        return user_cache_path("kernelbay", appauthor=False)

    @property
    def registry(self) -> Registry:
        """The operators, kernels, devices and delegates of the backends that work."""
        with self._setup_lock:
            if self._registry is None:
                self._registry = Registry(discover(self._order, self._plugins), _long_tail)
            return self._registry

    @property
    def backends(self) -> list[Backend]:
        """Every installed backend, with its status and the reason if it is not ready."""
        return self.registry.backends

    @cached_property
    def dispatcher(self) -> Dispatcher:
        for name in self._order or ():
            self.registry.backend(name)  # one that is asked for by name works, or raises
        dispatcher = Dispatcher(self.registry, self._order, self.threads, self.cache_dir, self.run)
        dispatcher.watch(self._table)
        # Threads that arrive together must all get the same one.
        first: Dispatcher = vars(self).setdefault("dispatcher", dispatcher)
        return first

    @cached_property
    def on_host(self) -> "Runtime":
        """The same backends and records, for the parts of a model that do not run on `device`."""
        if self.device == HOST.name:
            return self
        twin, dispatcher = object.__new__(Runtime), self.dispatcher
        vars(twin).update(vars(self), device=HOST.name, _table=dispatcher.watch(CallTable()))
        return twin

    @cached_property
    def tuner(self) -> "Tuner":
        from kernelbay.tuning.tuner import Tuner

        return Tuner(self.dispatcher)

    def run(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        *,
        out: Any = None,
        backend: str | None = None,
        kernel: str | None = None,
    ) -> Any:
        """Apply an operator. One output is an array; several are a tuple."""
        key = quick_key((op, backend, kernel), tensors)
        try:
            quick = self._table.quick.get(key)
        except TypeError:  # an unhashable argument, which the checks below will name
            quick = None
        if quick and out is None:
            return quick(tensors)
        request = self.request(op, tensors, backend=backend, kernel=kernel)
        bind = partial(self._bind, request, backend=backend, kernel=kernel)
        signature = (request.signature, backend, kernel)
        executable = self._table.executable(signature, bind)
        self._table.add_quick(key, request, signature, executable, tensors, range(len(tensors)))
        return request.run(executable, out)

    def prepare(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
    ) -> Prepared:
        """A function of the other inputs, with its own packed copy of those at the positions `constants`."""
        request = partial(self.request, op, constants=constants, backend=backend, kernel=kernel)
        bind = partial(self._bind, backend=backend, kernel=kernel)
        return Prepared(request(tensors), len(tensors), request, bind, self.dispatcher.watch(CallTable()))

    def explain(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
    ) -> Choice:
        """The kernel that `run` would use, and why each of the others would not be. Nothing is run."""
        request = self.request(op, tensors, constants, backend=backend, kernel=kernel)
        return self.dispatcher.choose(request.call, request.device.name, backend, kernel)

    def tune(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        budget: float | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Choice:
        """Check and time every candidate on scratch data, and store the winner for calls like this one.

        budget: the seconds after which no further candidate is begun.
        progress: called with the steps done and their total.
        """
        request = self.request(op, tensors, constants)
        return self.tuner.tune(request.call, request.tensors, request.device.name, budget, progress)

    def load(
        self,
        source: Any,
        *,
        disable: Collection[str] = (),
        pins: str | os.PathLike[str] | Mapping[str, str] | None = None,
    ) -> "Model":
        """An ONNX model, from a path, bytes or a ModelProto.

        disable: names of rewrite rules to switch off; `model.rules` lists them.
        pins: kernel ids by tensor name, or a file of them that `model.save_pins` wrote.
        """
        from kernelbay.model import Model

        return Model(self, source, disable, pins)

    def request(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
    ) -> Request:
        """The call, checked and with its tensors on the device where it will run."""
        for option, name in (("backend", backend), ("kernel", kernel)):
            if name is not None and not isinstance(name, str):
                raise ArgumentError(f"`{option}` takes a string, got {name!r}")
        dispatcher = self.dispatcher
        registry = dispatcher.registry
        device = dispatcher.context(self._device_for(backend, kernel)).device
        return Request(registry.catalog.resolve(op), tensors, registry.devices.values(), device, constants)

    def _device_for(self, backend: str | None, kernel: str | None) -> str:
        """Where host inputs go: a kernel or backend that is asked for by name brings its device."""
        if kernel is not None:
            return self.registry.entry(kernel).place.device
        if backend is not None:
            devices = {found.device for found in self.registry.backend(backend).offer.kernels}
            if len(devices) == 1:
                return devices.pop()
        return self.device

    def _bind(
        self,
        request: Request,
        packs: dict[Hashable, Any] | None = None,
        *,
        backend: str | None,
        kernel: str | None,
    ) -> Executable:
        if self.tunes and backend != REFERENCE:
            self.tuner.ensure(request.call, request.tensors, request.device.name)
        choice = self.dispatcher.choose(request.call, request.device.name, backend, kernel)
        police(self.fallback, choice)
        return self.dispatcher.bind(request.call, choice.chosen, backend, packs)


def _long_tail(name: str, domain: str) -> Any:
    from kernelbay.loading.long_tail import borrow  # only an operator without a definition pays for onnx

    return borrow(name, domain)
