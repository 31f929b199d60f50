"""A model as it was loaded: nodes in running order, joined by names. No protobuf gets this far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from kernelbay.forks import cached_property
from kernelbay.graph.weights import WeightStore
from kernelbay.ops.op import Op
from kernelbay.tensors import Array, DType

SAVED_MODEL_MAGIC = b"\x89KBAY\r\n\x1a"
"""How the file of a saved model begins. No ONNX file does."""


class WeightFile(Protocol):
    """A file from which a graph's constants are mapped."""

    def require_unchanged(self) -> None:
        """Raise if it no longer holds them."""


class About(NamedTuple):
    """What a model says of itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class ValueInfo(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    """A string labels a dynamic size and None leaves it unnamed. None as a whole: the rank is unknown."""
    kind: Literal["tensor", "sequence", "optional", "map"] = "tensor"
    element: "ValueInfo | None" = None
    """What a sequence, optional or map holds. `dtype` and `shape` are its tensors'; a map's are its keys'."""


@dataclass(frozen=True, eq=False)
class Node:
    """An operator applied to named values. An absent optional input or output is None."""

    name: str
    op: Op
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    subgraphs: Mapping[str, "Graph"] = field(default_factory=dict)
    captures: tuple[str, ...] = ()
    """Names from the enclosing graphs that the subgraphs read."""
    precision: str | None = None
    """The precision that this node accepts, or None for the runtime's."""

    @property
    def reads(self) -> tuple[str, ...]:
        """Every name that the node needs."""
        return (*filter(None, self.inputs), *self.captures)


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's main graph, or the body of a node. Every name in it is assigned once."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Array]
    """Initialisers and the values of Constant nodes, read-only. For an input, its default."""
    source_files: tuple[WeightFile, ...] = ()
    """The files that constants may be mapped from. An ONNX file is one only where no disk can be written."""
    scalars_take_any_shape: bool = False
    """Whether an input that is declared with no axes may be fed any shape, as ONNX Runtime allows."""

    def require_files_unchanged(self) -> None:
        """Raise if weights are mapped from a file that has since been overwritten. Call it around a run."""
        for file in self.source_files:
            file.require_unchanged()

    def __getstate__(self) -> dict[str, object]:
        """A pickled graph carries its weights, and so depends on no file."""
        self.require_files_unchanged()
        return vars(self) | {"source_files": ()}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        # The store also makes them read-only again, or an output that is a constant would not be copied.
        weights = WeightStore()
        vars(self)["constants"] = {name: weights.keep(array) for name, array in self.constants.items()}

    @cached_property
    def outer_names(self) -> tuple[str, ...]:
        """The names that the graph reads and does not define."""
        own = {*self.constants, *(value.name for value in self.inputs)}
        own.update(name for node in self.nodes for name in node.outputs if name)
        read = [name for node in self.nodes for name in node.reads] + [value.name for value in self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in own)
