"""Which node needs which: running order, and the nodes behind an output."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from kernelbay.errors import ModelError
from kernelbay.graph.ir import Graph, Node


def in_running_order(graph: Graph) -> Graph:
    """The graph with each node after those that it reads from, and otherwise where it was."""
    given = {*graph.constants, *(value.name for value in graph.inputs)}
    makers: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise ModelError(f"{name!r} is assigned twice, the second time by node {node.name!r}")
            makers[name] = position
    needs = [[makers[name] for name in node.reads if name in makers] for node in graph.nodes]
    if all(needed < position for position, row in enumerate(needs) for needed in row):
        return graph
    sorter = TopologicalSorter(dict(enumerate(needs)))
    try:
        sorter.prepare()
    except CycleError as error:
        loop = " -> ".join(repr(graph.nodes[position].name) for position in error.args[1])
        raise ModelError(f"the graph has a cycle, through the nodes {loop}") from None
    ready: list[int] = []
    nodes = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heappush(ready, position)
        nodes.append(graph.nodes[ready[0]])
        sorter.done(heappop(ready))
    return replace(graph, nodes=tuple(nodes))


def needed_nodes(graph: Graph, outputs: Iterable[str]) -> list[Node]:
    """The nodes that `outputs` depend on, in running order."""
    live, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            nodes.append(node)
            live.update(node.reads)
    return nodes[::-1]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes of the graph and of its subgraphs."""
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs.values():
            yield from all_nodes(subgraph)
