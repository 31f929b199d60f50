"""Finding the largest groups of nodes that make no cycle.

Two nodes cannot share a group if a path from one to the other leads through a node that is not offered: the
group would have to run both before and after that node. So a run is thought of as phases, in which the other
backends (even phases) and the compiler (odd phases) take turns, and each node goes into the earliest phase
of its kind that its inputs allow. The nodes of one odd phase are a group. No partition has fewer groups.
"""

from collections import defaultdict
from collections.abc import Collection

from kernelbay.graph.ir import Graph, Node


def largest_groups(graph: Graph, offered: Collection[Node], fixed: Collection[Node]) -> list[list[Node]]:
    """The offered nodes in groups, each in running order.

    The `fixed` nodes give the same in every run. One joins a group only if nothing else reads it, since its
    result would otherwise reach the others as an input, and not as a constant.
    """
    phases: dict[Node, int] = {}
    phase_of_name: dict[str | None, int] = {}
    for node in graph.nodes:
        if node not in fixed:
            earliest = max((phase_of_name.get(name, 0) for name in node.reads), default=0)
            is_right_kind = _is_compilers(earliest) == (node in offered)
            phases[node] = earliest if is_right_kind else earliest + 1
            phase_of_name.update(dict.fromkeys(node.outputs, phases[node]))

    read_in: defaultdict[str | None, set[int]] = defaultdict(set)
    for info in graph.outputs:
        read_in[info.name].add(0)
    for node in reversed(graph.nodes):
        if node in fixed:
            readers = set().union(*(read_in[name] for name in node.outputs))
            phases[node] = readers.pop() if len(readers) == 1 and node in offered else 0
        for name in node.reads:
            read_in[name].add(phases[node])

    groups: defaultdict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if _is_compilers(phases[node]):
            groups[phases[node]].append(node)
    return [groups[phase] for phase in sorted(groups)]


def _is_compilers(phase: int) -> bool:
    return phase % 2 == 1
