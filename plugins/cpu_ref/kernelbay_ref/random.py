"""Operators that draw random numbers."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import DType, Shape
from kernelbay_ref.common import reference, widened
from kernelbay_ref.softmax import softmax


def _generator(seed: float | None) -> Any:
    """NumPy promises never to change RandomState's stream, so a seed means the same in every version."""
    if seed is None:
        return np.random.default_rng()
    return np.random.RandomState(int(seed) % 2**32 if seed % 1 == 0 else np.float32(seed).view(np.uint32))


@reference("RandomNormal", widen=False)
def normal(*, shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None) -> Any:
    return np.asarray(mean + scale * _generator(seed).standard_normal(shape)).astype(dtype)


@reference("RandomUniform", widen=False)
def uniform(*, shape: Shape, dtype: DType, low: float, high: float, seed: float | None) -> Any:
    drawn = np.asarray(low + (high - low) * _generator(seed).random(shape)).astype(dtype)
    return np.where(drawn == np.array(high, dtype), np.array(low, dtype), drawn)  # rounding can reach `high`


@reference("RandomNormalLike", widen=False)
def normal_like(x: Array, *, dtype: DType | None, **parameters: Any) -> Any:
    return normal(shape=x.shape, dtype=x.dtype if dtype is None else dtype, **parameters)


@reference("RandomUniformLike", widen=False)
def uniform_like(x: Array, *, dtype: DType | None, **parameters: Any) -> Any:
    return uniform(shape=x.shape, dtype=x.dtype if dtype is None else dtype, **parameters)


@reference("Bernoulli", widen=False)
def bernoulli(x: Array, *, dtype: DType | None, seed: float | None) -> Any:
    return np.asarray(_generator(seed).random(x.shape) < widened(x), x.dtype if dtype is None else dtype)


@reference("Multinomial")
def multinomial(x: Array, *, dtype: DType, sample_size: int, seed: float | None) -> Any:
    edges = softmax(x.astype(np.float64), axis=1).cumsum(1)
    draws = _generator(seed).random((len(x), sample_size)) * edges[:, -1:]
    classes = [row[:-1].searchsorted(drawn, "right") for row, drawn in zip(edges, draws)]
    return np.array(classes, dtype).reshape(draws.shape)


@reference("Dropout", widen=False)
def dropout(x: Array, ratio: Array | None, training: Array | None, *, seed: int | None) -> Any:
    if training is None or not training.item():
        return x, np.broadcast_to(True, x.shape)
    share = 0.5 if ratio is None else ratio.item()
    kept = _generator(seed).random(x.shape) >= share
    return (x.astype(np.float64) * kept / (1 - share)).astype(x.dtype), kept
