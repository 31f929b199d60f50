"""Element types, and what is known of a tensor before anything runs."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""A NumPy array of any shape and dtype."""
DType: TypeAlias = np.dtype[Any]
"""A NumPy dtype."""
Shape: TypeAlias = tuple[int, ...]
"""The size of each axis. Strides and lists of axes have this type too."""
Tensor: TypeAlias = Any
"""An array on any device: it has `shape`, `dtype` and byte `strides`, and off the host may be `read_only`."""

PLAIN = "plain"
CHANNELS_LAST = "channels_last"
"""The name of the layout in which axis 1 is innermost in memory. Shapes stay in ONNX's order."""
LAYOUTS = (PLAIN, CHANNELS_LAST)

# Types go by name, so that listing bfloat16 does not import ml_dtypes.
FLOATS = ("float32", "float64", "float16", "bfloat16")
"""The names of the floating-point dtypes of 16 bits or more."""
SIGNED = ("int64", "int32", "int16", "int8")
"""The names of the signed integer dtypes of 8 bits or more."""
UNSIGNED = ("uint64", "uint32", "uint16", "uint8")
"""The names of the unsigned integer dtypes of 8 bits or more."""
INTEGERS = SIGNED + UNSIGNED
"""The names of the integer dtypes of 8 bits or more."""
NUMBERS = FLOATS + INTEGERS
"""The names in `FLOATS` and `INTEGERS`."""
INDICES = ("int64", "int32")
"""The names of the dtypes that an index may have."""
BOOL = ("bool",)
"""The name of the boolean dtype, as a group of one."""
STRING = ("object",)
FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
"""The names of the 8-bit floats that have a sign and a mantissa."""
NARROW = (
    *(*FLOAT8, "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"),
)
EVERY = NUMBERS + BOOL + STRING + NARROW + ("complex64", "complex128")
"""The names of all the dtypes that a tensor may have. Text is `object`, and narrow types are included."""
WIDE = tuple(name for name in EVERY if name not in NARROW)


@cache
def dtype_name(dtype: DType) -> str:
    """`dtype.name`, which NumPy works out afresh in Python on every access."""
    return dtype.name


@cache
def dtype_named(name: str) -> DType:
    """Return the dtype of this name, which may be one that only `ml_dtypes` has, such as bfloat16."""
    if name == "bfloat16" or name in NARROW:
        import ml_dtypes

        dtype: DType = np.dtype(getattr(ml_dtypes, name))
        return dtype
    return np.dtype(name)


def round_up(count: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `count`."""
    return (count + multiple - 1) // multiple * multiple


def dense_strides(shape: Sequence[int]) -> Shape:
    """Row-major strides, in elements."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


def unless_dense(shape: Shape, strides: Shape) -> Shape | None:
    """`strides`, or None where they lay the elements out in row-major order."""
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size != 1 and stride != expected:
            return None if 0 in shape else strides
        expected *= size
    return None


def channels_last_strides(shape: Shape) -> Shape | None:
    """The strides that put axis 1 innermost, or None where that is row-major order too."""
    if len(shape) < 3:
        return None
    batch, *space, channels = dense_strides((shape[0], *shape[2:], shape[1]))
    return unless_dense(shape, (batch, channels, *space))


class Spec(NamedTuple):
    """A tensor's description. `value` is there for constants and for inputs that decide shapes."""

    shape: Shape
    dtype: DType
    strided: Shape | None = None
    """Strides in elements, or None for a contiguous tensor."""
    value: Array | None = None

    @classmethod
    def of(cls, tensor: Tensor, *, known: bool = False) -> "Spec":
        """Describe a tensor. If it is `known`, the tensor itself becomes the spec's `value`."""
        shape, dtype = tuple(tensor.shape), tensor.dtype
        strides = tuple(stride // dtype.itemsize for stride in tensor.strides)
        return cls(shape, dtype, unless_dense(shape, strides), tensor if known else None)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, without any gaps that the strides leave."""
        return prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> Shape:
        """Strides in elements."""
        return self.strided or dense_strides(self.shape)

    @property
    def is_channels_last(self) -> bool:
        """Dense, with axis 1 innermost. A row-major tensor is so too if it has one channel or one pixel."""
        wanted = channels_last_strides(self.shape) or dense_strides(self.shape)
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, wanted))

    @property
    def is_slice_of_channels(self) -> bool:
        """Whether the channels are adjacent and the pixels evenly spaced, if with gaps between them."""
        if self.ndim < 2:
            return not self.strided
        strides = self.strides
        if self.shape[1] != 1 and strides[1] != 1:
            return False
        expected = None
        for axis in (*range(self.ndim - 1, 1, -1), 0):
            if self.shape[axis] == 1:
                continue
            if expected is None and strides[axis] < self.shape[1]:
                return False
            if expected is not None and strides[axis] != expected:
                return False
            expected = strides[axis] * self.shape[axis]
        return True

    @property
    def pixel_stride(self) -> int:
        """The elements from one pixel to the next, in a tensor that is a slice of channels."""
        for axis in (*range(self.ndim - 1, 1, -1), 0):
            if self.shape[axis] != 1:
                return self.strides[axis]
        return self.shape[1]

    def in_layout(self, layout: str) -> "Spec":
        """Return the spec of the same tensor stored densely in a layout: plain, or `CHANNELS_LAST`."""
        strided = channels_last_strides(self.shape) if layout == CHANNELS_LAST else None
        return Spec(self.shape, self.dtype, strided, self.value)

    def tolist(self) -> list[Any]:
        """The elements of a known value, flattened."""
        assert self.value is not None, "only static inputs and constants have values"
        elements: list[Any] = self.value.ravel().tolist()
        return elements

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}[{','.join(map(str, self.shape))}]"
