"""These functions keep indices and integers within their bounds."""

import numpy as np

from kernelbay import Array, OutOfRangeError
from kernelbay.ops import DType


def check_indices(name: str, indices: Array, size: int) -> None:
    """Raise unless each index lies in [0, size). None may count from the end."""
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        raise OutOfRangeError(f"{name} holds {outside[0]}, which is outside [0, {size - 1}]")


def saturated(x: Array, dtype: DType) -> Array:
    """Cast float64 values to one of NumPy's integer types, and stop at its limits."""
    limits = np.iinfo(dtype)
    # The largest 64-bit integers round up as floats, so they cannot come from a cast.
    return np.where(x >= limits.max, dtype.type(limits.max), np.maximum(x, limits.min).astype(dtype))
