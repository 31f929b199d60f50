"""Winograd's minimal filtering F(m, r): m outputs of an r-tap filter from m + r - 1 products.

    Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A

The polynomials are evaluated at 0, at ±root for each root, and at infinity, in that order.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from kernelbay import Array


def vanishing_at(roots: Sequence[float]) -> list[float]:
    """The product of (x² - root²), as coefficients of the powers of x², lowest first."""
    return [round(float(c), 12) for c in np.atleast_1d(np.poly(np.square(roots)))[::-1]]


class Algorithm(NamedTuple):
    outputs: int
    taps: int

    @property
    def side(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def roots(self) -> tuple[float, ...]:
        """Reciprocal roots this close to 1 give a quarter of the error of the usual 1 and 2."""
        return (1.0,) if self.side == 4 else (sqrt(0.5), sqrt(2))

    def filter_transform(self) -> Array:
        """G. Each row is divided by the value at its point of the matching row of Bᵀ."""
        points = [0.0, *(sign * root for root in self.roots for sign in (1, -1))]
        rows = [
            point ** np.arange(self.taps) / np.prod([point - other for other in points if other != point])
            for point in points
        ]
        return np.array([*rows, np.eye(self.taps)[-1]])
