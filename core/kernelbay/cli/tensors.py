"""Tensors on the command line: shapes to fill, literals, and NumPy's files."""

import json
import re
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import TypeAlias
from zipfile import BadZipFile, ZipFile

import numpy as np

from kernelbay.errors import ArgumentError, suggestion
from kernelbay.files import write_file
from kernelbay.limits import check_made_up
from kernelbay.tensors import EVERY, Array, Shape, Spec, dtype_named

_SIZES = r"\d{1,18}(?:\s*[x×,]\s*\d{1,18}){,31}"

Literal: TypeAlias = int | float | list[object]
GivenTensor: TypeAlias = Array | Spec | Literal | None
"""A file's array, the `Spec` of a tensor to be made up, values as typed, or None for an absent input."""


def parse_shape(text: str) -> Shape:
    """Read a shape that is written as 128x384, 128,384 or [128,384]."""
    sizes = text.strip("[]() ")
    if not re.fullmatch(f"({_SIZES})?", sizes):
        raise ArgumentError(f"{text!r} is not a shape: write it as 128x384")
    return tuple(map(int, re.findall(r"\d+", sizes)))


def parse_tensor(text: str) -> GivenTensor:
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
        dtype, shape = typed.groups()
        if dtype not in EVERY:
            raise ArgumentError(f"no dtype is named {dtype!r}{suggestion(dtype, EVERY)}")
        return check_made_up(Spec(parse_shape(shape), dtype_named(dtype)))
    literal = parse_value(text)
    if isinstance(literal, int | float | list):
        return literal
    raise ArgumentError(f"{text!r} is not a tensor: give 128x384, int64[8], a .npy file, or values as [1,2]")


def parse_value(text: str) -> object:
    """Read the text as JSON. If it is not JSON, it is a string as it stands."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def is_array_file(text: str) -> bool:
    return text.lower().endswith((".npy", ".npz"))


def read_arrays(path: Path) -> dict[str | None, Array]:
    """The arrays in a file, by name. The one array of a .npy file is under None. Nothing is unpickled."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {None: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        # NumPy's own message would advise the user to allow pickles.
        cause = "it is not plain arrays, as numpy.save writes them" if "pickle" in str(error) else error
        raise ArgumentError(f"cannot read {path}: {cause}") from error


def write_arrays(path: Path, arrays: Mapping[str, object]) -> None:
    """Write a .npy file if the path ends so, and otherwise a .npz file."""
    content = BytesIO()
    if path.suffix.lower() == ".npy":
        if len(arrays) != 1:
            raise ArgumentError(f"{path} can hold one array, and there are {len(arrays)}: name a .npz file")
        [(name, array)] = arrays.items()
        np.save(content, _storable(name, array))
    else:
        with ZipFile(content, "w") as archive:  # `savez` cannot take an array that is named "file".
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(name, array))
    write_file(path, content.getvalue())


def _storable(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise ArgumentError(f"output {name!r} is not a tensor, so NumPy's files cannot hold it; use --json")
    return in_numpy_dtype(value)


def in_numpy_dtype(array: Array) -> Array:
    """The same values, in a dtype that NumPy can save and print by itself."""
    if array.dtype.hasobject:  # Strings that are Python objects would be pickled.
        return array.astype(str)
    if array.dtype.type.__module__ != "numpy":  # float32 holds bfloat16 and the narrower types exactly.
        return array.astype(np.float32)
    return array
