"""The `cuda` device. Its tensors are numba's device arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbay import Array, Device, DTypeError, Spec
from kernelbay.ops import DType, Shape, Tensor


def _cuda() -> Any:
    from kernelbay_cuda.gpu import cuda

    return cuda


def _bounds(tensor: Tensor) -> tuple[int, int]:
    """The address of the lowest byte, and the one past the highest."""
    # The simulator's arrays are in host memory, and describe themselves as NumPy's do.
    interface = getattr(tensor, "__cuda_array_interface__", None) or tensor.__array_interface__
    first = interface["data"][0]
    reaches = [(size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return first + below, first + above + tensor.dtype.itemsize


class CudaDevice(Device):
    """All its work has ended when a call returns, so the host's clock times it."""

    name = "cuda"

    def __init__(self, gpu_name: str) -> None:
        self._gpu_name = gpu_name

    def adopt(self, given: Any) -> Tensor | None:
        if hasattr(given, "__cuda_array_interface__"):
            tensor = _cuda().as_cuda_array(given)  # waits for the stream that the tensor names
        elif getattr(given, "__cuda_ndarray__", False):  # the simulator's
            tensor = given
        else:
            return None
        misaligned = any(offset % tensor.dtype.itemsize for offset in (*_bounds(tensor), *tensor.strides))
        if misaligned or not tensor.dtype.isnative:
            raise ValueError("a tensor on the GPU must be aligned and in native byte order")
        return tensor

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[Shape, DType], Tensor]:
        allocate: Callable[[Shape, DType], Tensor] = _cuda().device_array
        return allocate

    def copy(self, source: Tensor, target: Tensor) -> None:
        from kernelbay_cuda import device_code, gpu

        gpu.launch_for_each(device_code.copy, target.size, source, target)

    def overlap(self, first: Tensor, second: Tensor) -> bool:
        (first_start, first_end), (second_start, second_end) = _bounds(first), _bounds(second)
        return bool(first.size and second.size) and first_start < second_end and second_start < first_end

    def upload(self, array: Array) -> Tensor:
        if array.dtype.hasobject:
            raise DTypeError("strings cannot be copied to the GPU")
        if not array.size:
            return self.empty(array.shape, array.dtype)
        return _cuda().to_device(np.asarray(array, order="C"))

    def download(self, tensor: Tensor) -> Array:
        if Spec.of(tensor).strided:
            strided, tensor = tensor, self.empty(tuple(tensor.shape), tensor.dtype)
            self.copy(strided, tensor)
        array: Array = tensor.copy_to_host()
        return array

    def describe(self) -> str:
        return self._gpu_name
