"""The two ends of a tabular model that are plain Python: maps, which are dicts, and the names of classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, OutOfRangeError, ShapeError
from kernelbay.limits import check_size
from kernelbay.tensors import Array, DType, Spec

_CAST_TYPES = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}
_PADDING = {"TO_FLOAT": 0.0, "TO_INT64": 0, "TO_STRING": "0.f"}  # the text is the one that ONNX Runtime gives


def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    """For each row, a dict from the labels to its scores as Python floats."""
    labels: Sequence[Any] = classlabels_int64s or classlabels_strings
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels) or not labels:
        raise ShapeError(f"X is {Spec.of(x)}, but needs a column for each of the {len(labels)} labels")
    # Making the dicts takes longer than most models do, so each case gets its quickest way.
    if x.size == len(labels):
        return [dict(zip(labels, x.ravel().tolist()))]
    columns = x.T.tolist()
    if len(labels) == 2:
        first, second = labels
        return [{first: a, second: b} for a, b in zip(*columns)]
    blank = dict.fromkeys(labels, 0.0)
    rows = [blank.copy() for _ in range(len(x))]
    for label, column in zip(labels, columns):
        for row, score in zip(rows, column):
            row[label] = score
    return rows


def class_names(numbers: Array, *, labels: Array) -> Array:
    """The text label of each class number. Loading puts this after a classifier whose labels are text."""
    try:
        return labels.take(numbers)
    except IndexError as error:
        raise OutOfRangeError(str(error)) from None


def dict_vectorizer(
    x: Mapping[Any, Array],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
    dtype: DType | None = None,
) -> Array:
    """One row with the value of each key of the vocabulary, or else zero or an empty text.

    `dtype` is what the model declares for the map's values, since an empty dict does not tell.
    """
    vocabulary: Sequence[Any] = int64_vocabulary or string_vocabulary
    if not vocabulary:
        raise ArgumentError("needs int64_vocabulary or string_vocabulary")
    _require_keys(x, str if string_vocabulary else int)
    if dtype is None:
        dtype = np.asarray(next(iter(x.values()), np.float32(0))).dtype
    values = {key: np.asarray(value).item() for key, value in x.items()}
    blank = "" if dtype.hasobject else 0
    return np.array([[values.get(key, blank) for key in vocabulary]], dtype)


def cast_map(
    x: Mapping[int, Array], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    """One row of the values: in the order of their keys (DENSE), or each at its key's position (SPARSE)."""
    if cast_to not in _CAST_TYPES:
        raise ArgumentError(f"attribute 'cast_to' takes one of {', '.join(_CAST_TYPES)}, got {cast_to!r}")
    if map_form not in ("DENSE", "SPARSE"):
        raise ArgumentError(f"attribute 'map_form' takes DENSE or SPARSE, got {map_form!r}")
    _require_keys(x, int)
    keys, dtype = sorted(x), np.dtype(_CAST_TYPES[cast_to])
    values = [_converted(np.asarray(x[key]).item(), cast_to) for key in keys]
    if map_form == "DENSE":
        return np.array([values], dtype)
    if outside := [key for key in keys if not 0 <= key < max_map]:
        raise OutOfRangeError(f"the map has the key {outside[0]}, but keys go from 0 to below {max_map}")
    check_size(Spec((1, max_map), dtype), "the result")
    row = np.full((1, max_map), _PADDING[cast_to], dtype)
    row[0, keys] = values
    return row


def _converted(value: float | str, cast_to: str) -> float | int | str:
    if cast_to == "TO_STRING":
        return value if isinstance(value, str) else f"{value:f}"
    if cast_to == "TO_FLOAT":
        return float(value)
    try:
        return int(value)
    except ValueError:  # a text with a fraction
        return int(float(value))


def _require_keys(x: Mapping[Any, Array], kind: type) -> None:
    """Keys of the other kind would match nothing, and give a row of zeros in silence."""
    accepted = str if kind is str else (int, np.integer)
    for key in x:
        if not isinstance(key, accepted):
            raise ArgumentError(f"the map's keys must be of type {kind.__name__}, got {key!r}")
