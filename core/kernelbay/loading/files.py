"""Reading a model file, and the external data that it points to."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from kernelbay.errors import DTypeError, ModelError
from kernelbay.loading.extent import TOO_DEEP
from kernelbay.loading.skim import skimmed

_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"
_CHUNK = 1 << 20


class Source(NamedTuple):
    """Where a model came from, and so where the data is that its protobuf only points to."""

    path: Path | None = None
    file: IO[bytes] | None = None


@contextmanager
def opened_model(source: Any) -> Iterator[tuple[ModelProto, Source]]:
    """The model of a path, bytes or a ModelProto. Its large weights are still in the file."""
    if isinstance(source, ModelProto):
        yield _checked(source, "the ModelProto"), Source()
    elif isinstance(source, bytes | bytearray | memoryview):
        data = BytesIO(source)
        yield _parsed(data, "the data"), Source(None, data)
    elif isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        with ExitStack() as stack:
            try:
                file = stack.enter_context(path.open("rb"))
                model = _parsed(file, repr(str(path)))
            except ModelError:
                raise
            except (OSError, ValueError) as error:
                raise ModelError(f"cannot read {str(path)!r}: {_cause(error)}") from error
            yield model, Source(path, file)
    else:
        raise DTypeError(f"a model is a path, bytes or a ModelProto, got {type(source).__name__}")


def _parsed(file: IO[bytes], label: str) -> ModelProto:
    beginning = file.read(len(_LFS_POINTER))
    if beginning == _LFS_POINTER:
        raise ModelError(f"{label} {_LFS_ADVICE}")
    if not beginning:
        raise ModelError(f"{label} is empty")
    try:
        return _checked(skimmed(file), label)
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


def is_elsewhere(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL or tensor.HasField("segment")


def chunks_of(tensor: TensorProto, source: Source, size: int) -> Iterator[bytes]:
    """The `size` bytes of a tensor that `is_elsewhere`."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return _external_chunks(tensor, source.path, size)
    if source.file is None or tensor.segment.begin < 0:
        raise ModelError(f"tensor {tensor.name!r} is stored in segments, for which there is no support")
    if (held := tensor.segment.end - tensor.segment.begin) != size:
        raise ModelError(f"tensor {tensor.name!r} has {held} bytes, and its shape needs {size}")
    return _chunks(source.file, tensor.segment.begin, size, f"tensor {tensor.name!r}")


def _chunks(file: IO[bytes], offset: int, size: int, label: str) -> Iterator[bytes]:
    end = offset + size
    for start in range(offset, end, _CHUNK):
        if (held := file.seek(0, os.SEEK_END)) < end:
            raise ModelError(f"{label} is truncated: the file has {held} bytes, and {end} are needed")
        file.seek(start)
        yield file.read(min(_CHUNK, end - start))


def _external_chunks(tensor: TensorProto, model_path: Path | None, size: int) -> Iterator[bytes]:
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
            yield from _chunks(file, int(offset), size, label)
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
