"""Elementary functions of float64 vectors, for powers and for the scores of tabular models."""

import math
from functools import cache
from statistics import NormalDist

from kernelbay_numba.simd.math import polynomial
from kernelbay_numba.simd.values import Value, at_least, at_most, constant, fma, select, sqrt

# ln 2 in two parts. The first has few enough bits for its product with an exponent to be exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the lowest bits.
_ROUNDER = 1.5 * 2**52 + 1023
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # of √½
_EXP = [1 / math.factorial(power) for power in range(14)]  # e^r, for |r| ≤ ln(2) / 2
_ATANH = [2 / (2 * power + 1) for power in range(11)]  # 2 atanh(s) / s as a function of s², for |s| ≤ 0.172
# Probit is a smooth function of log(w + 4), where w = -log(4p(1 - p)) runs from 0 to about 700.
_PROBIT_SHIFT, _PROBIT_TERMS = 4.0, 68
_PROBIT_RANGE = (math.log(_PROBIT_SHIFT), math.log(_PROBIT_SHIFT + 700))


def _power_of_two(rounded: Value) -> Value:
    """2^n, from n + _ROUNDER."""
    return (rounded.bits_as("int64") << 52).bits_as("float64")


def exp(x: Value, terms: int = len(_EXP)) -> Value:
    """e^x, down through the subnormals and up to infinity. All terms give 2 units in the last place."""
    x = at_most(at_least(x, -746.0), 710.0)
    rounded = fma(x, math.log2(math.e), _ROUNDER)
    n = rounded - _ROUNDER
    reduced = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    # 2^n itself may not fit, so it is applied in two halves.
    half = fma(n, 0.5, _ROUNDER)
    return polynomial(reduced, _EXP[:terms]) * _power_of_two(half) * _power_of_two(rounded - half + _ROUNDER)


def logistic(x: Value) -> Value:
    result: Value = 1.0 / (exp(-x) + 1.0)
    return result


def tanh(x: Value) -> Value:
    """The hyperbolic tangent, with an absolute error of a few times 1e-16."""
    return fma(logistic(x * 2.0), 2.0, -1.0)


def log(x: Value, terms: int = len(_ATANH)) -> Value:
    """The logarithm of a positive number that is neither subnormal nor infinite."""
    bits = x.bits_as("int64") - _ROOT_HALF_BITS
    exponent = (bits >> 52).to("int32").to("float64")
    mantissa = ((bits & (2**52 - 1)) + _ROOT_HALF_BITS).bits_as("float64")
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return fma(exponent, math.log(2), ratio * polynomial(ratio * ratio, _ATANH[:terms]))


@cache
def _probit_series() -> list[float]:
    """The Chebyshev coefficients of probit(p) / ((2p - 1) √(w + 4)), which hardly changes with p."""

    def ratio(position: float) -> float:
        w = math.exp(position) - _PROBIT_SHIFT
        p = math.exp(-w) / (2 + 2 * math.sqrt(-math.expm1(-w)))
        return NormalDist().inv_cdf(p) / ((2 * p - 1) * math.sqrt(w + _PROBIT_SHIFT))

    def cosine(multiple: int) -> float:
        """The angle is reduced as an integer, since NumPy's own fit loses two digits to rounding."""
        return math.cos(math.pi * (multiple % (4 * _PROBIT_TERMS)) / (2 * _PROBIT_TERMS))

    low, high = _PROBIT_RANGE
    samples = {n: ratio(low + (high - low) * (1 + cosine(n)) / 2) for n in range(1, 2 * _PROBIT_TERMS, 2)}
    first, *others = (
        2 / _PROBIT_TERMS * math.fsum(sample * cosine(order * n) for n, sample in samples.items())
        for order in range(_PROBIT_TERMS)
    )
    return [first / 2, *others]


def probit(p: Value) -> Value:
    """The normal distribution's quantile, with a relative error below 2e-14 for p from 1e-300 on."""
    shifted = _PROBIT_SHIFT - log(at_least(p * (1.0 - p) * 4.0, 2.0**-1022))
    low, high = _PROBIT_RANGE
    position = fma(log(shifted), 2 / (high - low), (low + high) / (low - high))
    first, *middle, last = _probit_series()
    # Clenshaw's recurrence sums the series from its last term.
    current, previous = constant(last, p.kind), constant(0, p.kind)
    for coefficient in reversed(middle):
        current, previous = fma(position * 2.0, current, coefficient - previous), current
    quantile = fma(position, current, first - previous) * sqrt(shifted) * fma(p, 2.0, -1.0)
    at_the_ends = select(p == 0.0, -math.inf, select(p == 1.0, math.inf, p * math.nan))
    return select((p > 0.0) & (p < 1.0), quantile, at_the_ends)
