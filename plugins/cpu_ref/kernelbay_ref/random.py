"""Operators that draw random numbers."""

import numpy as np

from kernelbay import Array
from kernelbay.ops import DType, Shape
from kernelbay_ref.common import reference, widened
from kernelbay_ref.softmax import softmax


def _generator(seed: float | None) -> "np.random.Generator | np.random.RandomState":
    """NumPy promises never to change RandomState's stream, so a seed means the same in every version."""
    if seed is None:
        return np.random.default_rng()
    if seed % 1 == 0:
        return np.random.RandomState(int(seed) % 2**32)
    return np.random.RandomState(int(np.float32(seed).view(np.uint32)))  # A fraction seeds by its bits.


@reference("RandomNormal", widen=False)
def normal(*, shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None) -> Array:
    return np.asarray(mean + scale * _generator(seed).standard_normal(shape)).astype(dtype)


@reference("RandomUniform", widen=False)
def uniform(*, shape: Shape, dtype: DType, low: float, high: float, seed: float | None) -> Array:
    drawn = np.asarray(low + (high - low) * _generator(seed).random(shape)).astype(dtype)
    # Rounding can reach `high`, which lies outside the range.
    return np.where(drawn == np.array(high, dtype), np.array(low, dtype), drawn)


@reference("RandomNormalLike", widen=False)
def normal_like(x: Array, *, dtype: DType | None, **parameters: float | None) -> Array:
    return normal(shape=x.shape, dtype=x.dtype if dtype is None else dtype, **parameters)


@reference("RandomUniformLike", widen=False)
def uniform_like(x: Array, *, dtype: DType | None, **parameters: float | None) -> Array:
    return uniform(shape=x.shape, dtype=x.dtype if dtype is None else dtype, **parameters)


@reference("Bernoulli", widen=False)
def bernoulli(x: Array, *, dtype: DType | None, seed: float | None) -> Array:
    return np.asarray(_generator(seed).random(x.shape) < widened(x), x.dtype if dtype is None else dtype)


@reference("Multinomial")
def multinomial(x: Array, *, dtype: DType, sample_size: int, seed: float | None) -> Array:
    edges = softmax(x.astype(np.float64), axis=1).cumsum(1)
    draws = _generator(seed).random((len(x), sample_size)) * edges[:, -1:]
    classes = [row[:-1].searchsorted(drawn, "right") for row, drawn in zip(edges, draws)]
    return np.array(classes, dtype).reshape(draws.shape)


@reference("Dropout", widen=False)
def dropout(
    x: Array, ratio: Array | None, training: Array | None, *, seed: int | None
) -> tuple[Array, Array]:
    if training is None or not training.item():
        return x, np.broadcast_to(True, x.shape)
    share = 0.5 if ratio is None else ratio.item()
    kept = np.asarray(_generator(seed).random(x.shape) >= share)
    factors = np.where(kept, 1 / (1 - share), 0.0)  # The definition multiplies, so a dropped NaN stays NaN.
    return (x.astype(np.float64) * factors).astype(x.dtype), kept
