"""Arithmetic, functions, comparisons and logic."""

from functools import reduce

import numpy as np

from kernelbay import Array
from kernelbay_ref import special
from kernelbay_ref.common import Function, reference


def _unary(op: str, function: Function) -> Function:
    # A kernel's signature says what it takes, and a NumPy ufunc's says too much. So each is wrapped.
    return reference(op)(lambda x: function(x))


def _binary(op: str, function: Function) -> Function:
    return reference(op)(lambda a, b: function(a, b))


def _variadic(op: str, function: Function) -> Function:
    return reference(op)(lambda *inputs: reduce(function, inputs))


add = _binary("Add", np.add)
sub = _binary("Sub", np.subtract)
mul = _binary("Mul", np.multiply)
minimum = _variadic("Min", np.minimum)
maximum = _variadic("Max", np.maximum)
total = _variadic("Sum", np.add)


@reference("Mean")
def mean(*inputs: Array) -> Array:
    # In the inputs' own dtype, the sum could overflow where the mean does not.
    sums = reduce(np.add, (x.astype(np.float64) for x in inputs))
    return (sums / len(inputs)).astype(inputs[0].dtype)


@reference("Div")
def div(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    # Without its remainder, the quotient is whole, so rounding down is the same as truncating.
    return (a - np.fmod(a, b)) // b


@reference("Mod")
def mod(a: Array, b: Array, *, fmod: int) -> Array:
    return np.fmod(a, b) if fmod else np.mod(a, b)


@reference("Pow")
def power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f" or y.dtype.kind == "f":
        if x.dtype.kind == "f" and np.any(y == 0.5):
            # For a lone exponent of 0.5, NumPy takes a square root, which is NaN at minus infinity.
            x = np.where((x == -np.inf) & (y == 0.5), np.inf, x)
        return np.power(x, y).astype(x.dtype, copy=False)
    # Unsigned powers wrap as signed ones do, and NumPy takes every exponent for them.
    wrapped = np.power(x.astype(np.uint64), y.astype(np.uint64)).astype(x.dtype)
    return np.where((y < 0) & (abs(x) != 1), 0, wrapped)


absolute = _unary("Abs", np.abs)
negative = _unary("Neg", np.negative)
sign = _unary("Sign", np.sign)
floor = _unary("Floor", np.floor)
ceil = _unary("Ceil", np.ceil)
rounded = _unary("Round", np.rint)
reciprocal = _unary("Reciprocal", np.reciprocal)
sqrt = _unary("Sqrt", np.sqrt)
exp = _unary("Exp", np.exp)
expm1 = _unary("Expm1", np.expm1)
log = _unary("Log", np.log)
log1p = _unary("Log1p", np.log1p)
erf = _unary("Erf", special.erf)
sin = _unary("Sin", np.sin)
cos = _unary("Cos", np.cos)
tan = _unary("Tan", np.tan)
asin = _unary("Asin", np.arcsin)
acos = _unary("Acos", np.arccos)
atan = _unary("Atan", np.arctan)
sinh = _unary("Sinh", np.sinh)
cosh = _unary("Cosh", np.cosh)
tanh = _unary("Tanh", np.tanh)
asinh = _unary("Asinh", np.arcsinh)
acosh = _unary("Acosh", np.arccosh)
atanh = _unary("Atanh", np.arctanh)

equal = _binary("Equal", np.equal)
less = _binary("Less", np.less)
less_or_equal = _binary("LessOrEqual", np.less_equal)
greater = _binary("Greater", np.greater)
greater_or_equal = _binary("GreaterOrEqual", np.greater_equal)
is_nan = _unary("IsNaN", np.isnan)


@reference("IsInf")
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))


logical_not = _unary("Not", np.logical_not)
logical_and = _binary("And", np.logical_and)
logical_or = _binary("Or", np.logical_or)
logical_xor = _binary("Xor", np.logical_xor)
bitwise_not = _unary("BitwiseNot", np.invert)
bitwise_and = _binary("BitwiseAnd", np.bitwise_and)
bitwise_or = _binary("BitwiseOr", np.bitwise_or)
bitwise_xor = _binary("BitwiseXor", np.bitwise_xor)


@reference("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    return x << y if direction == "LEFT" else x >> y


@reference("Where", widen=False)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)
