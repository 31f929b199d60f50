"""The tensors of the `cuda` device."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NoReturn

from kernelbay.ops import DType, Shape
from kernelbay_cuda import dlpack
from kernelbay_cuda.memory import Allocation

_HOW_TO_DOWNLOAD = "bring it to the host first, as with torch.from_dlpack(tensor).cpu()"


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class GpuArray:
    """A tensor on the GPU, which other libraries take through DLPack or `__cuda_array_interface__`.

    Kernelbay's work on it has ended before a caller sees it, so they have no stream to wait for.
    """

    owner: object
    """The object that keeps the memory alive."""
    address: int
    shape: Shape
    dtype: DType
    strides: Shape
    """The strides, in bytes."""
    read_only: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie in row-major order, with no gaps."""
        expected = self.dtype.itemsize
        for size, stride in zip(reversed(self.shape), reversed(self.strides)):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    @property
    def is_lent(self) -> bool:
        """Whether another library has been given the memory, and so may have work on it under way."""
        return isinstance(self.owner, Allocation) and self.owner.region.lent

    @property
    def layout_key(self) -> Hashable:
        """What lets a repeated call skip its checks, as `kernelbay.Device` describes.

        A lent tensor has none, since each call must first wait for the other library.
        """
        return None if self.is_lent else (GpuArray, self.shape, self.dtype, self.strides)

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of the lowest byte, and the one past the highest."""
        if not self.size:
            return self.address, self.address
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        below = sum(reach for reach in reaches if reach < 0)
        above = sum(reach for reach in reaches if reach > 0)
        return self.address + below, self.address + above + self.dtype.itemsize

    def __getitem__(self, rows: slice) -> "GpuArray":
        """Return a slice of the first axis, which shares this tensor's memory."""
        chosen = range(self.shape[0])[rows]
        stride = self.strides[0]
        return replace(
            self,
            address=self.address + chosen.start * stride,
            shape=(len(chosen), *self.shape[1:]),
            strides=(stride * chosen.step, *self.strides[1:]),
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self.address if self.size else 0  # The interface asks for 0 where there are no elements.
        return self._lend(address) | {"stream": None}

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> dlpack.Capsule:
        if copy or dl_device not in (None, dlpack.FIRST_GPU):
            raise BufferError("a tensor on the GPU is lent as it is, and never copied")
        return dlpack.capsule_of(self._lend(self.address), self.dtype, owner=self, max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.FIRST_GPU

    def _lend(self, address: int) -> dict[str, Any]:
        """Note that another library has the memory, and describe it as NumPy's array interface does."""
        if isinstance(self.owner, Allocation):
            self.owner.region.lent = True
        return {
            "data": (address, self.read_only),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "version": 3,
        }

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        """Without this, NumPy would quietly make an array of one object."""
        raise TypeError(f"{self} is on the GPU, where NumPy cannot read it; {_HOW_TO_DOWNLOAD}")

    def __reduce__(self) -> NoReturn:
        """A copy of the fields would point to memory that it does not keep alive."""
        raise TypeError(f"{self} is on the GPU, and cannot be pickled or copied; {_HOW_TO_DOWNLOAD}")

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}{list(self.shape)})"
