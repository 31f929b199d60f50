"""Large constants live in a private file, so they cost memory only while something reads them.

The file has no name, which keeps the weights safe from whatever later happens to the model's own files.
"""

import mmap
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import IO
from weakref import finalize

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kernelbay.tensors import Array, DType, Shape

LARGE = 64 * 1024
_ALIGNMENT = 64
_SPILL_BYTES = 2**28  # of address space; each file costs a descriptor


class _Mapping(mmap.mmap):
    """Marks the memory that `release` may drop."""


class WeightFile(ExitStack):
    """Collects the large constants of one model. They have their values after `seal`."""

    def __init__(self) -> None:
        super().__init__()
        self._pending: list[tuple[dict[str, Array], str, int]] = []

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="kernelbay-weights-"))

    def add(
        self, constants: dict[str, Array], name: str, shape: Shape, dtype: DType, chunks: Iterable[bytes]
    ) -> None:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        self._pending.append((constants, name, self._file.tell()))
        self._file.writelines(chunks)
        constants[name] = np.broadcast_to(np.zeros((), dtype), shape)

    def seal(self) -> None:
        if not self._pending:
            return
        self._file.flush()
        mapping = _Mapping(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        memory = np.frombuffer(mapping, np.uint8)
        for constants, name, offset in self._pending:
            blank = constants[name]
            constants[name] = memory[offset : offset + blank.nbytes].view(blank.dtype).reshape(blank.shape)


class Spill:
    """Takes the large constants that folding makes, one at a time, into mapped files of their own."""

    def __init__(self) -> None:
        self._free: Array = np.empty(0, np.uint8)
        self._process = 0

    def keep(self, array: Array) -> Array:
        """A read-only array with the same contents."""
        if array.nbytes >= LARGE:
            # A forked child shares the file with its parent, which goes on filling it.
            if array.nbytes > self._free.size or self._process != os.getpid():
                self._open(max(array.nbytes, _SPILL_BYTES))
            size, shape = array.nbytes, array.shape
            kept = self._free[:size].view(array.dtype).reshape(shape)
            # Written as a file, so that a full disk is an error and not a signal.
            self._file.seek(len(self._mapping) - self._free.size)
            self._free = self._free[size + -size % _ALIGNMENT :]
            np.ascontiguousarray(array).tofile(self._file)
            return kept
        array.flags.writeable = False
        return array

    def _open(self, size: int) -> None:
        self._file = tempfile.TemporaryFile(prefix="kernelbay-weights-", buffering=0)  # noqa: SIM115
        self._file.truncate(size)
        self._mapping = _Mapping(self._file.fileno(), size, access=mmap.ACCESS_READ)
        finalize(self._mapping, self._file.close)
        self._free, self._process = np.frombuffer(self._mapping, np.uint8), os.getpid()


def release(array: Array) -> None:
    """Drop the pages of a model's large constant, or of a view of one. It stays readable.

    Any other array is left alone.
    """
    owner: object = array
    while not isinstance(owner, _Mapping):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if owner is None:
            return
    if array.size and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims such pages by itself
        origin = byte_bounds(np.frombuffer(owner, np.uint8))[0]
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, start, end - start)
