"""Objects that take the place of ONNX Runtime's C++ session and binding, inside its own Python classes.

Those classes stay, and with them every subclass, import and private name that a library relies on.
The methods here have the names and the arguments that those classes call.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kernelbay.errors import KernelbayError
from kernelbay.onnx import peer
from kernelbay.onnx.background import Callback, run_in_background
from kernelbay.onnx.binding import IOBinding, run_bound
from kernelbay.onnx.engine import Engine
from kernelbay.onnx.errors import Definite, UnsupportedSessionError, like_their_run_error
from kernelbay.onnx.handover import Handover, SessionRecord
from kernelbay.onnx.metadata import NodeArg
from kernelbay.onnx.values import element_dtype, require_host, value_holding, vector_of

Result = TypeVar("Result")


class SessionStandIn:
    """Runs each call on Kernelbay until the session has moved. With no `handover`, it never moves."""

    def __init__(self, engine: Engine, record: SessionRecord, handover: Handover | None = None) -> None:
        self.engine: Engine | None = engine
        """None once the session has moved, so that the model is not in memory twice."""
        self.record = record
        self.handover = handover
        self._inputs = engine.inputs
        self._overridable_initializers = engine.overridable_initializers
        self.get_profiling_start_time_ns = engine.profiling_start_time_ns

    def run(self, names: Sequence[str], feeds: Mapping[str, Any], run_options: Any) -> list[Any]:
        return self._call(
            ours=lambda engine: engine.run(names, feeds, run_options),
            theirs=lambda session: list(session.run(names, feeds, run_options)),
        )

    def run_async(
        self,
        names: Sequence[str],
        feeds: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: Any,
    ) -> None:
        run_in_background(partial(self.run, list(names), dict(feeds), run_options), callback, user_data)

    def run_with_ort_values(self, feeds: Mapping[str, Any], names: Sequence[str], run_options: Any) -> Any:
        return self._call(
            ours=lambda engine: vector_of(map(value_holding, engine.run(names, feeds, run_options))),
            theirs=lambda session: session.run_with_ort_values(feeds, names, run_options),
        )

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Sequence[str],
        feeds: Any,
        fetch_names: Sequence[str],
        fetches: Any,
        fetch_devices: Sequence[Any],
    ) -> None:
        def ours(engine: Engine) -> None:
            if len(fetches):
                raise UnsupportedSessionError("Kernelbay fills only an empty vector of fetches")
            results = engine.run(fetch_names, dict(zip(feed_names, feeds)), run_options)
            for value in vector_of(map(value_holding, results)):
                fetches.push_back(value)

        def theirs(session: Any) -> None:
            session.run_with_ortvaluevector(
                run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
            )

        self._call(ours, theirs)

    def run_with_iobinding(self, stand_in: "BindingStandIn", run_options: Any) -> None:
        def ours(engine: Engine) -> None:
            run_bound(engine, stand_in.binding, run_options)
            stand_in.get_outputs()  # which raises for a result that ONNX Runtime's values cannot hold

        self._call(ours, theirs=lambda session: stand_in.run_on(session, run_options))

    def end_profiling(self) -> str:
        return self._call(ours=Engine.end_profiling, theirs=lambda session: str(session.end_profiling()))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_providers(self) -> list[str]:
        return [peer.CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {peer.CPU_PROVIDER: {}}

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device: Any
    ) -> Any:
        require_host(_device_name(device))
        return value_holding(np.zeros(shape, element_dtype(element_type)))._get_c_value()

    create_ortvalue_from_shape_and_onnx_type = create_ortvalue_from_shape_and_type

    # The rest concerns providers other than the CPU's. The answers are those of a session that has none.

    def is_webgpu_graph_capture_enabled(self) -> bool:
        return False

    def webgpu_context_id(self) -> int:
        return -1

    def release_captured_graph(self, graph_annotation_id: int) -> None:
        pass

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        pass

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Sequence[Any], error_on_invalid: bool) -> None:
        if results and error_on_invalid:
            raise UnsupportedSessionError("the CPU provider takes no tuning results")

    def get_provider_graph_assignment_info(self) -> list[Any]:
        error = UnsupportedSessionError("Kernelbay assigns no nodes to providers; see `model.explain()`")
        raise like_their_run_error(error)

    def _call(self, ours: Callable[[Engine], Result], theirs: Callable[[Any], Result]) -> Result:
        engine, handover = self.engine, self.handover
        if engine is None:
            assert handover
            return theirs(handover.session)
        try:
            return ours(engine)
        except Definite:
            raise
        except Exception as error:  # of any class: a fault in Kernelbay must not end the program either
            if handover is None:
                if isinstance(error, KernelbayError):
                    raise like_their_run_error(error) from error.__cause__
                raise
            result = handover.retry(error, theirs)
        self.engine = None
        return result


class BindingStandIn:
    """Takes ONNX Runtime's C++ objects to an `IOBinding` and back."""

    def __init__(self, session: SessionStandIn) -> None:
        self.binding = IOBinding(session)
        self._last_run_there: Any = None
        """ONNX Runtime's own binding, if the last run was there."""

    def bind_input(self, name: str, array_or_device: Any, *buffer: Any) -> None:
        """Bind an array; or on a device, a buffer with an element type, a shape and an address."""
        if buffer:
            self.binding.bind_input(name, _device_name(array_or_device), 0, *buffer)
        else:
            self.binding.bind_cpu_input(name, array_or_device)

    def bind_output(self, name: str, device: Any, *buffer: Any) -> None:
        self.binding.bind_output(name, _device_name(device), 0, *buffer)

    def bind_ortvalue_input(self, name: str, value: Any) -> None:
        self.binding.bind_ortvalue_input(name, peer.onnxruntime().OrtValue(value))

    def bind_ortvalue_output(self, name: str, value: Any) -> None:
        self.binding.bind_ortvalue_output(name, peer.onnxruntime().OrtValue(value))

    def get_outputs(self) -> Any:
        return vector_of(self.binding.outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        if self._last_run_there is not None:  # only that binding can read its sequences and maps
            return list(self._last_run_there.copy_outputs_to_cpu())
        return self.binding.copy_outputs_to_cpu()

    def clear_binding_inputs(self) -> None:
        self.binding.clear_binding_inputs()

    def clear_binding_outputs(self) -> None:
        self.binding.clear_binding_outputs()
        self._last_run_there = None

    def synchronize_inputs(self) -> None:
        pass

    def synchronize_outputs(self) -> None:
        pass

    def run_on(self, session: Any, run_options: Any) -> None:
        """Run one of ONNX Runtime's own C++ sessions on what is bound."""
        onnxruntime, binding = peer.onnxruntime(), self.binding
        theirs = peer.native().SessionIOBinding(session)
        for name, value in binding.inputs.items():
            if isinstance(value, onnxruntime.OrtValue):
                theirs.bind_ortvalue_input(name, value._get_c_value())
            else:
                theirs.bind_input(name, value)
        for name, value in binding.outputs.items():
            if name in binding.preallocated:
                theirs.bind_ortvalue_output(name, value._get_c_value())
            else:
                theirs.bind_output(name, onnxruntime.OrtDevice.make("cpu", 0)._get_c_device())
        session.run_with_iobinding(theirs, run_options)
        results = theirs.get_outputs()
        for position, name in enumerate(binding.outputs):
            if name not in binding.preallocated:
                binding.outputs[name] = onnxruntime.OrtValue(results[position])
        self._last_run_there = theirs


def _device_name(device: Any) -> str:
    return "cpu" if device.device_type() == device.cpu() else "gpu"
