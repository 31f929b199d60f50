"""Operators that shift and scale their input by its statistics."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, as_dtype
from kernelbay_ref.common import per_channel, reference, widened


def _mean(x: Array, axes: Shape) -> Array:
    return x.sum(axes, np.float64, keepdims=True) / prod(x.shape[axis] for axis in axes)


def _mean_square(x: Array, axes: Shape) -> Array:
    """The squares are float64, because those of large float32 values overflow, and of small ones vanish."""
    return _mean(np.square(x, dtype=np.float64), axes)


class _Moments(NamedTuple):
    """These are float64, whose spare digits keep a large mean from swallowing the deviations."""

    mean: Array
    deviations: Array
    variance: Array


def _moments(x: Array, axes: Shape) -> _Moments:
    mean = _mean(x, axes)
    deviations = x - mean
    return _Moments(mean=mean, deviations=deviations, variance=_mean_square(deviations, axes))


def _from_axis(x: Array, axis: int) -> Shape:
    return tuple(range(x.ndim))[axis:]


@reference("LayerNormalization", widen=False)
def layer_normalization(
    x: Array, scale: Array, bias: Array | None, *, axis: int, epsilon: float, stash_type: int
) -> list[Array]:
    moments = _moments(widened(x), _from_axis(x, axis))
    inverse_deviation = 1 / np.sqrt(moments.variance + epsilon)
    y = moments.deviations * inverse_deviation * widened(scale)
    if bias is not None:
        y = y + widened(bias)
    stashed = as_dtype(stash_type)
    return [y.astype(x.dtype, copy=False), moments.mean.astype(stashed), inverse_deviation.astype(stashed)]


@reference("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int) -> Array:
    return x / np.sqrt(_mean_square(x, _from_axis(x, axis)) + epsilon).astype(x.dtype) * scale


@reference("BatchNormalization", widen=False)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    input_mean: Array,
    input_variance: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Array]:
    def by_channel(values: Array) -> Array:
        # The parameters have dtypes of their own, and a narrower one must not round a float64 result.
        values = widened(values)
        return per_channel(values.astype(np.float64) if x.dtype == np.float64 else values, x.ndim)

    mean, variance = by_channel(input_mean), by_channel(input_variance)
    statistics = []
    if training_mode:
        batch = _moments(widened(x), (0, *range(2, x.ndim)))
        running_mean = momentum * mean + (1 - momentum) * batch.mean
        running_variance = momentum * variance + (1 - momentum) * batch.variance
        mean, variance = batch.mean, batch.variance
        statistics = [running_mean, running_variance, mean, variance]
    y = (widened(x) - mean) * (by_channel(scale) / np.sqrt(variance + epsilon)) + by_channel(bias)
    return [y.astype(x.dtype, copy=False)] + [
        values.ravel().astype(input_mean.dtype) for values in statistics
    ]


@reference("GroupNormalization")
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Array:
    moments = _moments(x.reshape(len(x), num_groups, prod(x.shape[1:]) // num_groups), (2,))
    standard = (moments.deviations / np.sqrt(moments.variance + epsilon)).astype(x.dtype).reshape(x.shape)
    return standard * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)


@reference("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return group_normalization(x, scale, bias, num_groups=max(x.shape[1], 1), epsilon=epsilon)


@reference("LpNormalization")
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    norm = np.linalg.vector_norm(x.astype(np.float64), axis=axis, keepdims=True, ord=p)
    return (x / np.where(norm == 0, 1, norm)).astype(x.dtype)


@reference("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: Shape, epsilon: float) -> Array:
    moments = _moments(x, axes or tuple(range(x.ndim)))
    return (moments.deviations / (np.sqrt(moments.variance) + epsilon)).astype(x.dtype)


@reference("LRN")
def local_response_normalization(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    widths = [(0, 0)] * x.ndim
    widths[1] = ((size - 1) // 2, size // 2)
    squares = np.pad(np.square(x, dtype=np.float64), widths)
    nearby = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return (x / (bias + alpha / size * nearby) ** beta).astype(x.dtype)
