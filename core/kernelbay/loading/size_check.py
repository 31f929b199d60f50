"""Holding a model to the limits on its size, before any of its functions is inlined.

A small file can describe a huge graph, with functions that each call the next one many times.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelbay.errors import ModelError
from kernelbay.limits import MAX_DEPTH, MAX_INLINED_BYTES, MAX_NODES
from kernelbay.loading.protos import AttributeProto, FunctionProto, NodeProto

TOO_DEEP = f"the model nests subgraphs and function calls past the limit of {MAX_DEPTH} levels"


def check_limits(*, nodes: int, depth: int, inlined_bytes: int = 0) -> None:
    """Raise if a model of this size is past a limit."""
    if depth > MAX_DEPTH:
        raise ModelError(TOO_DEEP)
    if nodes > MAX_NODES:
        raise ModelError(f"the model is past the limit of {MAX_NODES:,} nodes, with its functions inlined")
    if inlined_bytes > MAX_INLINED_BYTES:
        raise ModelError(f"the model's functions inline to past the limit of {MAX_INLINED_BYTES >> 30} GiB")


class InlinedSize(NamedTuple):
    """The size that a list of nodes will have once its function calls are inlined."""

    nodes: int
    depth: int
    """The levels of subgraphs and calls below the list."""
    inlined_bytes: int


class SizeCheck:
    """Measures a graph, reading each function once however often it is called."""

    def __init__(self, called_function: Callable[[NodeProto], FunctionProto | None]) -> None:
        self._called_function = called_function
        self._function_sizes: dict[int, InlinedSize | None] = {}
        """By a function's `id`. None marks one that is being measured."""

    def measure(self, nodes: Sequence[NodeProto], level: int = 0) -> InlinedSize:
        """The size of `nodes`, which lie `level` levels deep. Raises as soon as a limit is passed."""
        count = len(nodes)
        depth = 0
        inlined_bytes = 0
        check_limits(nodes=count, depth=level)
        for node in nodes:
            for inner in self._sizes_inside(node, level + 1):
                count += inner.nodes
                depth = max(depth, inner.depth + 1)
                inlined_bytes += inner.inlined_bytes
                check_limits(nodes=count, depth=level + depth, inlined_bytes=inlined_bytes)
        return InlinedSize(nodes=count, depth=depth, inlined_bytes=inlined_bytes)

    def _sizes_inside(self, node: NodeProto, level: int) -> list[InlinedSize]:
        subgraphs = [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]
        sizes = [self.measure(subgraph.node, level) for subgraph in subgraphs]
        if function := self._called_function(node):
            sizes.append(self._function_size(function, level))
        return sizes

    def _function_size(self, function: FunctionProto, level: int) -> InlinedSize:
        key = id(function)
        if key not in self._function_sizes:
            self._function_sizes[key] = None
            body = self.measure(function.node, level)
            self._function_sizes[key] = body._replace(inlined_bytes=body.inlined_bytes + function.ByteSize())
        size = self._function_sizes[key]
        if size is None:
            raise ModelError(f"the function {function.name!r} calls itself")
        return size
