"""The one module that imports numba.cuda, and the words that routines are written in."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import cuda
from numba.cuda import types

from kernelbay_cuda.driver import simulating
from kernelbay_cuda.launch import Axes, Pointer, View

__all__ = ["cuda", "float32"]

F = TypeVar("F", bound=Callable[..., Any])
Number = Any
float32: Any = np.float32
ZERO, HALF, ONE, INFINITY = map(float32, (0, 0.5, 1, np.inf))

scalar: Any = math
"""Functions of one float32. Python's own would raise on the simulator, and return float64."""
if simulating():
    from types import SimpleNamespace

    scalar = SimpleNamespace(
        **{
            name: getattr(np, name)
            for name in ("exp", "log", "log1p", "floor", "ceil", "sqrt", "tanh", "sin", "cos", "pow")
        },
        erf=lambda x: float32(math.erf(x)),
        erfc=lambda x: float32(math.erfc(x)),
    )


def cooperative(function: F) -> F:
    """A part of a routine that uses `cuda`. It is inlined: a real call compiles only where there is a GPU."""
    inlined: F = cuda.jit(device=True, inline="always")(function)
    return inlined


def inline(function: F) -> F:
    """A part of a routine that only computes, which the simulator can call as it is."""
    return function if simulating() else cooperative(function)


@inline
def divide(index: int, size: int) -> tuple[int, int]:
    """`divmod` without the corrections for negative numbers."""
    quotient = int(np.int64(np.uint64(index) // np.uint64(size)))
    return quotient, index - quotient * size


@inline
def offset(axes: Axes, index: int) -> int:
    total, rest = 0, index
    for back in range(1, len(axes.sizes)):
        axis = len(axes.sizes) - back
        rest, position = divide(rest, axes.sizes[axis])
        total += position * axes.strides[axis]
    return total + rest * axes.strides[0]


@inline
def row_start(view: View, batch: int, row: int) -> int:
    return offset(view.batch, batch) + offset(view.rows, row)


@inline
def load(view: View, start: int, column: int) -> Number:
    """Half precision is only stored: all arithmetic is in float32."""
    return float32(view.data[start + offset(view.columns, column)])


@inline
def greater(a: Number, b: Number) -> Number:
    """NaN wins."""
    return a if (a > b) | (a != a) else b


@inline
def lesser(a: Number, b: Number) -> Number:
    return a if (a < b) | (a != a) else b


@inline
def plus(a: Number, b: Number) -> Number:
    return a + b


def signature_of(arguments: tuple[Any, ...]) -> Any:
    return types.void(*map(_type_of, arguments))


def _type_of(argument: Any) -> Any:
    if isinstance(argument, Pointer):
        return types.CPointer(getattr(types, argument.dtype))
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_type_of(item) for item in argument], type(argument))
    return types.float32 if isinstance(argument, float) else types.int64
