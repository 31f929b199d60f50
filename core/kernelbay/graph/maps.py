"""The two ends of a tabular model that are plain Python: maps, which are dicts, and the names of classes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from operator import countOf
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, OutOfRangeError, ShapeError
from kernelbay.forks import cached_property
from kernelbay.limits import check_size
from kernelbay.tensors import Array, DType, Spec

_CAST_TYPES = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}
_PADDING = {"TO_FLOAT": 0.0, "TO_INT64": 0, "TO_STRING": "0.f"}  # the text is the one that ONNX Runtime gives


class ScalarMap(Mapping[Any, Array]):
    """A map whose values are in one array. Making an array for each would take longer than most models do."""

    def __init__(self, given_keys: list[Any], array: Array) -> None:
        self.given_keys = given_keys
        self.array = array
        """The value of each key."""

    @classmethod
    def of(cls, x: Mapping[Any, Array]) -> "ScalarMap":
        if type(x) is cls:
            return x
        dtype = np.asarray(next(iter(x.values()), np.float32(0))).dtype
        return cls(list(x), np.array([np.asarray(value).item() for value in x.values()], dtype))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.given_keys)}

    def __getitem__(self, key: Any) -> Array:
        return self.array[self._positions[key], ...]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.given_keys)

    def __len__(self) -> int:
        return len(self.given_keys)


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


class DictVectorizer:
    """Gives one row with the value of each key of the vocabulary, or else zero or an empty text.

    `dtype` is what the model declares for the map's values, since an empty dict does not tell.
    """

    def __init__(
        self,
        *,
        int64_vocabulary: Sequence[int] = (),
        string_vocabulary: Sequence[str] = (),
        dtype: DType | None = None,
    ) -> None:
        vocabulary: Sequence[Any] = int64_vocabulary or string_vocabulary
        if not vocabulary:
            raise ArgumentError("needs int64_vocabulary or string_vocabulary")
        self._key_type = str if string_vocabulary else int
        self._dtype = dtype
        # A key may be listed twice, so values go into slots, and each column is then read from its slot.
        self._slots = {key: slot for slot, key in enumerate(vocabulary)}
        self._slot_of_column = np.array([[self._slots[key] for key in vocabulary]])

    def __call__(self, x: Mapping[Any, Array]) -> Array:
        """A map has far fewer keys than the vocabulary, so only its own are looked up."""
        scalars = ScalarMap.of(x)
        _require_keys(scalars.given_keys, self._key_type)
        dtype = scalars.array.dtype if self._dtype is None else self._dtype
        unknown = self._slot_of_column.size
        slots = np.fromiter(map(self._slots.get, scalars.given_keys, repeat(unknown)), np.intp, len(scalars))
        values = np.full(unknown + 1, "", dtype) if dtype.hasobject else np.zeros(unknown + 1, dtype)
        values[slots] = scalars.array
        return values.take(self._slot_of_column)


def cast_map(
    x: Mapping[int, Array], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    """One row of the values: in the order of their keys (DENSE), or each at its key's position (SPARSE)."""
    if cast_to not in _CAST_TYPES:
        raise ArgumentError(f"attribute 'cast_to' takes one of {', '.join(_CAST_TYPES)}, got {cast_to!r}")
    if map_form not in ("DENSE", "SPARSE"):
        raise ArgumentError(f"attribute 'map_form' takes DENSE or SPARSE, got {map_form!r}")
    scalars = ScalarMap.of(x)
    _require_keys(scalars.given_keys, int)
    keys = sorted(scalars.given_keys)
    dtype = np.dtype(_CAST_TYPES[cast_to])
    values = scalars.array
    if keys != scalars.given_keys:
        values = values[np.argsort(scalars.given_keys)]
    if dtype != np.float32 or values.dtype != dtype:
        values = np.array([_converted(value, cast_to) for value in values.tolist()], dtype)
    if map_form == "DENSE":
        return values[None]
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


def _require_keys(keys: list[Any], kind: type) -> None:
    """Keys of the other kind would match nothing, and give a row of zeros in silence."""
    if countOf(map(type, keys), kind) == len(keys):
        return
    accepted = str if kind is str else (int, np.integer)
    for key in keys:
        if not isinstance(key, accepted):
            raise ArgumentError(f"the map's keys must be of type {kind.__name__}, got {key!r}")
