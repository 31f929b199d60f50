"""DLPack tensors on the GPU.

NumPy makes, reads and frees the capsules, and we relabel their device. Its arrays here point into GPU
memory, so they must never be read, or even shown.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

_HOST, FIRST_GPU = (1, 0), (2, 0)
ON_A_GPU = (2, 13)  # CUDA memory, plain and managed
DEFAULT_STREAM = 1  # the legacy one, in DLPack as in the driver
_DEVICE_AT = {b"dltensor": 8, b"dltensor_versioned": 40}  # in the struct that a capsule of this name holds

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabelled(capsule: Any, device: tuple[int, int]) -> Any:
    name = _capsule_name(capsule)
    (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_AT[name])[:] = list(device)
    return capsule


def capsule_of(interface: dict[str, Any], owner: object, options: dict[str, Any]) -> Any:
    described = SimpleNamespace(__array_interface__=interface, owner=owner)
    return relabelled(np.asarray(described).__dlpack__(**options), FIRST_GPU)


class Borrowed:
    """Another library's tensor, which is ready once the default stream has finished."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._array = np.from_dlpack(self)

    def __dlpack__(self, /, **_: Any) -> Any:
        return relabelled(self._given.__dlpack__(stream=DEFAULT_STREAM), _HOST)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # NumPy takes an unversioned capsule to be read-only, and DLPack does not.
        interface = self._array.__array_interface__
        return interface | {"data": (interface["data"][0], False), "stream": DEFAULT_STREAM}
