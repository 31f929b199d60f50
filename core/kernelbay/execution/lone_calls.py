"""Repeating a node that runs outside plans, such as one on text or a ZipMap, with the least in between."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from kernelbay.errors import KernelbayError, at_node
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Node
from kernelbay.graph.maps import DictVectorizer
from kernelbay.graph.sequences import CONTAINER_OPS, run_container_function
from kernelbay.ops.definition import qualified

_ENDINGS = ("ai.onnx.ml.ZipMap", "kernelbay.ClassNames")
"""How a classifier ends. These make new values of an array, and raise only errors of our own."""


def container_function(operator: str, attributes: Mapping[str, Any]) -> Callable[..., Any]:
    """An operator in `CONTAINER_OPS` as a function of its inputs."""
    if operator in _ENDINGS:
        return partial(CONTAINER_OPS[operator], **attributes)
    if operator == "ai.onnx.ml.DictVectorizer":  # Its vocabulary is indexed once.
        return partial(run_container_function, DictVectorizer(**attributes))
    return partial(run_container_function, partial(CONTAINER_OPS[operator], **attributes))


def with_constants(function: Callable[..., Any], constants: Sequence[Any]) -> Callable[..., Any]:
    """The function without its last inputs, such as a position in a sequence."""
    return lambda *inputs: function(*inputs, *constants)


class LoneCall:
    """A node that has run before, with the function that it ran on.

    The function takes the values named `inputs`. Nothing reads those in `last_uses` afterwards.
    """

    def __init__(
        self, node: Node, function: Callable[..., Any], inputs: Sequence[str], last_uses: Sequence[str]
    ) -> None:
        self.node = node
        self.inputs = inputs
        self._function = function
        self._last_uses = last_uses

    @property
    def gives_new_values(self) -> bool:
        """Whether nothing else refers to its results. An operator on a sequence may pass on what it got."""
        return is_tensor_node(self.node) or qualified(self.node.op.domain, self.node.op.name) in _ENDINGS

    def run(self, live: dict[str, Any]) -> None:
        node = self.node
        try:
            results = self._function(*map(live.__getitem__, self.inputs))
        except (KernelbayError, MemoryError) as error:
            raise at_node(error, node.op.name, node.name) from error.__cause__
        for name, result in zip(node.outputs, results if type(results) is tuple else (results,)):
            if name:
                live[name] = result
        for name in self._last_uses:
            del live[name]
