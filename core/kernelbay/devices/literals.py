"""Python numbers and lists, which take the dtype that their position requires."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from kernelbay.errors import DTypeError
from kernelbay.ops.call import Operation
from kernelbay.ops.definition import Input
from kernelbay.tensors import Array, DType, dtype_name, dtype_named

_LITERALS = (int, float, complex, str, list, tuple, range)


def is_literal(given: Any) -> bool:
    """Whether `given` is a Python value, which has no dtype of its own."""
    return isinstance(given, _LITERALS) and not isinstance(given, np.generic)


def with_literals_typed(operation: Operation, inputs: list[Any]) -> list[Any]:
    """Replace Python numbers and lists by arrays of the dtype that their position requires."""
    formals = [operation.definition.input_at(position) for position in range(len(inputs))]
    literals = {
        position: _natural(value, f"{operation.name}: {formals[position].name}")
        for position, value in enumerate(inputs)
        if is_literal(value)
    }
    dtypes = {p: value.dtype for p, value in enumerate(inputs) if value is not None and p not in literals}
    for position in literals:
        formal = formals[position]
        # The inputs of one group share a dtype.
        peers = [position]
        if formal.group:
            peers = [other for other, peer in enumerate(formals) if peer.group == formal.group]
        dtype = next((dtypes[p] for p in peers if p in dtypes), None)
        if dtype is None:
            precise = np.dtype(np.float64) in dtypes.values()
            dtype = _default_dtype(formal, [literals[p] for p in peers if p in literals], precise)
        inputs[position] = cast_literal(inputs[position], dtype, f"{operation.name}: {formal.name}")
    return inputs


def _natural(literal: Any, label: str) -> Array:
    """The literal as an array of whatever dtype NumPy gives it."""
    if "numpy.ma" in sys.modules and _holds_mask(literal):
        raise DTypeError(f"{label} is a list with a masked array in it, whose mask would be ignored")
    try:
        return np.array(literal)
    except ValueError:
        raise DTypeError(f"{label} is a list whose rows differ in length") from None
    except (TypeError, RuntimeError) as error:  # another library's tensor in the list
        raise DTypeError(f"{label} is a list that cannot be read as an array: {error}") from error


def _holds_mask(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(_holds_mask(item) for item in given if type(item) not in (int, float))
    return isinstance(given, np.ma.MaskedArray)


def _default_dtype(formal: Input, literals: list[Array], precise: bool) -> DType:
    """With no array to follow: text, a float, bool or int64, as far as the position allows.

    The float is float32 as in ONNX, unless that would spoil a float64 call, as its exponent would.
    """
    kinds = {literal.dtype.kind for literal in literals if literal.size}
    if "U" in kinds:
        wanted = ["object"]
    elif "f" in kinds:
        wanted = ["float64", "float32"] if precise else ["float32"]
    else:
        wanted = ["bool"] if kinds == {"b"} else ["int64"]
    return dtype_named(next((name for name in wanted if name in formal.dtypes), formal.dtypes[0]))


def cast_literal(literal: Any, dtype: DType, label: str) -> Array:
    """A Python value as `dtype`. Rounding to a float's precision is allowed; any other change is not."""
    name, natural = dtype_name(dtype), _natural(literal, label)
    if dtype.hasobject:
        text = np.array(literal, object)  # NumPy's own strings would take in numbers, and drop final NULs
        if not all(isinstance(element, str) for element in text.flat):
            raise DTypeError(f"{label} must hold only strings")
        return text
    if natural.dtype.hasobject and all(_is_within_float64(element) for element in natural.flat):
        natural = natural.astype(np.float64)  # integers beyond 64 bits
    if natural.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise DTypeError(f"{label} holds something other than numbers that fit {name}")
    with np.errstate(all="ignore"):
        cast = natural.astype(dtype)
        if dtype.kind in "iu" and natural.dtype.kind == "f":  # a mixed list's large integers were rounded
            with suppress(OverflowError, ValueError):
                cast = np.array(literal, object).astype(dtype)
        if "int" in name or name == "bool":
            lost = cast.astype(object) != np.array(literal, object)
        else:
            rounded = cast if dtype.kind == "c" else cast.astype(np.float64)
            lost = (np.isfinite(natural) != np.isfinite(rounded)) | ((rounded == 0) != (natural == 0))
    if np.any(lost):
        culprit = np.array(literal, object)[lost].flat[0]
        raise DTypeError(
            f"{label} must be {name}, which cannot hold {culprit}; pass arrays of a dtype that can"
        )
    return cast


def _is_within_float64(element: Any) -> bool:
    return isinstance(element, float) or (isinstance(element, int) and element.bit_length() < 1024)
