"""Tensors on the command line: shapes to fill, literals, and NumPy's files."""

import json
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from kernelbay.cli.output import table
from kernelbay.errors import ArgumentError, suggestion
from kernelbay.files import write_file
from kernelbay.limits import check_made_up
from kernelbay.tensors import EVERY, Array, Shape, Spec, dtype_named

_SHOWN = 8
_SIZES = r"\d{1,18}(?:\s*[x×,]\s*\d{1,18}){,31}"


def parse_shape(text: str) -> Shape:
    """128x384, 128,384 or [128,384]."""
    sizes = text.strip("[]() ")
    if not re.fullmatch(f"({_SIZES})?", sizes):
        raise ArgumentError(f"{text!r} is not a shape: write it as 128x384")
    return tuple(map(int, re.findall(r"\d+", sizes)))


def parse_tensor(text: str) -> Array | Spec | Any:
    """A file's array, the `Spec` of a tensor to be generated, a literal, or None for "-"."""
    if text == "-":
        return None
    if is_array_file(text):
        arrays = read_arrays(Path(text))
        if len(arrays) != 1:
            raise ArgumentError(f"{text} holds {len(arrays)} arrays where one belongs")
        return next(iter(arrays.values()))
    if re.fullmatch(r"\d+([x×]\d+)+", text):
        return check_made_up(Spec(parse_shape(text), dtype_named("float32")))
    if typed := re.fullmatch(r"(\w+)(\[.*\])", text):
        if typed[1] not in EVERY:
            raise ArgumentError(f"no dtype is named {typed[1]!r}{suggestion(typed[1], EVERY)}")
        return check_made_up(Spec(parse_shape(typed[2]), dtype_named(typed[1])))
    if isinstance(literal := parse_value(text), int | float | list):
        return literal
    raise ArgumentError(f"{text!r} is not a tensor: give 128x384, int64[8], a .npy file, or values as [1,2]")


def parse_value(text: str) -> Any:
    """JSON, or else the text itself."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def is_array_file(text: str) -> bool:
    return text.lower().endswith((".npy", ".npz"))


def read_arrays(path: Path) -> dict[str | None, Array]:
    """By name; the one array of a .npy file has none. Nothing is unpickled."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {None: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, BadZipFile) as error:
        cause = "it is not plain arrays, as numpy.save writes them" if "pickle" in str(error) else error
        raise ArgumentError(f"cannot read {path}: {cause}") from error


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    content = BytesIO()
    if path.suffix.lower() == ".npy":
        if len(arrays) != 1:
            raise ArgumentError(f"{path} can hold one array, and there are {len(arrays)}: name a .npz file")
        np.save(content, _storable(*next(iter(arrays.items()))))
    else:
        with ZipFile(content, "w") as archive:  # `savez` cannot take an array that is named "file"
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(name, array))
    write_file(path, content.getvalue())


def _storable(name: str, value: Any) -> Array:
    """NumPy's format has no bfloat16 or 8-bit floats, which float32 holds exactly, and pickles objects."""
    if not isinstance(value, np.ndarray):
        raise ArgumentError(f"output {name!r} is not a tensor, so NumPy's files cannot hold it; use --json")
    if value.dtype.hasobject:
        return value.astype(str)
    return value if value.dtype.type.__module__ == "numpy" else value.astype(np.float32)


class Results:
    """A run's outputs by name. JSON has all their values, unless they went to a file."""

    def __init__(self, outputs: Mapping[str, Any], path: Path | None) -> None:
        self._outputs = outputs
        self._path = path

    def as_json(self) -> dict[str, Any]:
        return {name: self._described(value) for name, value in self._outputs.items()}

    def _described(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._described(element) for element in value]
        if isinstance(value, dict):
            return {str(key): np.asarray(element).tolist() for key, element in value.items()}
        if value is None:
            return None
        values = {} if self._path else {"values": _storable("", value).tolist()}
        return {"dtype": value.dtype.name, "shape": value.shape, **values}

    def __str__(self) -> str:
        rows = [{"output": name, **_summary(value)} for name, value in self._outputs.items()]
        return table(f"Wrote {self._path}" if self._path else "", rows)


def _summary(value: Any) -> dict[str, object]:
    row: dict[str, object] = dict.fromkeys(("tensor", "min", "mean", "max", "values"))
    if not isinstance(value, np.ndarray):
        return row | {"tensor": "none" if value is None else f"a {type(value).__name__} of {len(value)}"}
    plain = _storable("", value)
    first = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in plain.flat[:_SHOWN].tolist()]
    row |= {"tensor": str(Spec.of(value)), "values": first + ["..."] * (value.size > _SHOWN)}
    if value.size > _SHOWN and plain.dtype.kind in "fiu":
        with np.errstate(all="ignore"):
            statistics = {"min": plain.min(), "mean": plain.mean(dtype=np.float64), "max": plain.max()}
        row |= {name: f"{float(found):.6g}" for name, found in statistics.items()}
    return row
