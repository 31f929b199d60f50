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


def _by_channel(x: Array, values: Array) -> Array:
    return values.reshape(len(values), *[1] * (x.ndim - 2))


@reference("BatchNormalization", widen=False)
def batch_normalization(
    x: Array, *parameters: Array, epsilon: float, momentum: float, training_mode: int
) -> Any:
    scale, bias, mean, variance = (_by_channel(x, widened(values)) for values in parameters)
    statistics = []
    if training_mode:
        given = mean, variance
        _, mean, variance = _moments(widened(x), (0, *range(2, x.ndim)))
        running = [momentum * old + (1 - momentum) * new for old, new in zip(given, (mean, variance))]
        statistics = [values.ravel().astype(parameters[2].dtype) for values in (*running, mean, variance)]
    y = (widened(x) - mean) * (scale / np.sqrt(variance + epsilon)) + bias
    return y.astype(x.dtype, copy=False), *statistics


@reference("GroupNormalization")
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Any:
    deviations, _, variance = _moments(x.reshape(len(x), num_groups, prod(x.shape[1:]) // num_groups), (2,))
    standard = (deviations / np.sqrt(variance + epsilon)).reshape(x.shape)
    return standard * _by_channel(x, scale) + _by_channel(x, bias)


@reference("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Any:
    return group_normalization(x, scale, bias, num_groups=max(x.shape[1], 1), epsilon=epsilon)


@reference("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Any:
    norm = np.linalg.vector_norm(x.astype(np.float64), axis=axis, keepdims=True, ord=p)
    return (x / np.where(norm == 0, 1, norm)).astype(x.dtype)


@reference("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: Shape, epsilon: float) -> Any:
    deviations, _, variance = _moments(x, axes or tuple(range(x.ndim)))
    return deviations / (np.sqrt(variance) + epsilon)


@reference("LRN")
def local_response_normalization(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    nearby = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * nearby) ** beta
