"""Operators that make a tensor from a few numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, operator, static
from kernelbay.ops.onnx_types import one_of
from kernelbay.ops.shapes import range_length, scalar, sizes
from kernelbay.tensors import BOOL, FLOATS, NUMBERS, SIGNED, Array, DType, Spec

_CONSTANT_FORMS = {
    "value": Attribute("tensor", None),
    "value_float": Attribute("float", None),
    "value_floats": Attribute("floats", None),
    "value_int": Attribute("int", None),
    "value_ints": Attribute("ints", None),
    "value_string": Attribute("str", None),
    "value_strings": Attribute("strs", None),
}


def _constant_value(**forms: Any) -> Array:
    given = [(name, value) for name, value in forms.items() if value is not None]
    if len(given) != 1:
        raise ArgumentError(f"takes exactly one of {', '.join(_CONSTANT_FORMS)}")
    name, value = given[0]
    dtypes = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    tensor = np.asarray(value, dtypes.get(name.removesuffix("s")))
    return tensor.astype(object) if tensor.dtype.kind == "U" else tensor


def _constant_cases() -> Iterator[Case]:
    yield Case(value=np.arange(6, dtype=np.float32).reshape(2, 3))
    yield Case(value_float=1.5)
    yield Case(value_floats=[1.5, -2])
    yield Case(value_int=-3)
    yield Case(value_ints=[2**40, 1])


@operator("Constant", [], attributes=_CONSTANT_FORMS, cases=_constant_cases, reference=_constant_value)
def constant(**forms: Any) -> Spec:
    """A tensor given as an attribute."""
    value = _constant_value(**forms)
    return Spec(value.shape, value.dtype)


def _filled_cases() -> Iterator[Case]:
    yield from (Case(shape) for shape in ([], [0, 2], [3, 11]))
    yield from (Case([2, 17], value=np.ones(1, dtype)) for dtype in ("float16", "int64", "uint8", "bool"))


@operator(
    "ConstantOfShape",
    [static("input", ("int64",))],
    attributes={"value": Attribute("tensor", None)},
    cases=_filled_cases,
)
def constant_of_shape(shape: Spec, *, value: Array | None) -> Spec:
    """A tensor of the given shape, filled with `value`; by default with float32 zeros."""
    if value is not None and value.size != 1:
        raise ArgumentError(f"value must have one element, not {value.size}")
    return Spec(sizes(shape, "the shape"), np.dtype(np.float32) if value is None else value.dtype)


@operator(
    "Range",
    [Input(name, FLOATS + SIGNED, role="static") for name in ("start", "limit", "delta")],
    attributes={"stash_type": Attribute("int", 1)},
    family="elementwise",
    cases=lambda: (Case(*bounds) for bounds in [(0, 33, 1), (3, 10, 3), (10, -4, -2), (5, 5, 1), (5, 1, 1)]),
)
def arange(start: Spec, limit: Spec, delta: Spec, *, stash_type: int) -> Spec:
    """start, start + delta, and so on, stopping before limit."""
    bounds = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    return Spec((range_length(*bounds, whole=start.dtype.kind == "i"),), start.dtype)


@operator(
    "EyeLike",
    [Input("input", NUMBERS + BOOL)],
    attributes={"dtype": Attribute("dtype", None), "k": Attribute("int", 0)},
    cases=lambda: [*(Case((3, 5), k=k) for k in (0, 2, -1, 9)), Case((4, 2), dtype="int32"), Case((0, 2))],
)
def eye_like(x: Spec, *, dtype: DType | None, k: int) -> Spec:
    """A matrix of the input's shape, with ones on the diagonal k and zeros elsewhere."""
    if x.ndim != 2:
        raise ShapeError("input needs two axes")
    return Spec(x.shape, x.dtype if dtype is None else one_of(dtype, NUMBERS + BOOL, "dtype"))
