"""Activations. Each comparison is written so that NaN takes the branch that keeps it."""

from math import pi, sqrt

import numpy as np

from kernelbay import Array
from kernelbay_ref.common import reference
from kernelbay_ref.special import erfc


@reference("Relu")
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@reference("Clip")
def clip(x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


@reference("Sigmoid")
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@reference("Gelu")
def gelu(x: Array, *, approximate: str) -> Array:
    # 1 + tanh(u) and 1 + erf(u) would cancel for negative u; these forms are equal and do not.
    if approximate == "tanh":
        return x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * erfc(x * -sqrt(0.5))


@reference("Swish")
def swish(x: Array, *, alpha: float) -> Array:
    return x * sigmoid(alpha * x)


@reference("SwiGLU")
def swiglu(a: Array, b: Array, *, alpha: float) -> Array:
    return swish(a, alpha=alpha) * b


@reference("GeGLU")
def geglu(a: Array, b: Array, *, approximate: str) -> Array:
    return gelu(a, approximate=approximate) * b


@reference("Softplus")
def softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


@reference("Softsign")
def softsign(x: Array) -> Array:
    return x / (1 + abs(x))


@reference("Mish")
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@reference("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    return np.clip(alpha * x + beta, 0, 1)


@reference("HardSwish")
def hard_swish(x: Array) -> Array:
    return x * np.clip((x + 3) / 6, 0, 1)


@reference("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * x, x)


@reference("PRelu")
def prelu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, slope * x, x)


@reference("Elu")
def elu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@reference("Celu")
def celu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@reference("Selu")
def selu(x: Array, *, alpha: float, gamma: float) -> Array:
    return gamma * elu(x, alpha=alpha)


@reference("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x <= alpha, 0, x)


@reference("Shrink")
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    moved = np.where(x < -lambd, x + bias, x - bias)
    return np.where((x >= -lambd) & (x <= lambd), 0, moved).astype(x.dtype, copy=False)
