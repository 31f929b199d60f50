"""The compiled part."""

import numpy as np
from numba import njit

from kernelbay import Array


@njit(inline="always")
def beats(score: float, best: float) -> bool:
    """As in NumPy's argmax, the first NaN wins."""
    return (score > best) | ((score != score) & (best == best))


@njit(nogil=True)
def decode(emissions: Array, transitions: Array, tags: Array, by_rows: bool) -> Array:
    """Fill `tags`, and return each sequence's score."""
    batch, steps, count = emissions.shape
    totals = np.empty(batch, emissions.dtype)
    scores, best = np.empty(count, emissions.dtype), np.empty(count, emissions.dtype)
    came_from = np.empty((steps, count), np.int32)
    for sequence in range(batch):
        for j in range(count):
            scores[j] = emissions[sequence, 0, j]
        for step in range(1, steps):
            origin = came_from[step]
            for j in range(count):
                best[j], origin[j] = scores[0] + transitions[0, j], 0
            if by_rows:
                for i in range(1, count):
                    for j in range(count):
                        consider(scores[i] + transitions[i, j], i, j, best, origin)
            else:
                for j in range(count):
                    for i in range(1, count):
                        consider(scores[i] + transitions[i, j], i, j, best, origin)
            for j in range(count):
                scores[j] = best[j] + emissions[sequence, step, j]
        tag = 0
        for j in range(count):
            tag = j if beats(scores[j], scores[tag]) else tag
        totals[sequence] = scores[tag]
        for step in range(steps - 1, 0, -1):
            tags[sequence, step], tag = tag, came_from[step, tag]
        tags[sequence, 0] = tag
    return totals


@njit
def consider(score: float, i: int, j: int, best: Array, origin: Array) -> None:
    if beats(score, best[j]):
        best[j], origin[j] = score, i
