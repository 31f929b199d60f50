"""The helpers that routines are written with. This is the one module that imports numba.cuda."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic

from kernelbay_cuda.driver import simulating
from kernelbay_cuda.launch import Argument, Axes, Pointer, View

__all__ = ["cuda", "float32"]

Part = TypeVar("Part", bound=Callable[..., object])

Number: TypeAlias = Any
"""A float, integer or boolean in a register. numba works out which, each time that it compiles a routine."""


class Elements(Protocol):
    """Memory that a routine indexes: a pointer to a tensor, or an array in shared or local memory."""

    def __getitem__(self, index: int) -> Number: ...

    def __setitem__(self, index: int, value: Number) -> None: ...


float32: Callable[[Number], Number] = np.float32
ZERO = float32(0)
HALF = float32(0.5)
ONE = float32(1)
INFINITY = float32(np.inf)

# The simulator runs routines as Python, where `math` would raise on an overflow, and return float64.
_SIMULATED_MATH = SimpleNamespace(
    ceil=np.ceil,
    cos=np.cos,
    erf=lambda x: float32(math.erf(x)),
    erfc=lambda x: float32(math.erfc(x)),
    exp=np.exp,
    floor=np.floor,
    log=np.log,
    log1p=np.log1p,
    pow=lambda x, y: float32(np.float_power(x, y)),  # `np.pow` takes a square root for 0.5, unlike C.
    sin=np.sin,
    sqrt=np.sqrt,
    tanh=np.tanh,
)
scalar = _SIMULATED_MATH if simulating() else math
"""The mathematical functions of a float32."""

WIDE_LOAD_BYTES = None if simulating() else 16
"""Shared memory with this alignment can be read four floats at a time. The simulator takes no alignment."""


def cooperative(function: Part) -> Part:
    """Mark a part of a routine that uses `cuda`. It is inlined, as a real call compiles only on a GPU."""
    inlined: Part = cuda.jit(device=True, inline="always")(function)
    return inlined


def inline(function: Part) -> Part:
    """Mark a part of a routine that only computes. The simulator can call such a part as it is."""
    return function if simulating() else cooperative(function)


@inline
def divide(index: int, size: int) -> tuple[int, int]:
    """Return the quotient and remainder, without the corrections that `divmod` makes for negative numbers."""
    quotient = int(np.int64(np.uint64(index) // np.uint64(size)))
    return quotient, index - quotient * size


@inline
def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def _offset(axes: Axes, index: int) -> int:
    total = 0
    rest = index
    for axis in range(len(axes.inner_sizes)):
        if axes.inner_sizes[axis] == 0:
            break
        rest, position = divide(rest, axes.inner_sizes[axis])
        total += position * axes.inner_strides[axis]
    return total + rest * axes.outer_stride


def _typed_offset(
    typing_context: object, axes: object, index: object
) -> tuple[object, Callable[..., object]]:
    signature = types.int64(axes, types.int64)

    def emit(context: Any, builder: object, signature: object, arguments: object) -> object:
        return context.compile_internal(builder, _offset, signature, arguments)

    return signature, emit


offset: Callable[[Axes, int], int] = _offset if simulating() else intrinsic(_typed_offset)
"""How many elements lie between the first place along some axes and the place with this index.

Routines use it dozens of times. So it is compiled once and left for LLVM to inline, which is far quicker at
that than numba is.
"""


@inline
def row_start(view: View, batch: int, row: int) -> int:
    """Return the offset of a row's first element, which the functions below take as `start`."""
    return offset(view.batch, batch) + offset(view.rows, row)


@inline
def load_as_stored(view: View, start: int, column: int) -> Number:
    return view.data[start + offset(view.columns, column)]


@inline
def load(view: View, start: int, column: int) -> Number:
    """Read an element as float32. Half precision is only stored, and never computed in."""
    return float32(load_as_stored(view, start, column))


@inline
def store(view: View, start: int, column: int, value: Number) -> None:
    view.data[start + offset(view.columns, column)] = value


@inline
def greater(a: Number, b: Number) -> Number:
    """Return the greater of two numbers, or NaN if either is NaN."""
    return a if (a > b) | (a != a) else b


@inline
def lesser(a: Number, b: Number) -> Number:
    """Return the lesser of two numbers, or NaN if either is NaN."""
    return a if (a < b) | (a != a) else b


@inline
def plus(a: Number, b: Number) -> Number:
    return a + b


def _typed_lone_sum(typing_context: object, a: object, b: object) -> tuple[object, Callable[..., object]]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> object:
        if signature.return_type != types.float32:
            return builder.add(*arguments)
        from numba.cuda import libdevice  # The simulator has none.

        return context.get_function(libdevice.fadd_rn, signature)(builder, arguments)

    result = types.int64 if isinstance(a, types.Integer) else types.float32
    return result(result, result), emit


lone_sum: Callable[[Number, Number], Number] = plus if simulating() else intrinsic(_typed_lone_sum)
"""The sum of two float32 numbers or two integers, which is never fused with a product that comes before it.

NVIDIA's compilers turn a · b + c into one instruction that does not round the product. Between two operators
that would show: x · x − x · x would be a rounding error, and its square root might be NaN.
"""


def signature_of(arguments: tuple[Argument, ...]) -> object:
    """Return numba's signature for a routine that takes a step's arguments."""
    return types.void(*[_numba_type(argument) for argument in arguments])


def _numba_type(argument: Argument) -> object:
    if isinstance(argument, Pointer):
        return types.CPointer(getattr(types, argument.dtype))
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in argument], type(argument))
    return types.float32 if isinstance(argument, float) else types.int64
