"""numba types for vectors and for pointers that can be offset."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


class Pointer(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Pointer({element})")


def scalar(dtype: str) -> Any:
    """The type of one element in memory. A bool is stored as a byte, and half precision as its bits."""
    return getattr(types, {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}.get(dtype, dtype))


def pointer(dtype: str) -> Pointer:
    return Pointer(scalar(dtype))


@cache
def llvm_type(kind: Any) -> Any:
    if isinstance(kind, Vector):
        return ir.VectorType(llvm_type(kind.element), kind.lanes)
    if isinstance(kind, Pointer):
        return llvm_type(kind.element).as_pointer()
    if isinstance(kind, types.Float):
        return ir.FloatType() if kind.bitwidth == 32 else ir.DoubleType()
    return I1 if isinstance(kind, types.Boolean) else ir.IntType(kind.bitwidth)


@register_model(Vector)
@register_model(Pointer)
class _InRegister(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, llvm_type(kind))


WORDS = pointer("int64")
BYTES = pointer("uint8")
