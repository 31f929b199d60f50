"""Putting a caller's arrays in the place of a model's own weights."""

from collections.abc import Mapping
from dataclasses import replace

from kernelbay.devices.intake import host_array
from kernelbay.errors import ArgumentError, DTypeError, ShapeError, suggestion
from kernelbay.graph.ir import Graph
from kernelbay.tensors import Array, Spec


def with_initializers(graph: Graph, initializers: Mapping[str, Array]) -> Graph:
    """The graph with copies of these arrays as its constants. Each must be of the type that it replaces."""
    if not isinstance(initializers, Mapping):
        raise ArgumentError(
            f"`initializers` takes a dict of arrays by name, got {type(initializers).__name__}"
        )
    constants = dict(graph.constants)
    for name, given in initializers.items():
        if name not in constants:
            raise ArgumentError(f"the model has no initializer {name!r}{suggestion(str(name), constants)}")
        array = host_array(given, f"initializer {name!r}")
        original = constants[name]
        if (array.shape, array.dtype) != (original.shape, original.dtype):
            kind = DTypeError if array.shape == original.shape else ShapeError
            raise kind(f"initializer {name!r} is {Spec.of(array)}, but the model's is {Spec.of(original)}")
        constants[name] = array.copy()
        constants[name].flags.writeable = False
    return replace(graph, constants=constants)
