"""What each elementwise operator computes. Attributes follow the inputs, with the operator's defaults."""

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
    plus,
    scalar,
)

_MINUS_ROOT_HALF, _GELU_SLOPE, _GELU_CUBIC = map(float32, (-sqrt(0.5), 2 * sqrt(2 / pi), 0.044715))
_THREE, _SIX = float32(3), float32(6)


@inline
def _sigmoid(x: Number) -> Number:
    return ONE / (ONE + scalar.exp(-x))


@inline
def _unit(x: Number) -> Number:
    return lesser(greater(x, ZERO), ONE)


def _to_integer(bits: int) -> Callable[[Number], Number]:
    """As on the CPU, a float outside the range saturates and NaN gives 0."""
    limit = float32(2.0 ** (bits - 1))
    zero, lowest, highest = map(np.int64, (0, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
    return inline(
        lambda x: np.int64(x) if abs(x) < limit else highest if x > 0 else lowest if x < 0 else zero
    )


_TABLE: dict[str, Callable[..., Number]] = {
    "Identity": lambda x: x,
    "Sub": lambda a, b: a - b,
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
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: _unit(alpha * x + beta),
    "HardSwish": lambda x: x * _unit((x + _THREE) / _SIX),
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
FORMULAS: dict[str, Callable[..., Number]] = {
    **{name: inline(formula) for name, formula in _TABLE.items()},
    "Add": plus,
    "Max": greater,
    "Min": lesser,
    "Sigmoid": _sigmoid,
    **{f"ToInt{bits}": _to_integer(bits) for bits in (32, 64)},
}
