"""Changes of element type."""

import numpy as np

from kernelbay import ArgumentError, Array
from kernelbay.ops import INTEGERS, DType, dtype_name
from kernelbay_ref.common import reference

_NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")
_LARGEST = {
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
}


@reference("Cast", widen=False)
def cast(x: Array, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    source, target = dtype_name(x.dtype), dtype_name(to)
    if source == target:
        return x
    if x.dtype.hasobject:
        x = _parsed(x, whole=target in INTEGERS + _NARROW_INTEGERS)
    elif x.dtype.type.__module__ != "numpy":  # Not every pair of ml_dtypes' types has a cast.
        x = x.astype(np.int8 if source in _NARROW_INTEGERS else np.float32)
    if to.hasobject:
        return _printed(x)
    if target == "float8_e8m0fnu":
        return _power_of_two(x, saturate, round_mode).view(to)
    if target in _LARGEST and saturate:
        largest = _LARGEST[target]
        x = np.clip(x, -largest, largest)
    if x.dtype.kind == "f" and target in ("int32", "int64"):
        return _saturated(x.astype(np.float64), to)
    if target in _NARROW_INTEGERS:  # By way of int64, a float is truncated and then wraps.
        x = x.astype(np.int64)
    return x.astype(to)


@reference("CastLike", widen=False)
def cast_like(x: Array, target: Array, *, saturate: int, round_mode: str) -> Array:
    return cast(x, to=target.dtype, saturate=saturate, round_mode=round_mode)


@reference("BitCast", widen=False)
def bit_cast(x: Array, *, to: DType) -> Array:
    return x.view(to)


def _saturated(x: Array, to: DType) -> Array:
    """ONNX leaves NaN and overflow open, and NumPy's answers vary with the processor."""
    limits = np.iinfo(to)
    bound = -float(limits.min)  # This power of two is exact as a float, which the largest integer is not.
    inside = np.where(np.abs(x) < bound, x, 0).astype(to)
    return np.where(x >= bound, limits.max, np.where(x <= -bound, limits.min, inside))


def _parsed(texts: Array, *, whole: bool) -> Array:
    numbers = [_number(text, whole) for text in texts.flat]
    return np.array(numbers, np.uint64 if whole else np.float64).reshape(texts.shape)


def _number(text: str, whole: bool) -> float:
    from decimal import Decimal  # Unlike float, it keeps all 64 bits of an integer.

    try:
        number = float(text)
        if not whole:
            return number
        has_lost_digits = 2**53 <= abs(number) <= 2**64
        return int(Decimal(text) if has_lost_digits else number) % 2**64
    except (ValueError, TypeError, ArithmeticError):
        raise ArgumentError(f"cannot read {text!r} as {'an integer' if whole else 'a number'}") from None


def _printed(x: Array) -> Array:
    if x.dtype.kind == "f":
        names = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        plain = [np.format_float_positional(value, trim="-") for value in x.flat]
        texts = [names.get(text, text) for text in plain]
    else:
        texts = [str(int(value)) for value in x.flat]
    return np.array(texts, object).reshape(x.shape)


def _power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """Return the bits of float8_e8m0fnu: an exponent plus 127, or 255 for NaN. It has no sign and no zero."""
    size = np.abs(x.astype(np.float64))
    bounded = np.clip(size, 2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(bounded)  # The fraction is in [1/2, 1).
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    lost = np.isnan(size) if saturate else size != bounded
    biased = np.where(rounds_up, exponent, exponent - 1) + 127
    return np.where(lost, 255, biased).astype(np.uint8)
