"""The reference kernels share this decorator, and its handling of half precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from kernelbay import Array, kernel
from kernelbay.ops import DType, dtype_name

Function = Callable[..., Any]
"""A kernel's inputs, attributes and results differ from one operator to the next."""


def reference(op: str, *, widen: bool = True, domain: str = "") -> Callable[[Function], Function]:
    """Make a function the reference kernel of `op`. It can still be called as a function.

    With `widen`, half-precision inputs arrive as float32, and if the first input was one of them, float
    results are rounded once to its dtype. Kernels that only move data or choose their own dtypes turn it off.
    """

    def decorate(function: Function) -> Function:
        function.__doc__ = function.__doc__ or f"The definition of {op}, in NumPy."
        body = _in_single_precision(function) if widen else function
        return kernel(op, domain=domain, name="numpy", priority=0)(body)

    return decorate


def listed(x: Array) -> tuple[Any, ...]:
    """Return the elements of a small input, such as axes, as Python numbers."""
    return tuple(x.ravel().tolist())


def is_half(x: Array | None) -> bool:
    return isinstance(x, np.ndarray) and dtype_name(x.dtype) in ("float16", "bfloat16")


def widened(x: Array) -> Array:
    """Return `x` as float32 if it is in half precision, and otherwise as it is."""
    return x.astype(np.float32) if is_half(x) else x


def per_channel(values: Array, ndim: int) -> Array:
    """Shape a vector or a scalar to broadcast along axis 1 of an array with `ndim` axes."""
    return along_axis(values, 1, ndim)


def along_axis(values: Array, axis: int, ndim: int) -> Array:
    """Shape a vector or a scalar to broadcast along one axis of an array with `ndim` axes."""
    later_axes = ndim - 1 - axis
    return values.reshape((values.size,) + (1,) * later_axes)


def _in_single_precision(function: Function) -> Function:
    @wraps(function)
    def wrapper(*inputs: Any, **attributes: Any) -> Any:
        results = function(*map(widened, inputs), **attributes)
        if not inputs or not is_half(inputs[0]):
            return results
        if isinstance(results, tuple | list):
            return tuple(_rounded(y, inputs[0].dtype) for y in results)
        return _rounded(results, inputs[0].dtype)

    return wrapper


def _rounded(y: Array, dtype: DType) -> Array:
    """Round a float result. Indices and masks stay as they are."""
    return y.astype(dtype) if y.dtype.kind == "f" else y
