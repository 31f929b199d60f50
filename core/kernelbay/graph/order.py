"""Which node needs which: running order, and the nodes behind an output."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from kernelbay.errors import ModelError
from kernelbay.graph.groups import bodies_of
from kernelbay.graph.ir import Graph, Node


def in_running_order(graph: Graph) -> Graph:
    """The graph with each node after those that it reads from, and otherwise where it was."""
    producers = _producers(graph)
    needs = {
        position: [producers[name] for name in node.reads if name in producers]
        for position, node in enumerate(graph.nodes)
    }
    if all(needed < position for position in needs for needed in needs[position]):
        return graph
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        loop = " -> ".join(repr(graph.nodes[position].name) for position in error.args[1])
        raise ModelError(f"the graph has a cycle, through the nodes {loop}") from None
    ready: list[int] = []  # a heap, so that the node that came first in the file is taken first
    nodes = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heappush(ready, position)
        first = heappop(ready)
        nodes.append(graph.nodes[first])
        sorter.done(first)
    return replace(graph, nodes=tuple(nodes))


def _producers(graph: Graph) -> dict[str, int]:
    """The position of the node that assigns each name."""
    given = {*graph.constants, *(value.name for value in graph.inputs)}
    producers: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise ModelError(f"{name!r} is assigned twice, the second time by node {node.name!r}")
            producers[name] = position
    return producers


def needed_nodes(graph: Graph, outputs: Iterable[str]) -> list[Node]:
    """The nodes that `outputs` depend on, in running order."""
    needed_names = set(outputs)
    nodes = []
    for node in reversed(graph.nodes):
        if not needed_names.isdisjoint(node.outputs):
            nodes.append(node)
            needed_names.update(node.reads)
    return nodes[::-1]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes of the graph and of its subgraphs."""
    for node in graph.nodes:
        yield node
        for subgraph in bodies_of(node).values():
            yield from all_nodes(subgraph)
