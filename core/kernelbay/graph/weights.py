"""Where a model's large constants live, so that they cost memory only while something reads them.

Most weights are read once, by the kernel that packs them. They cannot simply be dropped then, because a new
shape or a tuning may choose a kernel that packs them in another way. So they are written to an unnamed file
on disk and mapped from there, and `release` gives their pages back to the system. The file has no name, which
keeps the weights safe from whatever later happens to the model's own files.

Where no folder on disk can be written, `file_copies.py` takes over.
"""

import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakSet, finalize

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kernelbay.graph.file_copies import FileCopy
from kernelbay.tensors import Array, DType, Shape

T = TypeVar("T")

LARGE = 64 * 1024
"""A constant of fewer bytes stays in ordinary memory."""

_ALIGNMENT = 64
_WRITE_SIZE = 64 * 1024
"""A larger write gets larger pages, which a virtual machine can take several times as long to supply."""
_SMALLEST_FILE = 16 * 2**20
_DISK_TEMPORARY_FOLDER = "/var/tmp"  # by convention on a disk, also where /tmp is in memory
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")


class MappedFile(mmap.mmap):
    """Marks the memory whose pages `release` may drop."""


class _WeightFile:
    """One unnamed file of a fixed size, filled from the front. It lasts as long as any array in it."""

    def __init__(self, folder: str, size: int) -> None:
        self._file = tempfile.TemporaryFile(prefix="kernelbay-weights-", dir=folder, buffering=0)  # noqa: SIM115
        finalize(self, self._file.close)
        self._file.truncate(size)
        self.mapping = MappedFile(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self._used = 0
        self._process = os.getpid()
        self._position_lock = threading.Lock()

    def has_room(self, size: int) -> bool:
        # A forked child shares the file with its parent, which goes on filling it.
        return self._process == os.getpid() and self._used + size <= len(self.mapping)

    def append(self, shape: Shape, dtype: DType, chunks: Iterable[bytes | memoryview]) -> Array:
        start = self._used
        self._file.seek(start)
        try:
            # Writing to the file and not to the mapping makes a full disk an error, and not a signal.
            for chunk in chunks:
                unwritten = memoryview(chunk)
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten[:_WRITE_SIZE]) :]
        except OSError:
            with suppress(OSError):  # Windows cannot shorten a file that is mapped
                self._file.truncate(start)
            raise
        return self.reserve(shape, dtype).array

    def reserve(self, shape: Shape, dtype: DType) -> "Room":
        start = self._used
        array: Array = np.ndarray(shape, dtype, buffer=self.mapping, offset=start)
        self._used = (start + array.nbytes + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
        return Room(array, self, start)

    def fill(self, start: int, size: int, *, source: int, offset: int) -> None:
        with self._position_lock:
            self._file.seek(start)
            copied = 0
            while copied < size:
                sent = os.sendfile(self._file.fileno(), source, offset + copied, size - copied)
                if not sent:
                    raise EOFError
                copied += sent


class Room(NamedTuple):
    """The place of a constant that is yet to be written."""

    array: Array
    file: _WeightFile
    start: int

    def fill_from(self, descriptor: int, offset: int) -> None:
        """Copy the constant from an open file, on any thread. It needs Linux."""
        self.file.fill(self.start, self.array.nbytes, source=descriptor, offset=offset)


class WeightStore:
    """Moves large constants to disk, one at a time. The arrays that it gives out outlive it."""

    def __init__(self) -> None:
        self._folders: list[str] | None = None
        self._file: _WeightFile | None = None
        self._mappings: WeakSet[MappedFile] = WeakSet()

    def keep(self, array: Array) -> Array:
        """A read-only array with the same contents: on disk if it is large, and otherwise `array` itself."""
        if array.nbytes >= LARGE and not array.dtype.hasobject:
            stored = self.write(array.shape, array.dtype, lambda: [array.ravel().view(np.uint8).data])
            if stored is not None:
                return stored
        array.flags.writeable = False
        return array

    def write(
        self, shape: Shape, dtype: DType, read_chunks: Callable[[], Iterable[bytes | memoryview]]
    ) -> Array | None:
        """A read-only array of the bytes from `read_chunks`, or None if no folder on disk takes them."""
        size = prod(shape) * dtype.itemsize
        return self._in_a_file(size, lambda file: file.append(shape, dtype, read_chunks()))

    def reserve(self, shape: Shape, dtype: DType) -> Room | None:
        """Room to be filled later, or None if no folder is on disk. Such a store is not for `write` too."""
        return self._in_a_file(prod(shape) * dtype.itemsize, lambda file: file.reserve(shape, dtype))

    def _in_a_file(self, size: int, use: Callable[[_WeightFile], T]) -> T | None:
        """What `use` gives for a file with room for `size` bytes, in the first folder where that works."""
        if self._folders is None:
            self._folders = _folders_on_disk()
        while self._folders:
            try:
                if self._file is None or not self._file.has_room(size):
                    self._file = self._new_file(self._folders[0], size)
                return use(self._file)
            except OSError:  # the folder is missing, read-only or full
                self._file = None
                del self._folders[0]
        return None

    def _new_file(self, folder: str, least_size: int) -> _WeightFile:
        # Each file costs a descriptor, so they grow with what is in use. Their unwritten ends take no space.
        in_use = sum(len(mapping) for mapping in self._mappings)
        file = _WeightFile(folder, max(least_size, _SMALLEST_FILE, in_use // 2))
        self._mappings.add(file.mapping)
        return file


def release(array: Array) -> None:
    """Give back the memory of a model's large constant, or of a view of one. It stays readable.

    Any other array is left alone.
    """
    owner: object = array
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if isinstance(owner, FileCopy):
        owner.release()
    # Windows has no such advice, and trims the pages of a mapped file by itself.
    elif isinstance(owner, MappedFile) and array.size and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, end - start)


def _folders_on_disk() -> list[str]:
    """The folders to try, best first. A file in one that lies in memory would save none."""
    folders = [_DISK_TEMPORARY_FOLDER]
    with suppress(FileNotFoundError):  # Python found no temporary folder that it can write
        folders.insert(0, tempfile.gettempdir())
    return [
        folder for folder in dict.fromkeys(folders) if os.path.isdir(folder) and not _is_in_memory(folder)
    ]


def _is_in_memory(folder: str) -> bool:
    try:
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
        device = os.stat(folder).st_dev
    except OSError:  # only Linux has the list
        return False
    # A line's third field is the device, and the type of the file system follows a lone dash.
    number = f"{os.major(device)}:{os.minor(device)}"
    types = [line.partition(" - ")[2].partition(" ")[0] for line in mounts if line.split()[2] == number]
    return any(name in _MEMORY_FILE_SYSTEMS for name in types)
