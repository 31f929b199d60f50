"""The outputs of `run`, as a table or as JSON."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kernelbay.cli.output import table
from kernelbay.cli.tensors import in_numpy_dtype
from kernelbay.tensors import Array, Spec

_VALUES_SHOWN = 8
_COLUMNS = ("output", "tensor", "min", "mean", "max", "values")


class Results:
    """A run's outputs by name. The JSON has all their values, unless those went to the file at `path`.

    An output is a tensor, a sequence, a map, or None for an absent optional.
    """

    def __init__(self, outputs: Mapping[str, object], path: Path | None) -> None:
        self._outputs = outputs
        self._path = path

    def as_json(self) -> dict[str, object]:
        return {name: self._as_json(value) for name, value in self._outputs.items()}

    def _as_json(self, value: object) -> object:
        if isinstance(value, list):
            return [self._as_json(element) for element in value]
        if isinstance(value, dict):
            return {str(key): np.asarray(element).tolist() for key, element in value.items()}
        if not isinstance(value, np.ndarray):
            return value
        described = {"dtype": value.dtype.name, "shape": value.shape}
        if self._path is None:
            described["values"] = in_numpy_dtype(value).tolist()
        return described

    def __str__(self) -> str:
        rows = []
        for name, value in self._outputs.items():
            cells = {"output": name, **_summary(value)}
            rows.append({column: cells.get(column) for column in _COLUMNS})
        return table(f"Wrote {self._path}" if self._path else "", rows)


def _summary(value: object) -> dict[str, str]:
    if isinstance(value, np.ndarray):
        return _tensor_summary(value)
    if isinstance(value, list | dict):
        return {"tensor": f"a {type(value).__name__} of {len(value)}"}
    return {"tensor": "none" if value is None else str(value)}


def _tensor_summary(tensor: Array) -> dict[str, str]:
    """The tensor's first values and, if it has more, the range and mean of them all."""
    array = in_numpy_dtype(tensor)
    first = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in array.flat[:_VALUES_SHOWN].tolist()]
    cells = {"tensor": str(Spec.of(tensor)), "values": " ".join(first)}
    if array.size > _VALUES_SHOWN:
        cells["values"] += " ..."
        if array.dtype.kind in "fiu":
            with np.errstate(all="ignore"):
                cells["min"] = f"{float(array.min()):.6g}"
                cells["mean"] = f"{float(array.mean(dtype=np.float64)):.6g}"
                cells["max"] = f"{float(array.max()):.6g}"
    return cells
