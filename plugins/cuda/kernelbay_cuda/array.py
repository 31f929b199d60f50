"""The tensors of the `cuda` device."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

from kernelbay.ops import DType, Shape
from kernelbay_cuda import dlpack
from kernelbay_cuda.memory import Block


@dataclass(frozen=True, eq=False, repr=False)
class GpuArray:
    """Memory on the GPU, which other libraries take through DLPack or `__cuda_array_interface__`.

    Kernelbay's work on it has ended before a caller sees it, so they have no stream to wait for.
    """

    owner: object
    """Keeps the memory alive."""
    address: int
    shape: Shape
    dtype: DType
    strides: Shape
    """In bytes."""
    read_only: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of the lowest byte, and the one past the highest."""
        if not self.size:
            return self.address, self.address
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + below, self.address + above + self.dtype.itemsize

    def __getitem__(self, rows: slice) -> "GpuArray":
        """A slice of the first axis."""
        chosen, stride = range(self.shape[0])[rows], self.strides[0]
        shape, strides = (len(chosen), *self.shape[1:]), (stride * chosen.step, *self.strides[1:])
        return replace(self, address=self.address + chosen.start * stride, shape=shape, strides=strides)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._lend() | {"data": (self.address if self.size else 0, self.read_only), "stream": None}

    def __dlpack__(
        self, *, stream: Any = None, dl_device: Any = None, copy: Any = None, **options: Any
    ) -> Any:
        if copy or dl_device not in (None, dlpack.FIRST_GPU):
            raise BufferError("a tensor on the GPU is lent as it is, and never copied")
        return dlpack.capsule_of(self._lend() | {"data": (self.address, self.read_only)}, self, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.FIRST_GPU

    def _lend(self) -> dict[str, Any]:
        if isinstance(self.owner, Block):
            self.owner.lent = True
        return {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str, "version": 3}

    def __repr__(self) -> str:
        return f"GpuArray({self.dtype}{list(self.shape)})"
