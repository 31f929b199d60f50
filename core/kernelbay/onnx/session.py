"""`InferenceSession`, for a program that chooses Kernelbay by its import. It needs no ONNX Runtime."""

import warnings
from abc import ABCMeta
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kernelbay._runtime import Runtime
from kernelbay.errors import KernelbayError, KernelbayWarning
from kernelbay.forks import cached_property
from kernelbay.graph.ir import About
from kernelbay.onnx import peer
from kernelbay.onnx.background import Callback, run_in_background
from kernelbay.onnx.binding import IOBinding, run_bound
from kernelbay.onnx.engine import Engine
from kernelbay.onnx.errors import like_their_load_error, like_their_run_error
from kernelbay.onnx.handover import SessionRecord
from kernelbay.onnx.hooks import install_hooks, stand_in_of
from kernelbay.onnx.metadata import NodeArg, host_memory_infos
from kernelbay.onnx.options import SessionOptions
from kernelbay.onnx.settings import settings_for, unmet_requests
from kernelbay.onnx.source import ModelSource
from kernelbay.onnx.stand_ins import SessionStandIn
from kernelbay.onnx.values import OrtValue, contents_of, value_holding


def get_available_providers() -> list[str]:
    """The one provider that a session reports. Its `runtime` decides where it computes."""
    return [peer.CPU_PROVIDER]


class _CountingReplacedSessions(ABCMeta):
    """Makes `isinstance(session, InferenceSession)` say whether any session runs on Kernelbay."""

    def __instancecheck__(cls, instance: object) -> bool:
        stand_in = stand_in_of(instance)
        if cls is InferenceSession and stand_in is not None:
            return stand_in.engine is not None
        return super().__instancecheck__(instance)


class InferenceSession(metaclass=_CountingReplacedSessions):
    """Takes what `onnxruntime.InferenceSession` takes, and has its methods.

    Providers are preferences, and this session serves all of them; pass `runtime` to choose backends or a
    device. It never falls back to ONNX Runtime: what Kernelbay cannot run is an error.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        runtime: Runtime | None = None,
        **ignored: Any,
    ) -> None:
        source = ModelSource(path_or_bytes)
        try:
            self._engine = Engine(source, settings_for(source, sess_options), runtime)
        except KernelbayError as error:
            raise like_their_load_error(error) from error.__cause__
        for request in unmet_requests(sess_options):
            warnings.warn(f"Kernelbay does not support {request}", KernelbayWarning, stacklevel=2)
        self.model = self._engine.model
        """The `Model` that it runs, for `explain`, `profile` and `tune`."""
        self.runtime = self.model.runtime

        install_hooks()

        # Libraries read these private attributes of ONNX Runtime's session.
        self._model_path = source.path
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._inputs_meta = self._engine.inputs
        self._outputs_meta = self._engine.outputs
        self._overridable_initializers = self._engine.overridable_initializers
        self._model_meta = self.model.about
        self._providers = get_available_providers()
        self._provider_options: dict[str, dict[str, str]] = {peer.CPU_PROVIDER: {}}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs named, or all of them for None or an empty list."""
        try:
            return self._engine.run(output_names, input_feed, run_options)
        except KernelbayError as error:
            raise like_their_run_error(error) from error.__cause__

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Return at once, and call `callback(outputs, user_data, error_message)` on another thread."""
        run = partial(self._engine.run, list(output_names or ()), dict(input_feed), run_options)
        run_in_background(run, callback, user_data)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """As `run`, with each output in an `OrtValue`."""
        results = InferenceSession.run(self, output_names, input_dict_ort_values, run_options)
        return [value_holding(result) for result in results]

    def io_binding(self) -> IOBinding:
        """A new binding, for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        """Run on a binding of this session: Kernelbay's, or an `onnxruntime.IOBinding`."""
        binding = iobinding if isinstance(iobinding, IOBinding) else iobinding._iobinding.binding
        try:
            run_bound(self._engine, binding, run_options)
        except KernelbayError as error:
            raise like_their_run_error(error) from error.__cause__

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Sequence[str],
        feeds: Any,
        fetch_names: Sequence[str],
        fetches: Any,
        fetch_devices: Sequence[Any],
    ) -> None:
        """Run on ONNX Runtime's `OrtValueVector`s. The outputs are appended to `fetches`."""
        self._sess.run_with_ortvaluevector(
            run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
        )

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Any:
        """A value of zeros, to bind as an input or an output."""
        zeros = OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)
        return value_holding(contents_of(zeros))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be fed."""
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with their shapes inferred where the model leaves them open."""
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> About:
        """What the model says of itself: its producer, description, version and metadata."""
        return self._model_meta

    def get_session_options(self) -> Any:
        """The options that the session was made with."""
        return self._sess_options

    def end_profiling(self) -> str:
        """Write the profile and give its file's name, which is empty unless `enable_profiling` was set."""
        return self._engine.end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        """When the profile began, on the clock of `time.time_ns`; 0 without a profile."""
        return self._engine.profiling_start_time_ns

    def get_providers(self) -> list[str]:
        """The CPU's provider, whichever were asked for."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The provider's options, of which there are none."""
        return self._provider_options

    def get_input_memory_infos(self) -> list[Any]:
        """For each input, ONNX Runtime's description of the host's memory; None without ONNX Runtime."""
        return host_memory_infos(len(self._inputs_meta))

    def get_output_memory_infos(self) -> list[Any]:
        """The same as `get_input_memory_infos`, for each output."""
        return host_memory_infos(len(self._outputs_meta))

    def get_input_epdevices(self) -> list[None]:
        """None for each input, since no provider of ONNX Runtime's reads it."""
        return [None] * len(self._inputs_meta)

    def get_provider_graph_assignment_info(self) -> list[Any]:
        """Raises, since ONNX Runtime's providers are given no node. `model.explain()` shows the kernels."""
        return self._sess.get_provider_graph_assignment_info()

    def get_tuning_results(self) -> list[Any]:
        """An empty list, as for ONNX Runtime's CPU provider. Kernelbay's own tuning is `model.tune()`."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Has no effect, since such results belong to other providers."""
        self._sess.set_tuning_results(results, error_on_invalid)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect, as the constructor's providers have none."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Has no effect, as on ONNX Runtime's CPU provider."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Has no effect, as on ONNX Runtime's CPU provider."""

    def enable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back to."""

    def disable_fallback(self) -> None:
        """Has no effect, as `enable_fallback`."""

    @property
    def _sess(self) -> SessionStandIn:
        """Where ONNX Runtime keeps its C++ session. `onnxruntime.IOBinding(session)` binds to it."""
        install_hooks()  # ONNX Runtime may have been imported since the session was made
        return self._stand_in

    @cached_property
    def _stand_in(self) -> SessionStandIn:
        return SessionStandIn(self._engine, SessionRecord(self._model_path))
