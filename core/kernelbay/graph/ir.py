"""A model as it was loaded: nodes in running order, joined by names. No protobuf gets this far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernelbay.ops.op import Op
from kernelbay.tensors import Array, DType


class ValueInfo(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    """A string labels a dynamic size and None leaves it unnamed. None as a whole: the rank is unknown."""
    kind: Literal["tensor", "sequence", "optional", "map"] = "tensor"


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: Op
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    subgraphs: Mapping[str, "Graph"] = field(default_factory=dict)
    captures: tuple[str, ...] = ()
    """Names from the enclosing graphs that the subgraphs read."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Every name is assigned once."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Array]
    """Initialisers and the values of Constant nodes, read-only. For an input, its default."""
