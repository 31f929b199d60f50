"""Telling whether a run of GroupQueryAttention writes over rows that a stream holds.

It does not append at the end of its caches. Each entry of the batch has as many real rows as its mask has
ones, and the new rows are the last of those. The rest is padding, which may be overwritten. So a mask with
more zeros than the one before puts new rows where real ones were.
"""

from typing import NamedTuple

import numpy as np

from kernelbay.graph.ir import Graph
from kernelbay.graph.order import all_nodes
from kernelbay.ops.fused import DOMAIN
from kernelbay.tensors import Array

_APPENDS = ("CacheAppend", "RotaryCacheAppend")
_ENDS = 1
"""The position of their input that says where the new rows go."""


class Padding(NamedTuple):
    rows: tuple[int, ...] = ()
    """For each entry of the batch, by how many its real rows fall short of the position. Empty if none do."""
    since: int = 0
    """The position after the run that brought this about. A stream that is rewound further has less."""

    def at(self, position: int) -> "Padding":
        """The padding that can be counted on at this position."""
        return self if position >= self.since else NO_PADDING

    def covers(self, other: "Padding") -> bool:
        """Whether a run that leads from this padding to the other leaves all the real rows alone."""
        if len(self.rows) != len(other.rows):
            return not other.rows
        return all(own >= others for own, others in zip(self.rows, other.rows))

    def after(self, mask: Array, position: int) -> "Padding":
        """The padding once a run with this mask has led to `position`. It is this object if that is alike."""
        rows = tuple([max(position - int(ones), 0) for ones in np.add.reduce(mask, axis=1).tolist()])
        if not any(rows):
            return NO_PADDING
        return self if rows == self.rows else Padding(rows, since=position)


NO_PADDING = Padding()


def inputs_that_place_rows(graph: Graph) -> set[str] | None:
    """The inputs whose elements decide where new rows go. None if the model only appends at the end."""
    nodes = list(all_nodes(graph))
    appends = [node for node in nodes if node.op.domain == DOMAIN and node.op.name in _APPENDS]
    if not appends:
        return None
    names = {node.inputs[_ENDS] for node in appends}
    for node in reversed(nodes):
        if node.op.name not in ("Shape", "Size") and not names.isdisjoint(filter(None, node.outputs)):
            names.update(node.reads)
    return {info.name for info in graph.inputs if info.name in names}
