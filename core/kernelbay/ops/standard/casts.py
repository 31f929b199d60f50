"""Changes of element type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import DTypeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, operator
from kernelbay.ops.onnx_types import one_of
from kernelbay.tensors import EVERY, STRING, DType, Spec, dtype_name

_CASTABLE = tuple(name for name in EVERY if not name.startswith("complex"))
_ROUNDING = {"saturate": flag(1), "round_mode": Attribute("str", "up", ("up", "down", "nearest"))}
_TARGETS = ("float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool")
_SMALL = Random((3, 11), 0, 7)  # a float beyond an integer type's range has no defined cast


def _cast_cases() -> Iterator[Case]:
    yield from (Case(_SMALL, to=target) for target in _TARGETS)
    yield from (Case(shape, to="float32") for shape in [(), (0, 3), (67,)])
    yield from (Case(Random((33,), -7, 7), to=target) for target in ("int32", "bool"))


@operator(
    "Cast", [Input("input", _CASTABLE)], attributes={"to": Attribute("dtype"), **_ROUNDING}, cases=_cast_cases
)
def cast(x: Spec, *, to: DType, **_: Any) -> Spec:
    """The input in another dtype. Floats truncate to integers, and integers wrap round."""
    return Spec(x.shape, one_of(to, _CASTABLE, "to"))


@operator(
    "CastLike",
    [Input("input", _CASTABLE), Input("target_type", _CASTABLE, group="T2")],
    attributes=_ROUNDING,
    cases=lambda: (Case(_SMALL, np.zeros(1, target)) for target in _TARGETS),
)
def cast_like(x: Spec, target: Spec, **_: Any) -> Spec:
    """The input in the dtype of another tensor."""
    return Spec(x.shape, target.dtype)


_PLAIN_BITS = tuple(name for name in EVERY if name not in STRING)
_NARROW_BITS = {"float6": 6, "float4": 4, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


def _bits(dtype: DType) -> int:
    """The width of the type in a file, which for the narrowest is less than the byte that holds it here."""
    return _NARROW_BITS.get(dtype_name(dtype).partition("_")[0], 8 * dtype.itemsize)


@operator(
    "BitCast",
    [Input("input", _PLAIN_BITS)],
    attributes={"to": Attribute("dtype")},
    cases=lambda: (Case(np.full(shape, -1.5, np.float32), to="int32") for shape in [(), (0,), (3, 5)]),
)
def bit_cast(x: Spec, *, to: DType) -> Spec:
    """The same bits, read as another dtype of the same width."""
    if dtype_name(to) not in _PLAIN_BITS or _bits(to) != _bits(x.dtype):
        raise DTypeError(f"`to` must be a number type of {_bits(x.dtype)} bits, not {dtype_name(to)}")
    return Spec(x.shape, to)
