"""ONNX Runtime's common calls, on Kernelbay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import kernelbay
from kernelbay._runtime import Runtime
from kernelbay.graph.feeds import owned
from kernelbay.graph.ir import ValueInfo
from kernelbay.loading.loader import About
from kernelbay.loading.values import type_string

_PROVIDER = "CPUExecutionProvider"
_runtimes: dict[int, Runtime] = {}


@dataclass
class SessionOptions:
    """For programs without ONNX Runtime. Other settings may be assigned, and have no effect."""

    intra_op_num_threads: int = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted and ignored: these settings are about ONNX Runtime's own workings."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, info: ValueInfo) -> "NodeArg":
        return cls(info.name, type_string(info), [] if info.kind == "sequence" else list(info.shape or ()))


class InferenceSession:
    """Takes what `onnxruntime.InferenceSession` takes.

    Of the options, the thread count is honoured. Providers are preferences, and the CPU serves all of them;
    pass `runtime` to choose backends or a device.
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
        self._options = SessionOptions() if sess_options is None else sess_options
        self.runtime = runtime or _runtime_with(getattr(self._options, "intra_op_num_threads", 0))
        self.model = self.runtime.load(path_or_bytes)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs named, or all of them for None or an empty list."""
        names = output_names or [info.name for info in self.model.outputs]
        results = self.model.run(input_feed, names)
        listed = [results[name] for name in names]
        return listed if len(listed) == len(results) else owned(listed)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self.model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self.model.graph
        return [NodeArg.of(info) for info in graph.inputs if info.name in graph.constants]

    def get_modelmeta(self) -> About:
        return self.model.about

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Accepted and ignored, as the constructor's providers are."""

    def get_session_options(self) -> Any:
        return self._options


def _runtime_with(threads: int) -> Runtime:
    """Sessions with one thread count share a runtime, and so its plugins and choices."""
    if not threads:
        return kernelbay.runtime
    return _runtimes.setdefault(threads, Runtime(threads=threads))
