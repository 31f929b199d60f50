"""ONNX's numbers for element types, kept here so that running a Cast does not import onnx."""

from numbers import Integral
from typing import Any

import numpy as np

from kernelbay.errors import DTypeError
from kernelbay.tensors import DType, dtype_name, dtype_named

_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
_NUMBERS = {name: number for number, name in _NAMES.items()}


def number_of(dtype: DType) -> int:
    """ONNX's number for a dtype. NumPy's own strings count as text."""
    return _NUMBERS["object" if dtype.kind in "SU" else dtype_name(dtype)]


def as_dtype(given: Any) -> DType:
    """The dtype for an ONNX type number, a name or a NumPy type. Raises TypeError for anything else."""
    if isinstance(given, Integral):
        if int(given) not in _NAMES:
            raise TypeError(given)
        given = _NAMES[int(given)]
    return dtype_named(given) if isinstance(given, str) else np.dtype(given)


def one_of(dtype: DType, allowed: tuple[str, ...], attribute: str) -> DType:
    """`dtype`, checked as the value of an attribute that names an output's type."""
    if dtype_name(dtype) not in allowed:
        raise DTypeError(f"attribute {attribute!r} takes {', '.join(allowed)}, not {dtype_name(dtype)}")
    return dtype
