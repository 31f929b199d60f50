"""Operators on values that are not tensors: sequences (lists), optionals (None if empty) and maps (dicts)."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, DTypeError, KernelbayError, OutOfRangeError, ShapeError
from kernelbay.graph.control_flow import single
from kernelbay.graph.groups import bodies_of, with_bodies
from kernelbay.graph.ir import Graph
from kernelbay.graph.maps import DictVectorizer, cast_map, class_names, zip_map
from kernelbay.ops.definition import qualified
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import normal_axis
from kernelbay.tensors import Array

_FORWARD = Op("Forward", domain="kernelbay")
"""Identity, for a value that may be a container."""


def _position(sequence: list[Array], position: Array, *, may_be_end: bool = False) -> int:
    """The non-negative index that `position` stands for."""
    index = single(position, "position")
    last = len(sequence) if may_be_end else len(sequence) - 1
    if not -len(sequence) <= index <= last:
        raise OutOfRangeError(f"position {index} is outside a sequence of {len(sequence)}")
    return index + len(sequence) if index < 0 else index


def _require_one_dtype(tensors: Iterable[Array]) -> None:
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) > 1:
        raise DTypeError(f"a sequence holds one dtype, got {', '.join(sorted(map(str, dtypes)))}")


def _construct(*tensors: Array) -> list[Array]:
    _require_one_dtype(tensors)
    return list(tensors)


def _insert(sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
    _require_one_dtype([*sequence[:1], tensor])
    index = len(sequence) if position is None else _position(sequence, position, may_be_end=True)
    return [*sequence[:index], tensor, *sequence[index:]]


def _erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    index = _position(sequence, np.array(-1) if position is None else position)
    return sequence[:index] + sequence[index + 1 :]


def _split(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    axis = normal_axis(axis, x.ndim)
    length = x.shape[axis]
    if split is not None and split.ndim:
        sizes = split.tolist()
    elif (step := 1 if split is None else int(split)) > 0:
        sizes = [min(step, length - start) for start in range(0, length, step)]
    else:
        raise ShapeError(f"split must be positive, got {step}")
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ShapeError(f"split {sizes} does not divide an axis of {length}")
    outer_axes = (slice(None),) * axis
    parts = [x[*outer_axes, start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
    return [part.squeeze(axis) for part in parts] if split is None and not keepdims else parts


def _concat(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


def _element(optional: Any) -> Any:
    if optional is None:
        raise ArgumentError("the optional is empty")
    return optional


_GIVE_TENSORS: dict[str, Callable[..., Any]] = {
    "ConcatFromSequence": _concat,
    "OptionalHasElement": lambda optional=None: np.array(optional is not None),
    "SequenceAt": lambda sequence, position: sequence[_position(sequence, position)],
    "SequenceLength": lambda sequence: np.array(len(sequence), np.int64),
    "ai.onnx.ml.CastMap": cast_map,
    "ai.onnx.ml.DictVectorizer": lambda x, **attributes: DictVectorizer(**attributes)(x),
    "kernelbay.ClassNames": class_names,
}
_GIVE_CONTAINERS: dict[str, Callable[..., Any]] = {
    "Optional": lambda value=None, type=None: value,
    "OptionalGetElement": _element,
    "SequenceConstruct": _construct,
    "SequenceEmpty": lambda dtype=None: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SplitToSequence": _split,
    "ai.onnx.ml.ZipMap": zip_map,
    "kernelbay.Forward": lambda value: value,
}
CONTAINER_OPS = _GIVE_TENSORS | _GIVE_CONTAINERS


def run_container_op(name: str, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
    """The one output of an operator in `CONTAINER_OPS`."""
    return run_container_function(partial(CONTAINER_OPS[name], **attributes), *inputs)


def run_container_function(function: Callable[..., Any], *inputs: Any) -> Any:
    """The result of such an operator whose attributes are bound. Python's own errors become ours."""
    try:
        return function(*inputs)
    except KernelbayError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        raise ArgumentError(f"cannot take these inputs and attributes: {error}") from error


def tensors_in(value: Any) -> list[Array]:
    """A tensor, or a container's contents as tensors. Maps give one of keys and one of values."""
    if isinstance(value, Mapping):
        value = [value]
    if not isinstance(value, list):
        return [] if value is None else [np.asarray(value)]
    if value and isinstance(value[0], Mapping):
        pairs = [pair for element in value for pair in sorted(element.items())]
        return [
            np.array([key for key, _ in pairs], object),
            np.array([held for _, held in pairs], np.float32),
        ]
    return [tensor for element in value for tensor in tensors_in(element)]


def with_containers_marked(graph: Graph, outer_containers: Collection[str] = ()) -> Graph:
    """The graph with Identity kept for tensors alone, so that a node's operator tells who can run it.

    An Identity of a value that may be a container becomes `kernelbay.Forward`.
    """
    may_be_container = set(outer_containers)
    may_be_container.update(info.name for info in graph.inputs if info.kind != "tensor" or info.dtype is None)
    nodes = []
    for node in graph.nodes:
        if node.subgraphs:
            captured = may_be_container.intersection(node.captures)
            bodies = {key: with_containers_marked(body, captured) for key, body in bodies_of(node).items()}
            node = with_bodies(node, bodies)
        elif (
            node.op.name == "Identity" and not node.op.domain and not may_be_container.isdisjoint(node.inputs)
        ):
            node = replace(node, op=_FORWARD)
        if node.subgraphs or qualified(node.op.domain, node.op.name) in _GIVE_CONTAINERS:
            may_be_container.update(filter(None, node.outputs))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
