"""Scaling and normalising features, and distances between rows."""

import numpy as np

from kernelbay import Array
from kernelbay_ref.common import reference
from kernelbay_ref.tables import ML

_ELEMENTS_AT_ONCE = 2**20


@reference("Scaler", domain=ML)
def scaler(x: Array, *, offset: Array, scale: Array) -> Array:
    shifted = x.astype(np.float64) - offset.ravel().astype(np.float32)
    scaled: Array = shifted * scale.ravel().astype(np.float32)
    return scaled.astype(np.float32)


@reference("Normalizer", domain=ML)
def normalizer(x: Array, *, norm: str) -> Array:
    x = x.astype(np.float64)
    if norm == "MAX":
        divisor = x.max(axis=-1, keepdims=True, initial=-np.inf)
    else:
        divisor = np.linalg.norm(x, ord=1 if norm == "L1" else 2, axis=-1, keepdims=True)
    return np.where(divisor == 0, x, x / divisor).astype(np.float32)


@reference("CDist", domain="com.microsoft")
def distances(a: Array, b: Array, *, metric: str) -> Array:
    squares = squared_distances(a, b)
    return np.sqrt(squares) if metric == "euclidean" else squares


def squared_distances(a: Array, b: Array) -> Array:
    """From the differences. The quicker |a|² - 2ab + |b|² cancels for the nearest rows, which matter most."""
    squares = np.empty((len(a), len(b)), a.dtype)
    step = _ELEMENTS_AT_ONCE // max(b.size, 1) + 1
    for start in range(0, len(a), step):
        differences = a[start : start + step, None] - b
        squares[start : start + step] = np.einsum("ijk,ijk->ij", differences, differences)
    return squares
