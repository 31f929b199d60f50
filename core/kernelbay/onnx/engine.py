"""A model behind a session's conventions. Kernelbay's own sessions and replaced ones both run on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

import kernelbay
from kernelbay._runtime import MAX_THREADS, Runtime
from kernelbay.errors import KernelbayError, RunCancelled, ShapeError
from kernelbay.graph.feeds import owned
from kernelbay.graph.ir import ValueInfo
from kernelbay.onnx import probing
from kernelbay.onnx.errors import UnsupportedSessionError, definite
from kernelbay.onnx.metadata import NodeArg, OutputInference, with_sizes
from kernelbay.onnx.options import RunOptions
from kernelbay.onnx.profiling import Profiler
from kernelbay.onnx.settings import Settings
from kernelbay.onnx.source import ModelSource
from kernelbay.onnx.values import contents_of
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import Array, Spec


class Engine:
    """Loads a model under a session's settings, describes it and runs it."""

    def __init__(self, source: ModelSource, settings: Settings, runtime: Runtime | None) -> None:
        runtime = runtime or _runtime_with(settings)
        began = perf_counter()
        self.model = runtime.load(source.given, initializers=settings.initializers)
        self.profiler = None if settings.profile_prefix is None else Profiler(settings.profile_prefix, began)

        graph = self.model.graph = replace(self.model.graph, scalars_take_any_shape=True)
        self._fixed_sizes = settings.input_sizes
        self.declared_inputs = {
            info.name: with_sizes(info, settings.input_sizes.get(info.name, {})) for info in graph.inputs
        }
        """By name, with those that have a default."""
        arguments = [NodeArg(info) for info in self.declared_inputs.values()]
        self.inputs = [argument for argument in arguments if argument.name not in graph.constants]
        self.overridable_initializers = [
            argument for argument in arguments if argument.name in graph.constants
        ]
        inference = OutputInference(source, settings.input_sizes)
        self.outputs = [NodeArg(info, inference) for info in graph.outputs]
        self.output_names = [info.name for info in graph.outputs]

    def __getstate__(self) -> dict[str, Any]:
        """A profile belongs to the process that began it."""
        return {**vars(self), "profiler": None}

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any], run_options: Any) -> list[Any]:
        """The outputs named, or all of them for None or an empty list. A feed may be an `OrtValue`."""
        wanted = names or None
        names = names or self.output_names
        feeds = _without_ort_values(feeds)
        try:
            if self._fixed_sizes:
                self._check_fixed_sizes(feeds)
            should_stop = None if run_options is None else self._read_run_options(run_options)
            if self.profiler is None:
                results = self.model.run(feeds, wanted, should_stop=should_stop)
            else:
                with self.profiler.timing_a_run():
                    results = self.model.run(feeds, wanted, should_stop=should_stop)
        except RunCancelled as error:
            cancelled = RunCancelled("the run was ended: the terminate flag of its options is set to true")
            raise definite(cancelled, "Fail") from error
        except KernelbayError as error:
            if self._breaks_the_declarations(names, feeds):
                raise definite(error, "InvalidArgument") from error.__cause__
            raise
        if len(results) == len(names):
            return list(results.values())
        return owned([results[name] for name in names])  # an output that is asked for twice is copied

    def end_profiling(self) -> str:
        return self.profiler.end() if self.profiler else ""

    @property
    def profiling_start_time_ns(self) -> int:
        return self.profiler.start_time_ns if self.profiler else 0

    def _read_run_options(self, run_options: Any) -> Callable[[], bool]:
        """The function that says whether the run is to stop."""
        if run_options.terminate:
            raise RunCancelled
        # An adapter's weights replace initialisers that are also inputs, so other models need no probe.
        may_hold_adapter = self.overridable_initializers and not isinstance(run_options, RunOptions)
        if may_hold_adapter and probing.has_active_adapter(run_options):
            raise UnsupportedSessionError("Kernelbay cannot read a LoRA adapter from the run options")
        return lambda: bool(run_options.terminate)

    def _check_fixed_sizes(self, feeds: Mapping[str, Any]) -> None:
        for name in self._fixed_sizes:
            if name in feeds and not _has_shape(array := np.asarray(feeds[name]), self.declared_inputs[name]):
                wanted = list(self.declared_inputs[name].shape or ())
                raise ShapeError(
                    f"input {name!r} is {Spec.of(array)}, but the session takes the shape {wanted}"
                )

    def _breaks_the_declarations(self, names: Sequence[str], feeds: Mapping[str, Any]) -> bool:
        """Whether the call has a fault that ONNX Runtime, too, looks for before it runs anything."""
        if not isinstance(feeds, Mapping) or any(name not in self.output_names for name in names):
            return True
        for name, feed in feeds.items():
            declared = self.declared_inputs.get(name)
            if declared is None:
                return True
            if isinstance(feed, np.ndarray) and declared.kind == "tensor":
                is_numeric = feed.dtype.kind in "biuf" and declared.dtype is not None
                if (is_numeric and feed.dtype != declared.dtype) or not _has_shape(feed, declared):
                    return True
        return False


def _has_shape(array: Array, declared: ValueInfo) -> bool:
    if not declared.shape:  # ONNX Runtime takes any shape for a scalar, as it does for an unknown rank
        return True
    return array.ndim == len(declared.shape) and all(
        size == wanted for size, wanted in zip(array.shape, declared.shape) if isinstance(wanted, int)
    )


def _without_ort_values(feeds: Mapping[str, Any]) -> Mapping[str, Any]:
    if type(feeds) is not dict and not isinstance(feeds, Mapping):  # the first test is the quick one
        return feeds  # for the model to refuse
    for feed in feeds.values():
        if type(feed) is not np.ndarray:
            return {name: contents_of(feed) for name, feed in feeds.items()}
    return feeds


def _runtime_with(settings: Settings) -> Runtime:
    if not settings.threads and settings.precision == HIGHEST:
        return kernelbay.runtime
    return _shared_runtime(min(settings.threads, MAX_THREADS), settings.precision)


@cache
def _shared_runtime(threads: int, precision: str) -> Runtime:
    """Sessions with one thread count and precision share a runtime, and so its plugins and choices."""
    return Runtime(threads=threads or None, precision=precision)
