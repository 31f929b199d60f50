"""Exchanges tensors on the GPU with other libraries, through DLPack.

NumPy makes, reads and frees the capsules, and we relabel their device. It takes bfloat16 for uint16. Its
arrays here point into GPU memory, so they must never be read, or even shown.
"""

import ctypes
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import numpy as np

from kernelbay.ops import DType, dtype_name, dtype_named

Capsule: TypeAlias = Any
"""A PyCapsule, whose type has no name before Python 3.13."""

# DLPack names a device by its type and its number.
_CPU_TYPE = 1
_CUDA_TYPE = 2
_CUDA_MANAGED_TYPE = 13
GPU_TYPES = (_CUDA_TYPE, _CUDA_MANAGED_TYPE)
_HOST = (_CPU_TYPE, 0)
FIRST_GPU = (_CUDA_TYPE, 0)

DEFAULT_STREAM = 1
"""CUDA's legacy default stream, which has this number both in DLPack and in the driver."""

# DLPack names a dtype by its kind and its bits.
_UNSIGNED = 1
_BFLOAT = 4

_TENSOR_OFFSET = {b"dltensor": 0, b"dltensor_versioned": 32}
"""Where the tensor lies in the struct that a capsule holds, in bytes, by the capsule's name."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exporter(Protocol):
    """Any tensor that DLPack can share."""

    def __dlpack__(self, *, stream: int | None) -> Capsule: ...


class _Labels(ctypes.Structure):
    """The first fields of DLPack's tensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def labels_of(capsule: Capsule) -> _Labels:
    """Return the fields of the capsule's tensor, to read or to overwrite."""
    name = _capsule_name(capsule)
    return _Labels.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSET[name])


def capsule_of(
    interface: dict[str, Any], dtype: DType, owner: object, max_version: tuple[int, int] | None
) -> Capsule:
    """Return a capsule for the GPU memory that an array interface describes. It keeps `owner` alive."""
    is_bfloat16 = dtype_name(dtype) == "bfloat16"
    if is_bfloat16:
        interface = interface | {"typestr": np.dtype(np.uint16).str}
    described = SimpleNamespace(__array_interface__=interface, owner=owner)
    capsule = np.asarray(described).__dlpack__(max_version=max_version)
    labels = labels_of(capsule)
    labels.device = FIRST_GPU
    if is_bfloat16:
        labels.kind = _BFLOAT
    return capsule


class Borrowed:
    """Another library's tensor, which is ready once the default stream has finished."""

    def __init__(self, given: Exporter) -> None:
        self._given = given
        self._is_bfloat16 = False
        self._array = np.from_dlpack(self)
        self.shape = self._array.shape
        self.strides = self._array.strides
        self.dtype = dtype_named("bfloat16") if self._is_bfloat16 else self._array.dtype
        self.address: int = self._array.ctypes.data

    def __dlpack__(self, /, **_: object) -> Capsule:
        """Hand NumPy the tensor as if it were the host's, since NumPy accepts no other."""
        capsule = self._given.__dlpack__(stream=DEFAULT_STREAM)
        labels = labels_of(capsule)
        labels.device = _HOST
        if (labels.kind, labels.bits) == (_BFLOAT, 16):
            labels.kind = _UNSIGNED
            self._is_bfloat16 = True
        return capsule
