"""Made-up feeds, for looking at a model when no real ones are at hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, suggestion
from kernelbay.graph.feeds import required_inputs
from kernelbay.graph.ir import Graph, ValueInfo
from kernelbay.limits import check_made_up
from kernelbay.tensors import Spec

_LENGTH, _SIDE, _COLOURS = 16, 224, 3


def sample_feeds(
    graph: Graph, shapes: Mapping[str, int | Sequence[int]], real: Mapping[str, Any]
) -> dict[str, Any]:
    """`real`, and the other inputs made up to match. `shapes` is by an input's name or a size's label."""
    labels = {size for info in graph.inputs for size in info.shape or () if isinstance(size, str)}
    declared = {info.name: info for info in graph.inputs}
    known_shapes = {n: feed.shape for n, feed in real.items() if n in declared and hasattr(feed, "shape")}
    sizes: dict[Any, int] = {}
    for name, given in {**known_shapes, **shapes}.items():
        if name in declared and not isinstance(given, int):
            sizes |= {
                label: size for label, size in zip(declared[name].shape or (), given) if label in labels
            }
        elif name in labels and isinstance(given, int):
            sizes[name] = given
        else:
            known = [*declared, *sorted(labels)]
            raise ArgumentError(
                f"cannot set {name!r} to {given}: give a shape for an input or one size for a label, "
                f"among {', '.join(known)}{'' if name in known else suggestion(name, known)}"
            )
    generator = np.random.default_rng(0)
    feeds = dict(real)
    for info in required_inputs(graph):
        if info.kind != "optional" and info.name not in real:
            shape = shapes[info.name] if info.name in shapes else _shape(info, sizes)
            feeds[info.name] = _sample(info, shape, generator)
    return feeds


def _shape(info: ValueInfo, sizes: dict[Any, int]) -> list[int]:
    """One example: a short sequence, or a picture."""
    if info.shape is None:
        raise ArgumentError(f"input {info.name!r} declares no shape: give it one, or give feeds")
    guesses = [1, _COLOURS, _SIDE, _SIDE] if len(info.shape) == 4 else [1, *[_LENGTH] * len(info.shape)]
    return [
        size if isinstance(size, int) else sizes.setdefault(size, guess) if size else guess
        for size, guess in zip(info.shape, guesses)
    ]


def _sample(info: ValueInfo, shape: Any, generator: np.random.Generator) -> Any:
    if info.kind != "tensor" or info.dtype is None or info.dtype.hasobject:
        raise ArgumentError(f"input {info.name!r} is not a tensor of numbers, so it needs a real feed")
    if any(size < 0 for size in shape):
        raise ArgumentError(f"the shape of input {info.name!r} has a negative size: {list(shape)}")
    check_made_up(Spec(tuple(shape), info.dtype))
    # 1 is a valid token, length and mask alike. Positive floats are valid scales and rates.
    if info.dtype.kind in "iub":
        return np.ones(shape, info.dtype)
    return np.asarray(generator.random(shape, np.float32)).astype(info.dtype)
