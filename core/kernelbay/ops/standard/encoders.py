"""Operators that turn categories into numbers, and back."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import DTypeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, operator
from kernelbay.ops.ml.lookup import ENCODED_DTYPES, Lookup
from kernelbay.ops.ml.tables import (
    DOMAIN,
    FEATURE_DTYPES,
    FLOAT32,
    INT64,
    TEXT,
    Attributes,
    tables,
    the_one_given,
)
from kernelbay.tensors import INTEGERS, STRING, Spec, dtype_name

_INTEGERS, _FLOATS, _STRINGS = Attribute("ints", None), Attribute("floats", None), Attribute("strs", None)
_DEFAULTS = {"default_int64": Attribute("int", -1), "default_string": Attribute("str", "_Unused")}
# The kit draws text as single digits.
_SMALL = Random((4, 5), -1, 4)
_LARGE = Random((30, 21), -1, 9)


def _looked_up(x: Spec, operator_name: str, attributes: Attributes) -> Spec:
    lookup = Lookup.of(operator_name, attributes, x.dtype)
    are_both_integers = lookup.keys.dtype.kind == x.dtype.kind == "i"
    if lookup.keys.dtype != x.dtype and not are_both_integers:
        raise DTypeError(f"the keys are {dtype_name(lookup.keys.dtype)}, and X must be so too")
    return Spec(x.shape, lookup.values.dtype)


def _label_encoder_cases() -> Iterator[Case]:
    yield Case(_SMALL, classes_strings=["3", "1", "7"])
    for texts in (_SMALL, _LARGE):
        yield Case(texts, keys_strings=["3", "1", "3"], values_floats=[0.5, 2, 4], default_float=9.0)
    yield Case(_SMALL, keys_int64s=[3, 1, 2], values_strings=["c", "a", "b"])
    yield Case([[0.0, np.nan], [1.5, -0.0]] * 2, keys_floats=[np.nan, 0, 1.5, 7], values_int64s=[1, 2, 3, 4])
    for dtype in ("int64", "int32", "int16", "float32", "float64"):
        keys, values = np.array([3, -1, 0, 3, 2], dtype), np.array([10, 20, 30, 40, 50], dtype)
        for x in ([[2, 3, 9], [0, -1, -5]], _SMALL, (0, 2)):
            yield Case(x, keys_tensor=keys, values_tensor=values, default_tensor=np.array([7], dtype))


@operator(
    "LabelEncoder",
    [Input("X", ENCODED_DTYPES)],
    domain=DOMAIN,
    attributes={
        "keys_strings": _STRINGS,
        "keys_int64s": _INTEGERS,
        "keys_floats": _FLOATS,
        "values_strings": _STRINGS,
        "values_int64s": _INTEGERS,
        "values_floats": _FLOATS,
        "classes_strings": _STRINGS,
        "default_float": Attribute("float", -0.0),
        **_DEFAULTS,
        **tables("keys_tensor", "values_tensor", "default_tensor"),
    },
    validate=lambda attributes: Lookup.of("LabelEncoder", attributes, INT64),
    cases=_label_encoder_cases,
)
def label_encoder(x: Spec, **attributes: Any) -> Spec:
    """Each element's value in a table of keys and values, or a default."""
    return _looked_up(x, "LabelEncoder", attributes)


@operator(
    "CategoryMapper",
    [Input("X", ("int64", *STRING))],
    domain=DOMAIN,
    attributes={"cats_int64s": _INTEGERS, "cats_strings": _STRINGS, **_DEFAULTS},
    validate=lambda attributes: Lookup.of("CategoryMapper", attributes, INT64),
    cases=lambda: [
        Case(x, cats_int64s=[2, 0, 3], cats_strings=["5", "1", "8"]) for x in (_SMALL, _LARGE, (0,))
    ],
)
def category_mapper(x: Spec, **attributes: Any) -> Spec:
    """The number of each text, or the text of each number, or a default."""
    return _looked_up(x, "CategoryMapper", attributes)


def _one_hot_cases() -> Iterator[Case]:
    for x in (_SMALL, _LARGE, (0, 2), Random((), 0, 3)):
        yield from (Case(x, cats_int64s=[2, 0, 3]), Case(x, cats_strings=["5", "1", "8"]))
    yield Case([1, 4, 1], cats_int64s=[4, 1, 4], zeros=0)


@operator(
    "OneHotEncoder",
    [Input("X", FEATURE_DTYPES + STRING)],
    domain=DOMAIN,
    attributes={"cats_int64s": _INTEGERS, "cats_strings": _STRINGS, "zeros": flag(1)},
    validate=lambda attributes: the_one_given(attributes, "cats_int64s", "cats_strings"),
    cases=_one_hot_cases,
)
def one_hot_encoder(x: Spec, **attributes: Any) -> Spec:
    """For each element, a row with 1 at its category. A float's fraction is dropped.

    An element of no category gives a row of zeros, or an error if `zeros` is 0.
    """
    name = "cats_strings" if x.dtype == TEXT else "cats_int64s"
    if not attributes[name]:
        raise DTypeError(f"an X of this type needs its categories in {name}")
    return Spec((*x.shape, len(attributes[name])), FLOAT32)


_HASHED_DTYPES = (*STRING, *(name for name in INTEGERS if name.endswith(("32", "64"))), "float32", "float64")


@operator(
    "MurmurHash3",
    [Input("X", _HASHED_DTYPES)],
    domain="com.microsoft",
    attributes={"seed": Attribute("int", 0), "positive": flag(1)},
    cases=lambda: [Case((3, 4)), Case((5,), seed=42, positive=0), Case((0,)), Case(())],
)
def murmur_hash(x: Spec, *, seed: int, positive: int) -> Spec:
    """The 32-bit MurmurHash3 of each number's bytes, or of each text in UTF-8."""
    return Spec(x.shape, np.dtype(np.uint32 if positive else np.int32))
