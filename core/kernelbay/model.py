"""`Model`: an ONNX model, loaded on a runtime."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernelbay.graph.feeds import checked_feeds, checked_outputs, owned, required_inputs
from kernelbay.graph.interpreter import Interpreter
from kernelbay.onnx.loader import load_model

if TYPE_CHECKING:
    from kernelbay._runtime import Runtime


class Model:
    """What `Runtime.load` returns. Several threads may run it at once."""

    def __init__(self, runtime: "Runtime", source: Any) -> None:
        self.graph, self.about = load_model(source, runtime.registry.catalog)
        self.inputs = required_inputs(self.graph)
        self.outputs = self.graph.outputs
        self.metadata = self.about.custom_metadata_map
        self._interpreter = Interpreter(runtime, self.graph)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """The outputs by name: all of them in the graph's order, or those asked for."""
        values = checked_feeds(self.graph, feeds)
        results = self._interpreter.run(values, checked_outputs(self.graph, outputs))
        return dict(zip(results, owned(results.values(), values.values())))
