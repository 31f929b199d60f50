"""`OrtValue`, and the way between arrays and the values of either runtime."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import helper

from kernelbay.devices.intake import host_array
from kernelbay.errors import ArgumentError, DTypeError, ShapeError
from kernelbay.graph.ir import ValueInfo
from kernelbay.limits import check_size
from kernelbay.loading.values import type_string
from kernelbay.onnx import peer
from kernelbay.onnx.errors import UnsupportedSessionError
from kernelbay.tensors import Array, DType, Spec, dtype_name

# ONNX Runtime packs these several to a byte, where NumPy gives each element a byte of its own.
_PACKED = ("int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn")


class OrtValue:
    """A tensor or a sequence on the host, with the methods of `onnxruntime.OrtValue`."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents
        """An array, a list, a dict, or None for an empty optional."""

    @classmethod
    def ortvalue_from_numpy(cls, array: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """A value that shares the array's memory."""
        require_host(device_type)
        return cls(host_array(array, "the value"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: Array, /, onnx_element_type: int) -> "OrtValue":
        """A value that reads the array's memory as another type of the same size."""
        dtype = element_dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise DTypeError(f"{Spec.of(array)} cannot be read as {dtype_name(dtype)}, whose size differs")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """A value of zeros. `element_type` is a NumPy type, or the number of an ONNX one."""
        require_host(device_type)
        return cls(np.zeros(shape, element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> "OrtValue":
        """A value that shares the memory of another library's tensor."""
        return cls(host_array(tensor, "the value"))

    def numpy(self) -> Array:
        """The tensor itself, not a copy."""
        if not isinstance(self.contents, np.ndarray):
            raise DTypeError(f"the value is no tensor: it holds {type(self.contents).__name__}")
        return self.contents

    def update_inplace(self, source: Any) -> None:
        """Copy an array or a value of the same shape and type into this one."""
        copy_into(self.numpy(), host_array(contents_of(source), "the source"), "the value")

    def shape(self) -> list[int]:
        """The tensor's sizes."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """The type as ONNX writes it, such as "tensor(float)"."""
        if self.is_tensor_sequence() and self.contents:
            return f"seq({OrtValue(self.contents[0]).data_type()})"
        return type_string(ValueInfo("", self.numpy().dtype))

    def element_type(self) -> int:
        """The number that ONNX gives the tensor's element type."""
        return helper.np_dtype_to_tensor_dtype(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        """The size of the tensor's data."""
        return self.numpy().nbytes

    def data_ptr(self) -> int:
        """The address of the tensor's first element."""
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        """The device that holds the value, which is always the host."""
        return "cpu"

    def has_value(self) -> bool:
        """Whether it holds anything, as an empty optional does not."""
        return self.contents is not None

    def is_tensor(self) -> bool:
        """Whether it holds one tensor."""
        return isinstance(self.contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a list of tensors."""
        return isinstance(self.contents, list) and all(isinstance(x, np.ndarray) for x in self.contents)

    def is_sparse_tensor(self) -> bool:
        """False, since Kernelbay's tensors are dense."""
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def contents_of(value: Any) -> Any:
    """What a value of either runtime holds, without a copy. Anything else is given back as it is."""
    if isinstance(value, OrtValue):
        return value.contents
    onnxruntime = peer.onnxruntime()
    if onnxruntime is None or not isinstance(value, onnxruntime.OrtValue | peer.native().OrtValue):
        return value
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise UnsupportedSessionError(f"only ONNX Runtime can read its values of type {value.data_type()}")
    require_host(value.device_name())
    dtype = element_dtype(value.element_type())
    if dtype.hasobject:
        return value.numpy()
    # ONNX Runtime's own `numpy()` knows neither bfloat16 nor float8.
    return array_at(value.data_ptr(), value.shape(), dtype, owner=value)


def value_holding(contents: Any) -> Any:
    """A new value for a result. It is ONNX Runtime's if the program uses that and Python can make one."""
    if peer.onnxruntime() is None or not _has_their_layout(contents):
        return OrtValue(contents)
    # A value over our memory would not keep it alive once ONNX Runtime's C++ side holds the only reference.
    element_type = helper.np_dtype_to_tensor_dtype(contents.dtype)
    value = peer.onnxruntime().OrtValue.ortvalue_from_shape_and_type(contents.shape, element_type)
    np.copyto(contents_of(value), contents)
    return value


def value_over(array: Array) -> Any:
    """A value that shares a contiguous array's memory. It is ONNX Runtime's if the program uses that."""
    if peer.onnxruntime() is None:
        return OrtValue(array)
    bits = array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return peer.onnxruntime().OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_type)


def vector_of(values: Iterable[Any]) -> Any:
    """ONNX Runtime's C++ list of its own values."""
    vector = peer.native().OrtValueVector()
    for value in values:
        if isinstance(value, OrtValue):
            raise UnsupportedSessionError(
                "only ONNX Runtime can put strings, sequences, maps or packed types in one of its OrtValues"
            )
        if value is None:  # Python cannot make the value without contents that stands for an output to come
            value = value_holding(np.zeros(0, np.float32))
        vector.push_back(value._get_c_value())
    return vector


def array_at(address: int, shape: Sequence[int], dtype: DType, owner: object = None) -> Array:
    """The array that lies at an address on the host. It keeps `owner` alive."""
    shape = tuple(int(size) for size in shape)
    if dtype.hasobject or dtype_name(dtype) in _PACKED:
        raise UnsupportedSessionError(f"a tensor of {dtype_name(dtype)} cannot be shared by its address")
    if min(shape, default=0) < 0:
        raise ShapeError(f"a buffer's shape cannot have a negative size, got {list(shape)}")
    check_size(Spec(shape, dtype), "a buffer")
    if prod(shape) == 0:  # PyTorch gives an empty tensor the address 0
        return np.empty(shape, dtype)
    if address <= 0:
        raise ArgumentError(f"a buffer of shape {list(shape)} needs an address, got {address}")
    return np.asarray(_Memory(address, prod(shape) * dtype.itemsize, owner)).view(dtype).reshape(shape)


def copy_into(target: Array, source: Array, label: str) -> None:
    """Copy without a cast or a broadcast."""
    require_fit(target, source, label)
    np.copyto(target, source)


def require_fit(target: Array, source: Array, label: str) -> None:
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        error = ShapeError if target.dtype == source.dtype else DTypeError
        raise error(f"{label} is {Spec.of(target)}, which cannot take {Spec.of(source)}")


def require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedSessionError(f"a session's tensors lie on the device 'cpu', got {device_type!r}")


def element_dtype(element_type: Any) -> DType:
    """The dtype for a NumPy type, or for the number of an ONNX one."""
    try:
        if isinstance(element_type, int):
            return helper.tensor_dtype_to_np_dtype(element_type)
        dtype: DType = np.dtype(element_type)
    except (KeyError, TypeError):
        raise DTypeError(f"an element type is NumPy's or an ONNX number, got {element_type!r}") from None
    return dtype


def _has_their_layout(contents: Any) -> bool:
    """Whether this is a tensor whose bytes ONNX Runtime lays out as NumPy does."""
    if not isinstance(contents, np.ndarray):
        return False
    return contents.dtype.kind not in "Oc" and dtype_name(contents.dtype) not in _PACKED


class _Memory:
    """Bytes that someone else has allocated, in the form that NumPy takes without a copy."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }
