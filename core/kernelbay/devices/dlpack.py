"""DLPack tensors in host memory as NumPy arrays, bfloat16 included."""

import ctypes
from typing import Any

import numpy as np

from kernelbay.tensors import Array, dtype_named

_UINT, _BFLOAT = 1, 4  # DLDataTypeCode
_TYPE_CODE_AT = 20  # in a DLTensor, after the data pointer, the device and the rank
_TENSOR_AT = {b"dltensor": 0, b"dltensor_versioned": 32}  # in the struct that a capsule of this name holds

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """Exports another object's tensor, calling bfloat16 uint16, since NumPy before 2.5 refuses the former."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.is_bfloat16 = False

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self._given.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name) + _TENSOR_AT[name] + _TYPE_CODE_AT
        code_and_bits = (ctypes.c_uint8 * 2).from_address(address)
        if tuple(code_and_bits) == (_BFLOAT, 16):
            code_and_bits[0], self.is_bfloat16 = _UINT, True
        return capsule


def view_of(given: Any) -> Array:
    """The memory of an object with `__dlpack__`, without a copy."""
    exporter = _Relabelled(given)
    array = np.from_dlpack(exporter)
    return array.view(dtype_named("bfloat16")) if exporter.is_bfloat16 else array
