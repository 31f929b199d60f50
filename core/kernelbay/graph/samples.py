"""Made-up feeds, for looking at a model when no real ones are at hand."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kernelbay.errors import ArgumentError, suggestion
from kernelbay.graph.feeds import required_inputs
from kernelbay.graph.ir import Graph, ValueInfo
from kernelbay.limits import check_made_up
from kernelbay.tensors import Array, Spec

Shapes: TypeAlias = Mapping[str, int | Sequence[int]]
"""A shape by an input's name, or a dynamic size by its label."""

_SEQUENCE_LENGTH = 16
_PICTURE_SHAPE = (1, 3, 224, 224)


def sample_feeds(graph: Graph, shapes: Shapes, real: Mapping[str, Any]) -> dict[str, Any]:
    """`real`, and the other inputs made up to match."""
    sizes = sizes_by_label(graph, with_real_shapes(graph, shapes, real))
    generator = np.random.default_rng(0)
    feeds = dict(real)
    for info in required_inputs(graph):
        if info.kind != "optional" and info.name not in real:
            given = shapes.get(info.name)
            shape = guessed_shape(info, sizes) if given is None or isinstance(given, int) else given
            feeds[info.name] = _sample(info, shape, generator)
    return feeds


def with_real_shapes(graph: Graph, shapes: Shapes, real: Mapping[str, Any]) -> Shapes:
    """`shapes`, and those of the real feeds."""
    input_names = {info.name for info in graph.inputs}
    real_shapes = {
        name: feed.shape for name, feed in real.items() if name in input_names and hasattr(feed, "shape")
    }
    return {**real_shapes, **shapes}


def sizes_by_label(graph: Graph, shapes: Shapes) -> dict[str, int]:
    """What `shapes` says of the dynamic sizes, either directly or through the shape of an input."""
    declared = {info.name: info.shape or () for info in graph.inputs}
    labels = {size for shape in declared.values() for size in shape if isinstance(size, str)}
    sizes: dict[str, int] = {}
    for name, given in shapes.items():
        if name in declared and not isinstance(given, int):
            sizes |= {label: size for label, size in zip(declared[name], given) if isinstance(label, str)}
        elif name in labels and isinstance(given, int):
            sizes[name] = given
        else:
            known = [*declared, *sorted(labels)]
            raise ArgumentError(
                f"cannot set {name!r} to {given}: give a shape for an input or one size for a label, "
                f"among {', '.join(known)}{'' if name in known else suggestion(name, known)}"
            )
    return sizes


def guessed_shape(info: ValueInfo, sizes: dict[str, int]) -> list[int]:
    """A batch of one picture, for four axes, or of one short sequence. New labels are added to `sizes`."""
    if info.shape is None:
        raise ArgumentError(f"input {info.name!r} declares no shape: give it one, or give feeds")
    rank = len(info.shape)
    guesses = _PICTURE_SHAPE if rank == 4 else (1,) + (_SEQUENCE_LENGTH,) * (rank - 1)
    shape = []
    for declared, guess in zip(info.shape, guesses):
        if isinstance(declared, int):
            shape.append(declared)
        elif declared is None:
            shape.append(guess)
        else:
            shape.append(sizes.setdefault(declared, guess))
    return shape


# The annotation is quoted, since merely naming np.random imports it, which every model would wait for.
def _sample(info: ValueInfo, shape: Sequence[int], generator: "np.random.Generator") -> Array:
    if info.kind != "tensor" or info.dtype is None or info.dtype.hasobject:
        raise ArgumentError(f"input {info.name!r} is not a tensor of numbers, so it needs a real feed")
    if any(size < 0 for size in shape):
        raise ArgumentError(f"the shape of input {info.name!r} has a negative size: {list(shape)}")
    check_made_up(Spec(tuple(shape), info.dtype))
    # 1 is a valid token, length and mask alike. Positive floats are valid scales and rates.
    if info.dtype.kind in "iub":
        return np.ones(shape, info.dtype)
    return np.asarray(generator.random(shape, np.float32)).astype(info.dtype)
