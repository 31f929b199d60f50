"""Opening a model, and reading the tensor data that its protobuf only points to."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from google.protobuf.message import DecodeError

from kernelbay.errors import DTypeError, ModelError
from kernelbay.graph.file_copies import FileVersion
from kernelbay.graph.ir import SAVED_MODEL_MAGIC
from kernelbay.loading.external_data import external_path
from kernelbay.loading.lazy_weights import parse_without_weights
from kernelbay.loading.protos import ModelProto, TensorProto
from kernelbay.loading.size_check import TOO_DEEP

_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
_CHUNK = 2**20


@dataclass(frozen=True)
class Source:
    """Where a model came from. One given as bytes has no path, and a ModelProto has no file either."""

    path: Path | None = None
    file: IO[bytes] | None = None
    versions: dict[Path, FileVersion] = field(default_factory=dict)
    """Of each file of external data, when it was first opened."""


class FileRange(NamedTuple):
    """The bytes of one tensor in an open file."""

    file: IO[bytes]
    offset: int
    size: int
    label: str
    """Names the data in errors."""

    def chunks(self) -> Iterator[bytes]:
        """The bytes in pieces, so that a large tensor need never be in memory whole."""
        end = self.offset + self.size
        for start in range(self.offset, end, _CHUNK):
            wanted = min(_CHUNK, end - start)
            try:
                self.file.seek(start)
                chunk = self.file.read(wanted)
            except OSError as error:
                raise ModelError(f"{self.label} cannot be read: {_cause(error)}") from error
            if len(chunk) < wanted:
                raise ModelError(f"{self.label} was cut short while it was being read")
            yield chunk


@contextmanager
def opened_model(source: object) -> Iterator[tuple[ModelProto, Source]]:
    """The model of a path, bytes or a ModelProto. Its large weights are still in the file."""
    if isinstance(source, ModelProto):
        yield _checked(source, "the ModelProto"), Source()
    elif isinstance(source, bytes | bytearray | memoryview):
        data = BytesIO(source)
        yield _parsed(data, "the data"), Source(file=data)
    elif isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        label = repr(str(path))
        with ExitStack() as stack:
            try:
                file = stack.enter_context(_opened(path, label, versions={}))
                model = _parsed(file, label)
            except ModelError:
                raise
            except (OSError, ValueError) as error:
                raise ModelError(f"cannot read {label}: {_cause(error)}") from error
            yield model, Source(path, file)
    else:
        raise DTypeError(f"a model is a path, bytes or a ModelProto, got {type(source).__name__}")


@contextmanager
def _opened(path: Path, label: str, versions: dict[Path, FileVersion]) -> Iterator[IO[bytes]]:
    """The file, which must not be written meanwhile: half of one model and half of another would load."""
    with path.open("rb") as file:
        before = versions.setdefault(path, FileVersion.of(file.fileno()))
        yield file
        after = FileVersion.of(file.fileno())
        if (after.size, after.modified) != (before.size, before.modified):
            raise ModelError(f"{label} changed while it was being read")


def _parsed(file: IO[bytes], label: str) -> ModelProto:
    beginning = file.read(len(_LFS_POINTER))
    if beginning == _LFS_POINTER:
        raise ModelError(f"{label} {_LFS_ADVICE}")
    if beginning.startswith(SAVED_MODEL_MAGIC):
        raise ModelError(
            f"{label} is a saved model, and holds machine code. If you trust it, open it with `load_saved`, "
            "or give commands a name that ends in .kbay"
        )
    if not beginning:
        raise ModelError(f"{label} is empty")
    try:
        return _checked(parse_without_weights(file), label)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ModelError(TOO_DEEP) from None
        size = file.seek(0, os.SEEK_END)
        raise ModelError(f"{label} is truncated or is not an ONNX model ({size} bytes)") from None


def _checked(model: ModelProto, label: str) -> ModelProto:
    # A file that is cut between two fields still parses.
    if not model.HasField("graph") or not model.opset_import:
        lacking = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"{label} is truncated or is not an ONNX model: it has no {lacking}")
    return model


def is_in_file(tensor: TensorProto) -> bool:
    """Whether the tensor's data is external, or was left in the model's file by `lazy_weights.py`."""
    return tensor.data_location == TensorProto.EXTERNAL or tensor.HasField("segment")


@contextmanager
def opened_data(tensor: TensorProto, source: Source, size: int) -> Iterator[FileRange]:
    """The `size` bytes of a tensor that `is_in_file`."""
    if tensor.data_location == TensorProto.EXTERNAL:
        with _opened_external_data(tensor, source, size) as data:
            yield data
        return
    label = f"tensor {tensor.name!r}"
    if source.file is None or tensor.segment.begin < 0:
        raise ModelError(f"{label} is stored in segments, for which there is no support")
    held = tensor.segment.end - tensor.segment.begin
    if held != size:
        raise ModelError(f"{label} has {held} bytes, and its shape needs {size}")
    yield _checked_range(source.file, tensor.segment.begin, size, label)


@contextmanager
def _opened_external_data(tensor: TensorProto, source: Source, size: int) -> Iterator[FileRange]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    label = f"external data {location!r} of tensor {tensor.name!r}"
    if source.path is None:
        raise ModelError(f"{label} cannot be found without the model's folder; load the model by its path")
    offset = fields.get("offset") or "0"
    length = fields.get("length") or str(size)
    if not offset.isdecimal() or not length.isdecimal() or int(length) not in (0, size):
        raise ModelError(f"{label} has offset {offset!r} and length {length!r}; its shape needs {size} bytes")
    try:
        with _opened(external_path(location, source.path, label), label, source.versions) as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(f"{label} {_LFS_ADVICE}")
            yield _checked_range(file, int(offset), size, label)
    except OSError as error:
        raise ModelError(f"{label} cannot be read: {_cause(error)}") from error


def _checked_range(file: IO[bytes], offset: int, size: int, label: str) -> FileRange:
    held = file.seek(0, os.SEEK_END)
    if size and held < offset + size:
        raise ModelError(f"{label} is truncated: the file has {held} bytes, and {offset + size} are needed")
    return FileRange(file, offset, size, label)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
