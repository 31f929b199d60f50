"""Attributes that hold long lists of numbers.

A forest has millions of them. As arrays, and not as tuples, they cost nothing to hash or to pass on.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute
from kernelbay.tensors import Array, Spec

DOMAIN = "ai.onnx.ml"
FEATURE_DTYPES = ("float32", "float64", "int64", "int32")
FLOAT32, INT64, TEXT = np.dtype(np.float32), np.dtype(np.int64), np.dtype(object)
TABLE = Attribute("tensor", None)
"""A list or an array, which may be absent."""

Attributes: TypeAlias = Mapping[str, Any]


def tables(*names: str) -> dict[str, Attribute]:
    return dict.fromkeys(names, TABLE)


def is_table(domain: str, operator: str, attribute: str) -> bool:
    """Whether an attribute is among those that can hold millions of entries."""
    holds_a_model = domain == DOMAIN and operator.startswith(("TreeEnsemble", "SVM", "Linear", "Scaler"))
    return holds_a_model and not attribute.startswith("classlabels")


def integers(attributes: Attributes, name: str) -> Array:
    """An attribute as a row of int64, which is empty if the attribute is absent."""
    return _row(attributes, name, "iub", "integers").astype(np.int64, copy=False)


def floats(attributes: Attributes, name: str) -> Array:
    """An attribute as a row of float32, the precision in which a file stores a list of floats."""
    with np.errstate(over="ignore"):
        return _row(attributes, name, "iuf", "numbers").astype(np.float32, copy=False)


def doubles(attributes: Attributes, name: str) -> Array:
    """An attribute that a file stores as a tensor of any precision, as a row of float64."""
    return _row(attributes, name, "iuf", "numbers").astype(np.float64, copy=False)


def _row(attributes: Attributes, name: str, kinds: str, wanted: str) -> Array:
    table: Array | None = attributes.get(name)
    if table is None or table.size == 0:
        return np.zeros(0)
    if table.dtype.kind not in kinds:
        raise ArgumentError(f"attribute {name!r} takes a list of {wanted}, got {table.dtype} elements")
    return table.ravel()


def require_length(name: str, table: Array, length: int, reason: str) -> None:
    if len(table) != length:
        raise ArgumentError(f"attribute {name!r} has {len(table)} entries, but needs {length}: {reason}")


def the_one_given(attributes: Attributes, *names: str) -> str:
    """The name of the one list among `names` that is not empty."""
    given = [name for name in names if attributes[name] is not None and len(attributes[name])]
    if len(given) != 1:
        raise ArgumentError(f"needs exactly one of {', '.join(names)}, got {', '.join(given) or 'none'}")
    return given[0]


def rows_and_features(x: Spec | Array) -> tuple[int, int]:
    """An input with one axis is a single row."""
    if x.ndim not in (1, 2):
        raise ShapeError("X needs the axes [rows, features] or [features]")
    rows = x.shape[0] if x.ndim == 2 else 1
    return rows, x.shape[-1]
