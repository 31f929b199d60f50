"""Exchanges tensors on the GPU with other libraries, through DLPack.

NumPy makes, reads and frees the capsules, and we relabel their device. Its arrays here point into GPU
memory, so they must never be read, or even shown.
"""

import ctypes
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import numpy as np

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

_DEVICE_OFFSET = {b"dltensor": 8, b"dltensor_versioned": 40}
"""Where the device lies in the struct that a capsule holds, in bytes, by the capsule's name."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exporter(Protocol):
    """Any tensor that DLPack can share."""

    def __dlpack__(self, *, stream: int | None) -> Capsule: ...


def relabelled(capsule: Capsule, device: tuple[int, int]) -> Capsule:
    """Overwrite the device that the capsule names, and return the capsule."""
    name = _capsule_name(capsule)
    field = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSET[name])
    field[:] = list(device)
    return capsule


def capsule_of(interface: dict[str, Any], owner: object, max_version: tuple[int, int] | None) -> Capsule:
    """Return a capsule for the GPU memory that an array interface describes. It keeps `owner` alive."""
    described = SimpleNamespace(__array_interface__=interface, owner=owner)
    return relabelled(np.asarray(described).__dlpack__(max_version=max_version), FIRST_GPU)


class Borrowed:
    """Another library's tensor, which is ready once the default stream has finished."""

    def __init__(self, given: Exporter) -> None:
        self._given = given
        self._array = np.from_dlpack(self)

    def __dlpack__(self, /, **_: object) -> Capsule:
        """Hand NumPy the tensor as if it were the host's, since NumPy accepts no other."""
        return relabelled(self._given.__dlpack__(stream=DEFAULT_STREAM), _HOST)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # NumPy takes an unversioned capsule to be read-only, and DLPack does not.
        interface = self._array.__array_interface__
        address, _read_only = interface["data"]
        return interface | {"data": (address, False), "stream": DEFAULT_STREAM}
