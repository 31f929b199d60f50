"""Attributes and constants as JSON, and back. An array's bytes lie in a section, and JSON has their place.

A tuple is a JSON array. Whatever else JSON lacks is an object with one key, which names its kind.
"""

from collections.abc import Callable
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from kernelbay.graph.ir import ValueInfo
from kernelbay.saved.container import SavedFile
from kernelbay.tensors import Array, DType, dtype_name, dtype_named

TABLES = "tables"
"""The section of the arrays that loading checks."""


class Place(NamedTuple):
    section: str
    offset: int


class Unsavable(Exception):
    """A value of a kind that the format does not have."""


class Encoder:
    """`place_of` puts an array in the file, and gives the place of its first element."""

    def __init__(self, place_of: Callable[[Array], Place]) -> None:
        self._place_of = place_of

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if isfinite(value) else {"float": repr(value)}
        if kind is tuple:
            return [self.encode(element) for element in value]
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is ValueInfo:
            return {"declared": self.declaration(value)}
        if isinstance(value, np.dtype):
            return {"dtype": encoded_dtype(value)}
        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.asarray(value))}
        if kind is np.ndarray and value.dtype == object:
            return {"texts": {"shape": value.shape, "elements": self.encode(tuple(value.flat))}}
        if kind is np.ndarray:
            return {"array": self.array(value)}
        return self.other(value)

    def array(self, array: Array) -> dict[str, Any]:
        described = {"dtype": encoded_dtype(array.dtype), "shape": array.shape}
        strides = {} if array.flags.c_contiguous else {"strides": array.strides}
        return described | strides | self._place_of(array)._asdict()

    def declaration(self, info: ValueInfo) -> dict[str, Any]:
        return {
            "name": info.name,
            "kind": info.kind,
            "dtype": None if info.dtype is None else encoded_dtype(info.dtype),
            "shape": info.shape,
            "element": None if info.element is None else self.declaration(info.element),
        }

    def other(self, value: Any) -> Any:
        raise Unsavable(f"a {type(value).__name__} cannot be saved")


def encoded_dtype(dtype: DType) -> str:
    if dtype.fields or not dtype.isnative:
        raise Unsavable(f"the dtype {dtype} cannot be saved")
    return dtype.str if dtype.kind in "SU" else dtype_name(dtype)


class Decoder:
    """Its arrays are read-only views of the file."""

    def __init__(self, file: SavedFile) -> None:
        self._file = file

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is list:
            return tuple([self.decode(element) for element in encoded])
        if type(encoded) is not dict:
            return encoded
        [(kind, contents)] = encoded.items()
        match kind:
            case "float":
                return float(contents)
            case "bytes":
                return bytes.fromhex(contents)
            case "declared":
                return self.declaration(contents)
            case "dtype":
                return dtype_named(contents)
            case "scalar":
                return self.decode(contents)[()]
            case "texts":
                texts = np.array(self.decode(contents["elements"]), object).reshape(contents["shape"])
                texts.flags.writeable = False
                return texts
            case "array":
                return self.array(contents)
        return self.other(kind, contents)

    def array(self, described: dict[str, Any]) -> Array:
        return np.ndarray(
            described["shape"],
            dtype_named(described["dtype"]),
            buffer=self._file.section(described["section"]),
            offset=described["offset"],
            strides=described.get("strides"),
        )

    def declaration(self, described: dict[str, Any]) -> ValueInfo:
        return ValueInfo(
            name=described["name"],
            kind=described["kind"],
            dtype=None if described["dtype"] is None else dtype_named(described["dtype"]),
            shape=self.decode(described["shape"]),
            element=None if described["element"] is None else self.declaration(described["element"]),
        )

    def other(self, kind: str, contents: Any) -> Any:
        raise Unsavable(f"the format has no {kind!r}")
