"""Operators that shift and scale their input by its statistics."""

from math import prod
from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, as_dtype
from kernelbay_ref.common import reference, widened


def _mean(x: Array, axes: Shape) -> Any:
    """In float64, whose spare digits keep a large mean from swallowing the deviations."""
    return x.sum(axes, np.float64, keepdims=True) / prod(x.shape[axis] for axis in axes)


def _moments(x: Array, axes: Shape) -> tuple[Array, Array, Array]:
    """The deviations from the mean, the mean and the variance."""
    mean = _mean(x, axes)
    deviations = (x - mean).astype(x.dtype, copy=False)
    return deviations, mean.astype(x.dtype), _mean(np.square(deviations), axes).astype(x.dtype)


def _from_axis(x: Array, axis: int) -> Shape:
    return tuple(range(x.ndim))[axis:]


@reference("LayerNormalization", widen=False)
def layer_normalization(
    x: Array, scale: Array, bias: Array | None, *, axis: int, epsilon: float, stash_type: int
) -> Any:
    deviations, mean, variance = _moments(widened(x), _from_axis(x, axis))
    inverse = 1 / np.sqrt(variance + epsilon)
    y = deviations * inverse * widened(scale)
    y = y if bias is None else y + widened(bias)
    stashed = as_dtype(stash_type)
    return y.astype(x.dtype, copy=False), mean.astype(stashed), inverse.astype(stashed)


@reference("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int) -> Any:
    return x / np.sqrt(_mean(np.square(x), _from_axis(x, axis)) + epsilon).astype(x.dtype) * scale
