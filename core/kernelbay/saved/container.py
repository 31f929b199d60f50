"""A saved model's file as sections of bytes: a header, the sections, and an index with their checksums.

docs/saved-format.md describes it. Later releases must read whatever this one writes.
"""

import json
import mmap
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from weakref import finalize

import numpy as np

from kernelbay import version
from kernelbay.errors import DTypeError, ModelError
from kernelbay.graph.ir import SAVED_MODEL_MAGIC
from kernelbay.graph.weights import MappedFile
from kernelbay.tensors import Array, round_up

FORMAT_VERSION = 1
ALIGNMENT = 64
WEIGHTS = "weights"
"""The one section that loading does not read, and so does not check."""

_HEADER = struct.Struct("<8sIIQQ32s")
_CHUNK = 2**24


class _Header(NamedTuple):
    magic: bytes
    format_version: int
    index_checksum: int
    index_offset: int
    file_size: int
    reserved: bytes = bytes(32)


class _Section(NamedTuple):
    offset: int
    size: int
    crc32: int


class FileWriter:
    """Writes the weights as they come, since they may not fit in memory, and the other sections last."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._weights_size = 0
        self._weights_checksum = 0
        file.write(bytes(_HEADER.size))

    def add_weights(self, data: memoryview) -> int:
        """Append to the section of weights, and give the data's offset in it."""
        offset = self._weights_size
        for part in (data, _padding(len(data), b"\0")):
            self._file.write(part)
            self._weights_checksum = zlib.crc32(part, self._weights_checksum)
            self._weights_size += len(part)
        return offset

    def finish(self, sections: dict[str, bytes]) -> None:
        index = {WEIGHTS: _Section(_HEADER.size, self._weights_size, self._weights_checksum)}
        for name, contents in sections.items():
            contents += _padding(len(contents), b" ")  # JSON may end in spaces.
            index[name] = _Section(self._file.tell(), len(contents), zlib.crc32(contents))
            self._file.write(contents)
        described = {name: section._asdict() for name, section in index.items()}
        text = as_json({"release": version.__version__, "sections": described})
        header = _Header(
            magic=SAVED_MODEL_MAGIC,
            format_version=FORMAT_VERSION,
            index_checksum=zlib.crc32(text),
            index_offset=self._file.tell(),
            file_size=self._file.tell() + len(text),
        )
        self._file.write(text)
        self._file.seek(0)
        self._file.write(_HEADER.pack(*header))


def as_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _padding(size: int, filler: bytes) -> bytes:
    return filler * (round_up(size, ALIGNMENT) - size)


class SavedFile:
    """A mapped file whose sections, apart from the weights, have been checked.

    It is held open, so that its name can be deleted or given to a new file without harm.
    """

    def __init__(self, path: object) -> None:
        if not isinstance(path, str | os.PathLike):
            raise DTypeError(f"a saved model is given by its path, got {type(path).__name__}")
        self.label = repr(os.fsdecode(path))
        """Names the file in messages."""
        with self._reading():
            self.path = os.path.realpath(path)
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
            finalize(self, self._file.close)
            self._status = os.fstat(self._file.fileno())
            self.header = self._file.read(_HEADER.size)
            """It holds the checksum of all the others, so it tells this file's contents from any other's."""
            header = self._checked_header()
            mapping = MappedFile(self._file.fileno(), header.file_size, access=mmap.ACCESS_READ)
        self._bytes: Array = np.frombuffer(mapping, np.uint8)
        text = self._bytes[header.index_offset :].tobytes()
        if zlib.crc32(text) != header.index_checksum:
            raise self._damaged("its index")
        index = json.loads(text)
        self.release: str = index["release"]
        """The version of Kernelbay that wrote it."""
        if _numbers_in(self.release) > _numbers_in(version.__version__):
            raise self._too_new(f"Kernelbay {self.release}")
        self._sections = {name: _Section(**fields) for name, fields in index["sections"].items()}
        for name in self._sections:
            if name != WEIGHTS:
                self._check(name)

    def section(self, name: str) -> Array:
        offset, size, _ = self._sections[name]
        return self._bytes[offset : offset + size]

    def document(self, name: str) -> Any:
        """A section that holds JSON."""
        return json.loads(self.section(name).tobytes())

    def check_weights(self) -> None:
        """Read all the weights, and raise if they are damaged."""
        self.require_unchanged()
        self._check(WEIGHTS)

    def require_unchanged(self) -> None:
        """Raise if the file was written over in place, as `cp` does. Saving makes a new file instead."""
        now = os.fstat(self._file.fileno())
        if now.st_mtime_ns == self._status.st_mtime_ns and now.st_size == self._status.st_size:
            return
        # Touching a mapping past the end of a shortened file ends the process, so the size is asked first.
        if now.st_size != self._status.st_size or self._bytes[: _HEADER.size].tobytes() != self.header:
            raise ModelError(
                f"{self.label} was overwritten, and the model needs its weights: load the model again. "
                "To replace a file that is in use, save over it or move the new one to its name"
            )
        self._status = now

    @property
    def is_at_its_path(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), self._status)
        except OSError:
            return False

    def _checked_header(self) -> _Header:
        size = self._status.st_size
        if not self.header:
            raise ModelError(f"{self.label} is empty")
        if not SAVED_MODEL_MAGIC.startswith(self.header[: len(SAVED_MODEL_MAGIC)]):
            raise ModelError(
                f"{self.label} is not a saved model, or its beginning is damaged. "
                "`model.save` writes one, and `runtime.load` reads ONNX files"
            )
        if len(self.header) < _HEADER.size:
            raise ModelError(f"{self.label} is truncated: it has only {size} bytes")
        header = _Header(*_HEADER.unpack(self.header))
        if header.format_version > FORMAT_VERSION:
            raise self._too_new(f"version {header.format_version} of the format")
        if header.format_version == 0 or any(header.reserved) or header.index_offset >= header.file_size:
            raise self._damaged("its header")
        if size < header.file_size:
            raise ModelError(f"{self.label} is truncated: it has {size} of its {header.file_size} bytes")
        if size > header.file_size:
            raise ModelError(
                f"{self.label} is damaged: it has {size} bytes, and should have {header.file_size}"
            )
        return header

    def _check(self, name: str) -> None:
        contents = self.section(name)
        checksum = 0
        for start in range(0, len(contents), _CHUNK):  # In pieces, so that Ctrl-C is heard.
            checksum = zlib.crc32(contents[start : start + _CHUNK].data, checksum)
        if checksum != self._sections[name].crc32:
            raise self._damaged(f"its section {name!r}")

    def _damaged(self, part: str) -> ModelError:
        return ModelError(f"{self.label} is damaged: {part} fails its check. Copy or save the model again")

    def _too_new(self, what: str) -> ModelError:
        return ModelError(
            f"{self.label} comes from a newer release: it was saved with {what}, and this is Kernelbay "
            f"{version.__version__}, with version {FORMAT_VERSION} of the format. "
            "Upgrade, or save the model with this release"
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except (OSError, ValueError) as error:
            raise ModelError(
                f"cannot read {self.label}: {getattr(error, 'strerror', None) or error}"
            ) from error


def _numbers_in(release: str) -> list[int]:
    """The first three numbers of a version, such as 0.2.0 or 0.3.0.dev1."""
    return [int(number) for number in re.findall(r"\d+", release)[:3]]
