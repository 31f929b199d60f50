"""Reading a model file, and the external data that it points to."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from kernelbay.errors import DTypeError, ModelError

_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
_CHUNK = 1 << 20


def read_model(source: Any) -> tuple[ModelProto, Path | None]:
    """The model, and its path if it has one."""
    if isinstance(source, ModelProto):
        return _checked(source, "the ModelProto"), None
    if isinstance(source, bytes | bytearray | memoryview):
        return _parsed(bytes(source), "the data"), None
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"a model is a path, bytes or a ModelProto, got {type(source).__name__}")
    path = Path(os.fsdecode(source))
    try:
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {str(path)!r}: {_cause(error)}") from error
    return _parsed(content, repr(str(path))), path


def _parsed(content: bytes, label: str) -> ModelProto:
    if content.startswith(_LFS_POINTER):
        raise ModelError(f"{label} {_LFS_ADVICE}")
    if not content:
        raise ModelError(f"{label} is empty")
    try:
        return _checked(ModelProto.FromString(content), label)
    except DecodeError:
        raise ModelError(f"{label} is truncated or is not an ONNX model ({len(content)} bytes)") from None


def _checked(model: ModelProto, label: str) -> ModelProto:
    # A file that is cut between two fields still parses.
    if not model.HasField("graph") or not model.opset_import:
        lacking = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"{label} is truncated or is not an ONNX model: it has no {lacking}")
    return model


def external_chunks(tensor: TensorProto, model_path: Path | None, size: int) -> Iterator[bytes]:
    """The `size` bytes that `tensor` keeps outside the model file."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    label = f"external data {location!r} of tensor {tensor.name!r}"
    if model_path is None:
        raise ModelError(f"{label} cannot be found without the model's folder; load the model by its path")
    offset, length = fields.get("offset") or "0", fields.get("length") or str(size)
    if not offset.isdecimal() or not length.isdecimal() or int(length) not in (0, size):
        raise ModelError(f"{label} has offset {offset!r} and length {length!r}; its shape needs {size} bytes")
    path = _confined(location, model_path, label)
    try:
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(f"{label} {_LFS_ADVICE}")
            held, end = file.seek(0, os.SEEK_END), int(offset) + size
            if held < end:
                raise ModelError(f"{label} is truncated: the file has {held} bytes, and {end} are needed")
            for start in range(file.seek(int(offset)), end, _CHUNK):
                yield file.read(min(_CHUNK, end - start))
    except OSError as error:
        raise ModelError(f"{label} cannot be read: {_cause(error)}") from error


def _confined(location: str, model_path: Path, label: str) -> Path:
    """The real path of `location`, which a model must not be able to point at its reader's other files."""
    if not location or "\0" in location:
        raise ModelError(f"{label} is not a file name")
    if PurePosixPath(location).is_absolute() or PureWindowsPath(location).anchor:
        raise ModelError(f"{label} is refused: the location is absolute")
    path = Path(os.path.realpath(model_path.parent / location))
    # In the Hugging Face cache, the model and its data are both links into one folder of blobs.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    climbs = Path(os.path.normpath(location)).parts[:1] == (os.pardir,)
    if climbs or not any(map(path.is_relative_to, folders)):
        raise ModelError(f"{label} is refused: it leaves the model's folder")
    if not os.path.isfile(path):
        raise ModelError(f"{label} is missing: there is no file {str(model_path.parent / location)!r}")
    return path


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
