"""The graphs that a stream runs, made from the model's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.ops.op import Op
from kernelbay.streams.state import State

CACHE_BRANCH = "use_cache_branch"
"""The input by which optimum's merged decoders choose between their first run and the later ones."""


def buffer_name(cache: str) -> str:
    return f"{cache}#buffer"


def rows_name(cache: str) -> str:
    return f"{cache}#rows"


def with_cache_branch(graph: Graph, uses_cache: bool) -> Graph:
    """A merged decoder with its choice made, and the chosen branch in the place of the If."""
    (flag,) = [info for info in graph.inputs if info.name == CACHE_BRANCH]
    value = np.full((1,) * len(flag.shape or ()), uses_cache, flag.dtype or bool)
    value.flags.writeable = False
    constants = {**graph.constants, CACHE_BRANCH: value}
    taken = {*constants, *(info.name for info in graph.inputs)}
    taken.update(name for node in graph.nodes for name in node.outputs if name)
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op.name == "If" and node.inputs == (CACHE_BRANCH,):
            branch = node.subgraphs.get("then_branch" if uses_cache else "else_branch")
            if branch is not None and _can_inline(node, branch, taken):
                taken |= _defined_in(branch)
                constants.update(branch.constants)
                nodes += branch.nodes
                for info, output in zip(branch.outputs, node.outputs):
                    if output and output != info.name:
                        nodes.append(Node(node.name, Op("Identity"), (info.name,), (output,)))
                continue
        nodes.append(node)
    inputs = tuple(info for info in graph.inputs if info is not flag)
    return replace(graph, inputs=inputs, nodes=tuple(nodes), constants=constants)


def _defined_in(branch: Graph) -> set[str]:
    return {*branch.constants, *(name for node in branch.nodes for name in node.outputs if name)}


def _can_inline(node: Node, branch: Graph, taken: set[str]) -> bool:
    """Whether every name would still be assigned once. A branch may name its results as the If does."""
    if branch.inputs or len(branch.outputs) != len(node.outputs):
        return False
    same_results = {output for info, output in zip(branch.outputs, node.outputs) if output == info.name}
    return taken.isdisjoint(_defined_in(branch) - same_results)


def with_buffers(graph: Graph, caches: Sequence[State]) -> Graph:
    """The graph with two inputs for each cache: a buffer, and how many of its rows are filled.

    The cache is then a slice of the buffer, which a plan reads in place.
    """
    inputs = {info.name: info for info in graph.inputs}
    constants = dict(graph.constants)
    slices = {}
    for cache in caches:
        assert cache.input.shape is not None and cache.axis is not None
        name = cache.name
        shape = list(cache.input.shape)
        shape[cache.axis] = "#capacity"
        del inputs[name]
        constants.pop(name, None)
        inputs[buffer_name(name)] = ValueInfo(buffer_name(name), cache.input.dtype, tuple(shape))
        inputs[rows_name(name)] = ValueInfo(rows_name(name), np.dtype(np.int64), (1,))
        bounds = {f"{name}#start": np.array([0], np.int64), f"{name}#axis": np.array([cache.axis], np.int64)}
        for bound in bounds.values():
            bound.flags.writeable = False
        constants.update(bounds)
        start, axis = bounds
        slices[name] = Node(name, Op("Slice"), (buffer_name(name), start, rows_name(name), axis), (name,))

    # A slice comes just before its first reader, so that both lie in one stage.
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes += [slices.pop(name) for name in node.reads if name in slices]
        nodes.append(node)
    nodes += slices.values()
    return replace(graph, inputs=tuple(inputs.values()), nodes=tuple(nodes), constants=constants)


def without_inputs(graph: Graph, names: Sequence[str]) -> Graph:
    """The graph with these inputs left out of each node that reads them."""
    absent = set(names)
    nodes = [
        replace(node, inputs=tuple(None if name in absent else name for name in node.inputs))
        for node in graph.nodes
    ]
    inputs = tuple(info for info in graph.inputs if info.name not in absent)
    return replace(graph, inputs=inputs, nodes=tuple(nodes))
