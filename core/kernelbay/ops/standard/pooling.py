"""Pooling: a maximum, mean or norm over each window."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, flag, index, operator, static
from kernelbay.ops.windows import OPTIONAL_INTS, WINDOW_ATTRIBUTES, sliding_window, transposed_window
from kernelbay.tensors import FLOATS, Spec

_ATTRIBUTES = {**WINDOW_ATTRIBUTES, "kernel_shape": Attribute("ints"), "ceil_mode": flag(0)}
_X = [Input("X", FLOATS)]


def _check_image(x: Spec) -> None:
    if x.ndim < 3:
        raise ShapeError("X needs a batch axis, a channel axis and at least one spatial axis")


def _check_power(p: int) -> None:
    if p < 1:
        raise ArgumentError(f"p must be positive, got {p}")


def _pooled(x: Spec, attributes: Mapping[str, Any]) -> Spec:
    _check_image(x)
    window = sliding_window(x.shape[2:], attributes["kernel_shape"], attributes)
    at_both_ends = window.extents + window.extents
    if any(pad >= extent for pad, extent in zip(attributes["pads"] or (), at_both_ends)):
        raise ArgumentError(
            f"pads {list(attributes['pads'])} must be smaller than the window, {list(window.extents)}"
        )
    if any(size == 0 for size in x.shape[2:]):
        raise ShapeError("X's spatial axes must not be empty")
    return Spec((*x.shape[:2], *window.output), x.dtype)


def _window_cases(**options: Any) -> Iterator[Case]:
    yield Case((1, 1, 1, 1), kernel_shape=[1, 1], **options)
    yield Case((2, 17, 6, 9), kernel_shape=[2, 2], strides=[2, 2], **options)
    yield Case((1, 16, 9, 12), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], **options)
    yield Case((1, 3, 7, 8), kernel_shape=[3, 2], dilations=[2, 3], pads=[2, 0, 1, 1], **options)
    yield Case((1, 3, 6, 5), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1, **options)
    yield Case((1, 2, 2, 5), kernel_shape=[3, 2], strides=[3, 3], pads=[1, 1, 1, 1], ceil_mode=1, **options)
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield Case((1, 2, 7, 6), kernel_shape=[2, 3], strides=[2, 2], auto_pad=auto_pad, **options)
    yield Case((2, 3, 19), kernel_shape=[4], strides=[3], **options)
    yield Case((1, 2, 4, 5, 6), kernel_shape=[2, 3, 2], strides=[1, 2, 2], **options)
    yield Case((0, 3, 4, 4), kernel_shape=[2, 2], **options)


def _window_work(call: Call) -> int:
    taps: int = prod(call.attributes["kernel_shape"])
    return call.outputs[0].size * taps


def _max_pool_cases() -> Iterator[Case]:
    yield from _window_cases()
    yield from _window_cases(outputs=2)
    yield Case((2, 2, 5, 7), kernel_shape=[2, 3], strides=[2, 2], storage_order=1, outputs=2)


@operator(
    "MaxPool",
    [Input("X", (*FLOATS, "int8", "uint8"))],
    attributes={**_ATTRIBUTES, "storage_order": flag(0)},
    cases=_max_pool_cases,
    work=_window_work,
)
def max_pool(x: Spec, **attributes: Any) -> list[Spec]:
    """Each window's largest element (NaN if it holds one), and the flat index in X where it first stands."""
    pooled = _pooled(x, attributes)
    return [pooled, Spec(pooled.shape, np.dtype(np.int64))]


@operator(
    "AveragePool",
    _X,
    attributes={**_ATTRIBUTES, "count_include_pad": flag(0)},
    family="reduction",
    cases=lambda: [*_window_cases(), *_window_cases(count_include_pad=1)],
    work=_window_work,
)
def average_pool(x: Spec, **attributes: Any) -> Spec:
    """Each window's mean. Pads count on request; what `ceil_mode` adds beyond them never does."""
    return _pooled(x, attributes)


@operator(
    "LpPool",
    _X,
    attributes={**_ATTRIBUTES, "p": Attribute("int", 2)},
    family="reduction",
    cases=lambda: [*_window_cases(), *(Case((1, 2, 5, 5), kernel_shape=[2, 3], p=p) for p in (1, 3))],
    work=_window_work,
)
def lp_pool(x: Spec, *, p: int, **attributes: Any) -> Spec:
    """Each window's p-norm."""
    _check_power(p)
    return _pooled(x, attributes)


def _pooled_globally(x: Spec) -> Spec:
    _check_image(x)
    return Spec(x.shape[:2] + (1,) * (x.ndim - 2), x.dtype)


def _global_cases() -> Iterator[Case]:
    return map(Case, [(1, 1, 1, 1), (2, 17, 7, 7), (1, 32, 3, 5), (3, 2, 65), (1, 2, 3, 4, 5), (0, 3, 2, 2)])


@operator("GlobalAveragePool", _X, family="reduction", cases=_global_cases)
def global_average_pool(x: Spec) -> Spec:
    """Each channel's mean."""
    return _pooled_globally(x)


@operator("GlobalMaxPool", _X, cases=_global_cases)
def global_max_pool(x: Spec) -> Spec:
    """Each channel's largest element, or NaN if it holds one."""
    return _pooled_globally(x)


@operator(
    "GlobalLpPool",
    _X,
    attributes={"p": Attribute("int", 2)},
    family="reduction",
    cases=lambda: [*_global_cases(), Case((2, 3, 4, 5), p=1), Case((2, 3, 4, 5), p=3)],
)
def global_lp_pool(x: Spec, *, p: int) -> Spec:
    """Each channel's p-norm."""
    _check_power(p)
    return _pooled_globally(x)


def _max_unpool_cases() -> Iterator[Case]:
    yield Case((1, 1, 2, 2), [[[[5, 2], [12, 15]]]], kernel_shape=[2, 2], strides=[2, 2])
    yield Case((1, 2, 2), [[[0, 2], [4, 5]]], kernel_shape=[3], strides=[2], pads=[1, 1])
    yield Case((2, 1, 2), [[[1, 3]], [[5, 7]]], [2, 1, 5], kernel_shape=[2], strides=[2])


@operator(
    "MaxUnpool",
    [Input("X", FLOATS), index("I"), static("output_shape", optional=True)],
    attributes={"kernel_shape": Attribute("ints"), "pads": OPTIONAL_INTS, "strides": OPTIONAL_INTS},
    cases=_max_unpool_cases,
)
def max_unpool(x: Spec, indices: Spec, output_shape: Spec | None, **attributes: Any) -> Spec:
    """Zeros, with X's elements put back at the flat indices that MaxPool gave."""
    _check_image(x)
    if indices.shape != x.shape:
        raise ShapeError("I must have X's shape")
    window = transposed_window(x.shape[2:], attributes["kernel_shape"], attributes)
    shape = tuple(output_shape.tolist()) if output_shape else (*x.shape[:2], *window.output)
    if len(shape) != x.ndim or shape[:2] != x.shape[:2] or any(size < 1 for size in shape[2:]):
        raise ShapeError("output_shape takes X's batch and channel sizes, then a size for each spatial axis")
    return Spec(shape, x.dtype)
