"""What each elementwise operator computes.

A formula takes the operator's inputs, and then its attributes by their own names and with their defaults.
"""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np

from kernelbay_cuda.routines.language import (
    HALF,
    ONE,
    ZERO,
    Number,
    float32,
    greater,
    inline,
    lesser,
    lone_sum,
    scalar,
)

_MINUS_ROOT_HALF = float32(-sqrt(0.5))
_GELU_SLOPE = float32(2 * sqrt(2 / pi))
_GELU_CUBIC = float32(0.044715)
_THREE = float32(3)
_SIX = float32(6)
_INT32_LIMIT = float32(2.0**31)


@inline
def _sigmoid(x: Number) -> Number:
    return ONE / (ONE + scalar.exp(-x))


@inline
def _clip_to_unit(x: Number) -> Number:
    return lesser(greater(x, ZERO), ONE)


def _to_integer(bits: int) -> Callable[[Number], Number]:
    """Make the cast of a float to an integer. As on the CPU, it saturates, and NaN gives 0."""
    limit = float32(2.0 ** (bits - 1))
    lowest = np.int64(-(2 ** (bits - 1)))
    highest = np.int64(2 ** (bits - 1) - 1)

    @inline
    def to_integer(x: Number) -> Number:
        if abs(x) < limit:
            return np.int64(x)
        if x > 0:
            return highest
        if x < 0:
            return lowest
        return np.int64(0)

    return to_integer


@inline
def _to_byte(x: Number) -> Number:
    """Cast a float to 8 bits as the reference does: it wraps within int32's range, and gives 0 beyond."""
    return np.int64(x) if abs(x) < _INT32_LIMIT else np.int64(0)


_EXPRESSIONS: dict[str, Callable[..., Number]] = {
    "Identity": lambda x: x,
    "Add": lambda a, b: lone_sum(a, b),
    "Sub": lambda a, b: lone_sum(a, -b),
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Pow": lambda x, y: scalar.pow(x, float32(y)),
    "Neg": lambda x: -x,
    "Abs": lambda x: abs(x),
    "Sqrt": lambda x: scalar.sqrt(x),
    "Reciprocal": lambda x: ONE / x,
    "Exp": lambda x: scalar.exp(x),
    "Log": lambda x: scalar.log(x),
    "Softplus": lambda x: greater(x, ZERO) + scalar.log1p(scalar.exp(-abs(x))),
    "Floor": lambda x: scalar.floor(x),
    "Ceil": lambda x: scalar.ceil(x),
    "Erf": lambda x: scalar.erf(x),
    "Tanh": lambda x: scalar.tanh(x),
    "Sin": lambda x: scalar.sin(x),
    "Cos": lambda x: scalar.cos(x),
    "Relu": lambda x: greater(x, ZERO),
    "PRelu": lambda x, slope: slope * x if x < ZERO else x,
    "LeakyRelu": lambda x, alpha=0.01: alpha * x if x < ZERO else x,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: _clip_to_unit(alpha * x + beta),
    "HardSwish": lambda x: x * _clip_to_unit((x + _THREE) / _SIX),
    "Swish": lambda x, alpha=1.0: x * _sigmoid(alpha * x),
    "Silu": lambda x: x * _sigmoid(x),
    # 1 + erf(u) and 1 + tanh(u) would cancel for negative u; these forms are equal and do not.
    "Gelu": lambda x: HALF * x * scalar.erfc(x * _MINUS_ROOT_HALF),
    "GeluTanh": lambda x: x * _sigmoid(_GELU_SLOPE * (x + _GELU_CUBIC * x * x * x)),
    "Clip": lambda x, low, high: lesser(greater(x, low), high),
    "Equal": lambda a, b: a == b,
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "IsNaN": lambda x: x != x,
    "Not": lambda x: not x,
    "And": lambda a, b: a & b,
    "Or": lambda a, b: a | b,
    "Where": lambda condition, x, y: x if condition else y,
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon=1e-5: (
        (x - mean) / scalar.sqrt(variance + epsilon) * scale + bias
    ),
    "ToFloat": lambda x: float32(x),
    "ToBool": lambda x: bool(x),
}
_FUNCTIONS: dict[str, Callable[..., Number]] = {
    "Max": greater,
    "Min": lesser,
    "Sigmoid": _sigmoid,
    "ToByte": _to_byte,
    "ToInt32": _to_integer(32),
    "ToInt64": _to_integer(64),
}
FORMULAS = {name: inline(expression) for name, expression in _EXPRESSIONS.items()} | _FUNCTIONS
