"""The groups of random graphs make no cycle, and could be no larger."""

import random
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import pytest

from kernelbay import Op
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.groups.partition import largest_groups


def random_graph(generator):
    names = ["x"]
    nodes = []
    for number in range(generator.randint(1, 25)):
        inputs = generator.choices(names[-6:], k=generator.randint(1, 2))
        names.append(f"v{number}")
        nodes.append(Node(names[-1], Op("Sum"), tuple(inputs), (names[-1],)))
    return Graph((ValueInfo("x"),), (ValueInfo(names[-1]),), tuple(nodes), {})


def has_cycle(graph, groups):
    owner = {node.name: node.name for node in graph.nodes}
    owner.update({node.name: group[0].name for group in groups for node in group})
    sorter = TopologicalSorter()
    for node in graph.nodes:
        sorter.add(owner[node.name], *({owner.get(name) for name in node.reads} - {owner[node.name]}))
    try:
        sorter.prepare()
    except CycleError:
        return True
    return False


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_no_cycle_and_no_two_groups_could_be_one(share):
    generator = random.Random(0)
    for _ in range(100):
        graph = random_graph(generator)
        offered = {node for node in graph.nodes if generator.random() < share}
        groups = largest_groups(graph, offered, fixed=())
        assert sorted(node.name for group in groups for node in group) == sorted(n.name for n in offered)
        assert not has_cycle(graph, groups)
        for first, second in combinations(groups, 2):
            others = [group for group in groups if group is not first and group is not second]
            assert has_cycle(graph, [first + second, *others])
