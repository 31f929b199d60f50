"""Large constants live in a private file, so they cost memory only while something reads them.

The file has no name, which keeps the weights safe from whatever later happens to the model's own files.
"""

import mmap
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kernelbay.tensors import Array, DType, Shape

LARGE = 64 * 1024
_ALIGNMENT = 64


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
