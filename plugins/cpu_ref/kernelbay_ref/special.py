"""The error function and its complement on arrays, which NumPy lacks.

Both are Taylor series around the nearest point of a fine grid, where Python's own functions give the values.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from kernelbay import Array

_POINTS_PER_UNIT = 128
_LIMIT = 28  # erfc underflows in float64 before this.
_TERMS = 12


def erf(x: Array) -> Array:
    return np.copysign(_evaluate(_coefficients(math.erf, 1), x), x)


def erfc(x: Array) -> Array:
    """Return 1 - erf(x), keeping its relative accuracy where it is tiny."""
    return _evaluate(_coefficients(math.erfc, -1), x)


@cache
def _coefficients(function: Callable[[float], float], sign: int) -> Array:
    """Row n holds the series' nth coefficient at each point."""
    points = np.arange(-_LIMIT * _POINTS_PER_UNIT, _LIMIT * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    rows = [np.array([function(point) for point in points.tolist()])]
    # The derivative g = ±2/√π · exp(-x²) obeys g' = -2xg, which gives each of its terms from the last two.
    before, term = np.zeros_like(points), sign * 2 / math.sqrt(math.pi) * np.exp(-points * points)
    for n in range(1, _TERMS):
        rows.append(term / n)
        before, term = term, -2 * (points * term + before) / n
    return np.stack(rows)


def _evaluate(coefficients: Array, x: Array) -> Array:
    bounded = np.clip(x, -_LIMIT, _LIMIT, dtype=np.float64)
    nearest = np.rint(bounded * _POINTS_PER_UNIT)
    offset = bounded - nearest / _POINTS_PER_UNIT  # NaN reaches the result through this.
    column = np.nan_to_num(nearest).astype(np.intp) + _LIMIT * _POINTS_PER_UNIT
    total: Array = np.zeros_like(offset)
    terms = _TERMS if x.dtype == np.float64 else _TERMS // 2
    for row in reversed(coefficients[:terms]):  # This is Horner's rule.
        total *= offset
        total += row.take(column)
    return total.astype(x.dtype, copy=False)
