"""Operators that draw random numbers."""

from math import prod

import numpy as np

from kernelbay import Array
from kernelbay.ops import DType, Shape
from kernelbay_ref.common import reference, widened


def _generator(seed: float | None) -> "np.random.Generator | np.random.RandomState":
    """NumPy promises never to change RandomState's stream, so a seed means the same in every version."""
    if seed is None:
        return np.random.default_rng()
    if seed % 1 == 0:
        return np.random.RandomState(int(seed) % 2**32)
    return np.random.RandomState(int(np.float32(seed).view(np.uint32)))  # A fraction seeds by its bits.


def _scaled(drawn: Array, factor: float, offset: float, dtype: DType) -> Array:
    """It works in place, because filling new arrays would take as long as drawing the numbers did."""
    drawn *= factor
    drawn += offset
    return drawn.astype(dtype, copy=False)


def _box_muller(count: int) -> Array:
    """Standard normal float32s, in half the time of NumPy's own: each step here works on whole vectors."""
    generator = np.random.default_rng()
    pairs = (count + 1) // 2
    # In float32 the logarithm's argument would be so coarse as to cut the tails off.
    radii = np.sqrt(-2 * np.log(1 - generator.random(pairs)), dtype=np.float32)
    angles = generator.random(pairs, np.float32) * np.float32(2 * np.pi)
    drawn = np.empty((2, pairs), np.float32)
    np.cos(angles, out=drawn[0])
    np.sin(angles, out=drawn[1])
    drawn *= radii
    return drawn.reshape(-1)[:count]


@reference("RandomNormal", widen=False)
def normal(*, shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None) -> Array:
    if seed is None and dtype.itemsize < 8:
        return _scaled(_box_muller(prod(shape)).reshape(shape), scale, mean, dtype)
    return _scaled(np.asarray(_generator(seed).standard_normal(shape)), scale, mean, dtype)


@reference("RandomUniform", widen=False)
def uniform(*, shape: Shape, dtype: DType, low: float, high: float, seed: float | None) -> Array:
    drawn = _scaled(np.asarray(_generator(seed).random(shape)), high - low, low, dtype)
    # Rounding can reach `high`, which lies outside the range.
    drawn[drawn == np.array(high, dtype)] = np.array(low, dtype)
    return drawn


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
    draws = _generator(seed).random((len(x), sample_size))
    classes = np.empty(draws.shape, dtype)
    for logits, drawn, chosen in zip(x, draws, classes):  # One row at a time stays in cache.
        edges = np.exp(logits.astype(np.float64) - logits.max()).cumsum()
        chosen[...] = edges[:-1].searchsorted(drawn * edges[-1], "right")
    return classes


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
