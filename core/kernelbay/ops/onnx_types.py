"""ONNX's numbers for element types, kept here so that running a Cast does not import onnx."""

from numbers import Integral
from typing import Any

import numpy as np

from kernelbay.errors import DTypeError
from kernelbay.tensors import DType, dtype_name, dtype_named

_NAMES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16"),
    *("float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn"),
    *("float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"),
)


def as_dtype(given: Any) -> DType:
    """The dtype for an ONNX type number, a name or a NumPy type. Raises TypeError for anything else."""
    if isinstance(given, Integral):
        if not 1 <= int(given) <= len(_NAMES):
            raise TypeError(given)
        given = _NAMES[int(given) - 1]
    return dtype_named(given) if isinstance(given, str) else np.dtype(given)


def one_of(dtype: DType, allowed: tuple[str, ...], attribute: str) -> DType:
    """`dtype`, checked as the value of an attribute that names an output's type."""
    if dtype_name(dtype) not in allowed:
        raise DTypeError(f"attribute {attribute!r} takes {', '.join(allowed)}, not {dtype_name(dtype)}")
    return dtype
