"""`Runtime`: the way in for operators and models."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelbay.devices.device import HOST
from kernelbay.devices.host import usable_cores
from kernelbay.dispatch.fallback import POLICIES
from kernelbay.dispatch.table import CallTable
from kernelbay.errors import ArgumentError, out_of_memory
from kernelbay.forks import ProcessLock, cached_property, delaying_forks
from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.definition import OpDefinition
from kernelbay.ops.op import Op
from kernelbay.ops.precision import HIGHEST, PRECISION_NAMES
from kernelbay.tensors import Array

if TYPE_CHECKING:  # A saved model starts without these, so each is imported where it is first needed.
    from kernelbay.dispatch.choice import Choice
    from kernelbay.dispatch.dispatcher import Dispatcher
    from kernelbay.dispatch.prepared import Prepared
    from kernelbay.dispatch.request import Request
    from kernelbay.dispatch.runner import Runner
    from kernelbay.model import Feeds, Model
    from kernelbay.plugins.backend import Backend
    from kernelbay.plugins.registry import Registry
    from kernelbay.tuning.tuner import Tuner

MAX_THREADS = 512
WEIGHT_TYPES = ("float32", "float16", "bfloat16", "int8")


class Runtime:
    """Runs operators and models on the installed backends. Plugins are imported on first use.

    Args:
        backends: The backends to use, best first. The reference remains the last resort.
        threads: The threads for one call; by default, the cores that this process may use.
        tune: Whether a call that has no perf record is tuned before it runs.
        cache_dir: The folder for compiled code and perf records; by default KERNELBAY_CACHE_DIR, or else
            the platform's folder for caches.
        device: Where host inputs are computed.
        fallback: "allow", "warn" or "raise", for a call or a node that only the reference can serve.
        weights: "float16", "bfloat16" or "int8" rounds a float32 model's large weights and stores them so.
        precision: "highest" computes each dtype as itself. "high" lets faster kernels serve, whose error is
            that of inputs rounded to float16 or TF32, with exact sums.
        plugins: Backends that are not installed, such as modules under test, by name. They are always used.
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
        precision: str = HIGHEST,
        plugins: Mapping[str, object] | None = None,
    ) -> None:
        _check_one_of("fallback", fallback, POLICIES)
        _check_one_of("weights", weights, WEIGHT_TYPES)
        _check_one_of("precision", precision, PRECISION_NAMES)
        _check_backends(backends)
        if not isinstance(device, str):
            raise ArgumentError(f"`device` takes a name, as in 'cuda', got {device!r}")
        if threads is not None and not (isinstance(threads, Integral) and 1 <= int(threads) <= MAX_THREADS):
            raise ArgumentError(f"`threads` takes a count from 1 to {MAX_THREADS}, got {threads!r}")
        if tune not in (True, False):
            raise ArgumentError(f"`tune` takes True or False, got {tune!r}")
        if not isinstance(cache_dir, str | os.PathLike | None):
            raise ArgumentError(f"`cache_dir` takes a path, got {cache_dir!r}")
        self.threads = int(threads or min(usable_cores(), MAX_THREADS))
        """The number of threads for one call."""
        self.device = device
        """The name of the device where host inputs are computed."""
        self.fallback = fallback
        """What happens when only the reference can serve a call."""
        self.weights = weights
        """The type in which models' large weights are stored."""
        self.precision = precision
        """The precision that calls and models accept, unless a call names its own."""
        self.tunes = tune
        """Whether a call that has no perf record is tuned before it runs."""
        self.backend_order = None if backends is None else list(backends)
        """The names that were given as `backends`, or None if all that are installed are used."""
        self.plugins = dict(plugins or {})
        """The backends that were given as `plugins`, by name."""
        self._given_threads = threads
        self._given_cache_dir = cache_dir
        self.level: str | None = None
        """The level that `at_level` gave this runtime, or None for this machine's own."""
        self._setup_lock = ProcessLock()
        self._registry: Registry | None = None
        self._table = CallTable()

    def __reduce__(self) -> tuple[Callable[[], Runtime], tuple[()]]:
        """A pickled runtime is its arguments, so a worker has its own default threads and cache folder."""
        return partial(type(self), **self._arguments()), ()

    def replace(self, **arguments: Any) -> Runtime:
        """A new runtime with the same arguments as this one, apart from those given."""
        return type(self)(**self._arguments() | arguments)

    def _arguments(self) -> dict[str, Any]:
        return {
            "backends": self.backend_order,
            "threads": self._given_threads,
            "tune": self.tunes,
            "cache_dir": self._given_cache_dir,
            "device": self.device,
            "fallback": self.fallback,
            "weights": self.weights,
            "precision": self.precision,
            "plugins": self.plugins,
        }

    def run(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        *,
        out: Any = None,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str | None = None,
    ) -> Any:
        """Apply an operator. One output is an array; several are a tuple.

        Args:
            op: The operator's name, or an `Op` with its attributes.
            tensors: The inputs, by position. None stands for an optional one that is absent.
            out: An array to write the result into, or one for each of several results.
            backend: The name of the only backend that may serve the call.
            kernel: The id of the only kernel that may serve the call.
            precision: "highest" or "high", in place of the runtime's.
        """
        if precision is None:
            precision = self.precision
        options = (op, backend, kernel, precision)
        try:
            native_shortcuts = self._table.native_shortcuts.get(options, ()) if out is None else ()
        except TypeError:  # An option cannot be hashed, and the runner will name it.
            native_shortcuts = ()
        try:
            for native_shortcut in native_shortcuts:
                if (result := native_shortcut(tensors)) is not None:
                    return result
            # The runner looks for a shortcut too, but a call on small tensors would notice each detour.
            if out is None and (shortcut := self._table.shortcut(options, tensors)):
                return shortcut(tensors)
            return self.runner.run(
                op,
                tensors,
                out=out,
                backend=backend,
                kernel=kernel,
                precision=precision,
                with_native_shortcut=True,
            )
        except MemoryError as error:
            raise out_of_memory(error, op if isinstance(op, str) else op.name) from error

    def prepare(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str | None = None,
    ) -> Prepared:
        """A function of the other inputs, with its own packed copy of those at the positions `constants`."""
        return self.runner.prepare(
            op, tensors, constants, backend=backend, kernel=kernel, precision=self._accepted(precision)
        )

    def explain(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str | None = None,
    ) -> Choice:
        """The kernel that `run` would use, and why each of the others would not be. Nothing is run."""
        return self.runner.explain(
            op, tensors, constants, backend=backend, kernel=kernel, precision=self._accepted(precision)
        )

    def tune(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        precision: str | None = None,
        budget: float | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Choice:
        """Check and time every candidate on scratch data, and store the winner for calls like this one.

        Args:
            op: The operator, as for `run`.
            tensors: Inputs of the shapes to tune for. They are only read.
            constants: The positions of the inputs that will be constant, as for `prepare`.
            precision: The precision of the calls to tune for, in place of the runtime's.
            budget: The seconds after which no further candidate is begun.
            progress: A function that is called with the steps done and their total.
        """
        request = self.request(op, tensors, constants, precision=precision)
        return self.tuner.tune(request.call, request.tensors, request.device.name, budget, progress)

    def load(
        self,
        source: Any,
        *,
        disable: Collection[str] = (),
        pins: str | os.PathLike[str] | Mapping[str, str] | None = None,
        initializers: Mapping[str, Array] | None = None,
    ) -> Model:
        """Load an ONNX model.

        Args:
            source: A path, the bytes of a file, or an `onnx.ModelProto`.
            disable: The names of rewrite rules to switch off; `model.rules` lists them.
            pins: Kernel ids by tensor name, or a file of them that `model.save_pins` wrote.
            initializers: Arrays, by name, that take the place of the file's weights. They are copied.
        """
        with delaying_forks():
            from kernelbay.model import Model

        return Model(self, source, disable=disable, pins=pins, initializers=initializers)

    def load_saved(self, path: str | os.PathLike[str]) -> Model:
        """Map a file that `model.save` wrote. It holds machine code, so load only files that you trust.

        The model keeps the `precision` and `weights` that it was saved with, whatever this runtime's are.
        """
        with delaying_forks():
            from kernelbay.saved.model import SavedModel

        return SavedModel(self, path)

    def _save(
        self,
        model: Model,
        path: str | os.PathLike[str],
        feeds: Feeds | Iterable[Feeds] | None,
        levels: Sequence[str] | None,
    ) -> None:
        """Serves `Model.save`. Saving makes models of its own, so that module cannot import it."""
        with delaying_forks():
            from kernelbay.saved.saving import save

        save(model, path, feeds, levels)

    def request(
        self,
        op: Op | str,
        tensors: Sequence[Any],
        constants: Collection[int] = (),
        *,
        backend: str | None = None,
        kernel: str | None = None,
        precision: str | None = None,
    ) -> Request:
        """The call, checked and with its tensors on the device where it will run."""
        return self.runner.request(
            op, tensors, constants, backend=backend, kernel=kernel, precision=self._accepted(precision)
        )

    @property
    def backends(self) -> list[Backend]:
        """Every installed backend, with its status and the reason if it is not ready."""
        self.registry.withdraw_hindered()
        return self.registry.backends

    @property
    def levels(self) -> list[str]:
        """The levels of processor features, such as "x86-64-v3", that `at_level` takes."""
        return list(
            dict.fromkeys(level for backend in self.registry.backends for level in backend.offer.levels)
        )

    def at_level(self, level: str) -> Runtime:
        """A runtime like this one, which stores code for machines of another level as it runs.

        It chooses kernels as such a machine would without a tuning. They still run on this machine, whatever
        its own level, though perhaps slowly.
        """
        if not isinstance(level, str) or level not in self.levels:
            known = ", ".join(self.levels) or "none, since no backend that compiles is ready"
            raise ArgumentError(f"there is no level {level!r}: the levels are {known}")
        other = self.replace(tune=False)
        other.level = level
        return other

    @cached_property
    def cache_dir(self) -> Path:
        """The folder that holds compiled code and perf records."""
        chosen = self._given_cache_dir or os.environ.get("KERNELBAY_CACHE_DIR")
        if chosen:
            return Path(chosen).expanduser().absolute()
        with delaying_forks():
            from platformdirs import user_cache_path

        return user_cache_path("kernelbay", appauthor=False)

    @property
    def registry(self) -> Registry:
        """The operators, kernels, devices and delegates of the backends that work."""
        with self._setup_lock.held():
            if self._registry is None:
                with delaying_forks():
                    from kernelbay.plugins.discovery import discover
                    from kernelbay.plugins.registry import Registry

                    self._registry = Registry(discover(self.backend_order, self.plugins), _long_tail)
            return self._registry

    @cached_property
    def dispatcher(self) -> Dispatcher:
        """What chooses kernels and holds the perf records, for all devices."""
        registry = self.registry
        for name in self.backend_order or ():
            registry.backend(name)  # One that is asked for by name must work, so this raises otherwise.
        with delaying_forks():  # Reading the records imports their libraries.
            from kernelbay.dispatch.dispatcher import Dispatcher

            return Dispatcher(
                registry,
                backend_order=self.backend_order or (),
                threads=self.threads,
                cache_dir=self.cache_dir,
                run_on_host=self._run_on_host,
                level=self.level,
            )

    @cached_property
    def runner(self) -> Runner:
        """What runs single operators on this runtime's device."""
        return self._runner_on(self.device, self._table)

    @cached_property
    def host_runner(self) -> Runner:
        """What runs the operators that stay on the host: constant folding, and kernels' own calls."""
        if self.device == HOST.name:
            return self.runner
        return self._runner_on(HOST.name, CallTable())

    @cached_property
    def tuner(self) -> Tuner:
        """What checks and times kernels, and stores the results."""
        with delaying_forks():
            from kernelbay.tuning.tuner import Tuner

        return Tuner(self.dispatcher)

    def _accepted(self, precision: str | None) -> str:
        return self.precision if precision is None else precision

    def _runner_on(self, device: str, table: CallTable) -> Runner:
        with delaying_forks():
            from kernelbay.dispatch.runner import Runner

        return Runner(
            self.dispatcher,
            device=device,
            fallback=self.fallback,
            table=table,
            before_choosing=self._tune_if_asked,
        )

    def _run_on_host(self, op: Op | str, tensors: Sequence[Any], *, backend: str | None) -> Any:
        return self.host_runner.run(op, tensors, backend=backend)

    def _tune_if_asked(self, request: Request) -> None:
        if self.tunes:
            self.tuner.ensure(request.call, request.tensors, request.device.name)


def _check_one_of(option: str, given: object, choices: Sequence[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise ArgumentError(f"`{option}` takes one of {', '.join(map(repr, choices))}, got {given!r}")


def _check_backends(backends: object) -> None:
    is_list_of_names = isinstance(backends, list | tuple) and all(isinstance(name, str) for name in backends)
    if backends is not None and not is_list_of_names:
        raise ArgumentError(f"`backends` takes a list of names, as in ['ref'], got {backends!r}")


def _long_tail(name: str, domain: str) -> tuple[OpDefinition, list[Kernel]] | None:
    try:
        with delaying_forks():  # Only an operator without a definition pays for importing onnx.
            from kernelbay.loading.long_tail import borrow
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        return None  # Saved models are run where it is not installed.

    return borrow(name, domain)
