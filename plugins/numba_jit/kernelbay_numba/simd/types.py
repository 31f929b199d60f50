"""numba types for vectors and for pointers that can be offset."""

from functools import cache

from llvmlite import ir
from numba import types
from numba.core.datamodel import DataModelManager
from numba.extending import models, register_model

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)

_STORED_AS = {"bool": "uint8", "float16": "uint16", "bfloat16": "uint16"}


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: types.Type, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"Vector({element}, {lanes})")


class Pointer(types.Type):  # type: ignore[misc]
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Pointer({element})")


def scalar(dtype: str) -> types.Type:
    """The kind of one element in memory. A bool is stored as a byte, and half precision as its bits."""
    return getattr(types, _STORED_AS.get(dtype, dtype))


def pointer(dtype: str) -> Pointer:
    return Pointer(scalar(dtype))


@cache
def llvm_type(kind: types.Type) -> ir.Type:
    if isinstance(kind, Vector):
        return ir.VectorType(llvm_type(kind.element), kind.lanes)
    if isinstance(kind, Pointer):
        return llvm_type(kind.element).as_pointer()
    if isinstance(kind, types.Float):
        return ir.FloatType() if kind.bitwidth == 32 else ir.DoubleType()
    if isinstance(kind, types.Boolean):
        return I1
    return ir.IntType(kind.bitwidth)


@register_model(Vector)
@register_model(Pointer)
class _InRegister(models.PrimitiveModel):  # type: ignore[misc]
    """Tells numba that a vector or a pointer is one plain LLVM value."""

    def __init__(self, manager: DataModelManager, kind: types.Type) -> None:
        super().__init__(manager, kind, llvm_type(kind))


WORDS = pointer("int64")
BYTES = pointer("uint8")
