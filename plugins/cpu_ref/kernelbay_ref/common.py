"""What the reference kernels share: their decorator, and the handling of half precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from kernelbay import Array, kernel
from kernelbay.ops import dtype_name

Function = Callable[..., Any]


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
    """The elements of a small input, such as axes, as Python numbers."""
    return tuple(x.ravel().tolist())


def is_half(x: Any) -> bool:
    return isinstance(x, np.ndarray) and dtype_name(x.dtype) in ("float16", "bfloat16")


def widened(x: Array) -> Array:
    """`x` as float32 if it is in half precision, and otherwise as it is."""
    return x.astype(np.float32) if is_half(x) else x


def _in_single_precision(function: Function) -> Function:
    @wraps(function)
    def wrapper(*inputs: Any, **attributes: Any) -> Any:
        results = function(*map(widened, inputs), **attributes)
        if not inputs or not is_half(inputs[0]):
            return results
        several = results if isinstance(results, tuple | list) else [results]
        rounded = tuple(y.astype(inputs[0].dtype) if y.dtype.kind == "f" else y for y in several)
        return rounded if several is results else rounded[0]

    return wrapper
