"""Large constants on a machine where no folder on disk can be written, such as one with a read-only root.

Each is read from the model's file into private memory, where nothing that happens to the file can reach it.
Once a kernel has packed it, that memory is given back and the file's own pages are mapped in its place, for
the rare reader that comes later. From then on the model depends on the file's contents, though not on its
name, and `SourceFile.require_unchanged` refuses to go on with other ones.
"""

import ctypes
import mmap
import os
import zlib
from collections.abc import Iterable
from functools import cache
from math import prod
from typing import IO, NamedTuple
from weakref import finalize

import numpy as np

from kernelbay.errors import ModelError
from kernelbay.tensors import Array, DType, Shape

_MAP_FIXED = 0x10  # the same on Linux, macOS and the BSDs; Python's mmap module does not have it
_CHUNK = 2**20


class FileVersion(NamedTuple):
    """Differs after any write to a file. It may also differ after harmless changes, such as a new name."""

    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, descriptor: int) -> "FileVersion":
        status = os.fstat(descriptor)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class _Range(NamedTuple):
    offset: int
    size: int
    checksum: int


def can_map(file: IO[bytes]) -> bool:
    """Whether pages of `file` can take the place of memory. Windows and some file systems cannot do that."""
    if os.name != "posix":
        return False
    try:
        mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ).close()
    except (OSError, ValueError):
        return False
    return True


class SourceFile:
    """A model's file or external data, held open so that it can be deleted or replaced without harm."""

    def __init__(self, file: IO[bytes]) -> None:
        self._name = str(file.name)
        self._descriptor = os.dup(file.fileno())
        finalize(self, os.close, self._descriptor)
        self._version = FileVersion.of(self._descriptor)
        self._mapped: list[_Range] = []

    def copy(self, offset: int, shape: Shape, dtype: DType, chunks: Iterable[bytes]) -> Array:
        """A read-only array of `chunks`, which are the file's bytes from `offset` on."""
        # The array begins at the same place in its page as it does in the file's.
        start = offset % mmap.ALLOCATIONGRANULARITY
        try:
            memory = FileCopy(-1, start + prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(error.strerror) from error
        memory.source, memory.offset, memory.is_mapped = self, offset, False
        memory.seek(start)
        for chunk in chunks:
            memory.write(chunk)
        array: Array = np.ndarray(shape, dtype, buffer=memory, offset=start)
        array.flags.writeable = False
        return array

    def map_over(self, memory: "FileCopy") -> bool:
        """Put the file's pages at the address of `memory`, unless the file no longer holds the same bytes."""
        start = memory.offset % mmap.ALLOCATIONGRANULARITY
        contents = np.frombuffer(memory, np.uint8)
        held = _Range(memory.offset, len(memory) - start, zlib.crc32(contents[start:].data))
        if not self._holds(held):
            return False
        address = contents.ctypes.data
        flags = mmap.MAP_PRIVATE | _MAP_FIXED
        first_page = memory.offset - start
        if _libc().mmap(address, len(memory), mmap.PROT_READ, flags, self._descriptor, first_page) != address:
            raise MemoryError(f"cannot map {self._name!r}: {os.strerror(ctypes.get_errno())}")
        self._mapped.append(held)
        return True

    def require_unchanged(self) -> None:
        """Raise unless the file still holds every weight that is mapped from it."""
        version = FileVersion.of(self._descriptor)
        if version == self._version:
            return
        if not all(map(self._holds, self._mapped)):
            raise ModelError(
                f"{self._name!r} was overwritten, and the model needs its weights: load the model again. "
                "To let the file change, point TMPDIR at a folder on disk that can be written"
            )
        self._version = version

    def _holds(self, expected: _Range) -> bool:
        # Read and not mapped, since touching a mapping past the end of a shortened file ends the process.
        checksum, end = 0, expected.offset + expected.size
        for offset in range(expected.offset, end, _CHUNK):
            size = min(_CHUNK, end - offset)
            try:
                chunk = os.pread(self._descriptor, size, offset)
            except OSError:
                return False
            if len(chunk) < size:
                return False
            checksum = zlib.crc32(chunk, checksum)
        return checksum == expected.checksum


class FileCopy(mmap.mmap):
    """The memory of one constant, and where in a file the same bytes lie."""

    source: SourceFile
    offset: int
    is_mapped: bool

    def release(self) -> None:
        if self.is_mapped:
            self.madvise(mmap.MADV_DONTNEED)
        else:
            self.is_mapped = self.source.map_over(self)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    integer = ctypes.c_int
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, integer, integer, integer, ctypes.c_long]
    libc.mmap.restype = ctypes.c_void_p
    return libc
