"""The tables of LabelEncoder and CategoryMapper, in one form."""

from typing import NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.ops.ml.tables import TEXT, Attributes, require_length, the_one_given
from kernelbay.tensors import Array, DType, dtype_name

ENCODED_DTYPES = ("int64", "object", "float32", "float64", "int32", "int16")
_LIST_DTYPES = {"strings": TEXT, "int64s": np.dtype(np.int64), "floats": np.dtype(np.float32)}


class Lookup(NamedTuple):
    """An element becomes the value of the last key that equals it. A NaN equals a NaN here."""

    keys: Array
    values: Array
    """One for each key, and then the default."""

    @classmethod
    def of(cls, operator: str, attributes: Attributes, given: DType) -> "Lookup":
        """The table for an input of the dtype `given`. Raises an `ArgumentError` if the lists do not fit."""
        if operator == "CategoryMapper":
            keys, values = _listed(attributes, "cats_int64s"), _listed(attributes, "cats_strings")
            require_length("cats_strings", values, len(keys), "one for each of cats_int64s")
        elif attributes["classes_strings"]:  # version 1
            values = _listed(attributes, "classes_strings")
            keys = np.arange(len(values), dtype=np.int64)
        else:
            keys = _listed(attributes, _list_named(attributes, "keys"))
            values_name = _list_named(attributes, "values")
            values = _listed(attributes, values_name)
            require_length(values_name, values, len(keys), "one for each key")
            return cls(keys, np.append(values, _default(attributes, values.dtype)))
        # These tables serve in both directions.
        if given == TEXT:
            keys, values = values, keys
        return cls(keys, np.append(values, _default(attributes, values.dtype)))


def _list_named(attributes: Attributes, side: str) -> str:
    return the_one_given(attributes, *(f"{side}_{kind}" for kind in (*_LIST_DTYPES, "tensor")))


def _listed(attributes: Attributes, name: str) -> Array:
    kind = name.rpartition("_")[2]
    if kind != "tensor":
        return np.array(attributes[name] or (), _LIST_DTYPES[kind])
    table = _with_text_as_objects(attributes[name])
    if dtype_name(table.dtype) not in ENCODED_DTYPES:
        raise ArgumentError(f"attribute {name!r} takes {', '.join(ENCODED_DTYPES)}, got {table.dtype}")
    return table


def _default(attributes: Attributes, dtype: DType) -> Array:
    if (tensor := attributes.get("default_tensor")) is None:
        name = {"O": "default_string", "i": "default_int64", "f": "default_float"}[dtype.kind]
        return np.array([attributes[name]], TEXT if dtype == TEXT else None).astype(dtype)
    default = _with_text_as_objects(tensor)
    if len(default) != 1 or default.dtype != dtype:
        raise ArgumentError(
            f"attribute 'default_tensor' takes one {dtype}, as the values are, "
            f"got {len(default)} of {default.dtype}"
        )
    return default


def _with_text_as_objects(tensor: Array) -> Array:
    return tensor.ravel().astype(TEXT) if tensor.dtype.kind == "U" else tensor.ravel()
