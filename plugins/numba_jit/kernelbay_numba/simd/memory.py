"""Pointers: loads and stores of scalars and vectors, and calls through an address."""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import I8, I32, I64, Pointer, Vector, llvm_type, pointer
from kernelbay_numba.simd.values import (
    Numeric,
    Value,
    as_kind,
    as_value,
    builder,
    call_llvm,
    lane_numbers,
    suffix,
)


class Ref(Value):
    """A pointer. Offsets count elements."""

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        size: int = self.kind.element.bitwidth // 8
        return size

    def __add__(self, offset: Numeric) -> "Ref":
        return Ref(builder().gep(self.ir, [as_kind(offset, types.int64).ir]), self.kind)

    def __sub__(self, offset: Numeric) -> "Ref":
        return self + -as_kind(offset, types.int64)

    def __getitem__(self, offset: Numeric) -> Value:
        """Read one element. Assigning to an index writes one."""
        return Value(builder().load((self + offset).ir), self.kind.element)

    def __setitem__(self, offset: Numeric, value: Numeric) -> None:
        builder().store(as_kind(value, self.kind.element).ir, (self + offset).ir)

    @property
    def address(self) -> Value:
        """The pointer as an integer."""
        return Value(builder().ptrtoint(self.ir, I64), types.int64)

    def load(self, lanes: int, mask: Value | None = None, fill: Numeric = 0) -> Value:
        """Read a vector. Lanes outside `mask` are `fill`, and their memory is not touched."""
        kind = Vector(self.kind.element, lanes)
        place = builder().bitcast(self.ir, llvm_type(kind).as_pointer())
        if mask is None:
            return Value(builder().load(place, align=self.itemsize), kind)
        if not processor().is_x86:
            return self._load_lane_by_lane(mask, as_kind(fill, kind))
        name = f"llvm.masked.load.{suffix(kind)}.p0"
        loaded = call_llvm(name, llvm_type(kind), place, I32(self.itemsize), mask.ir, as_kind(fill, kind).ir)
        return Value(loaded, kind)

    def store(self, vector: Value, mask: Value | None = None) -> None:
        """Write a vector, converted to this pointer's type. Memory outside `mask` is not touched."""
        vector = vector.to(self.kind.element)
        place = builder().bitcast(self.ir, vector.ir.type.as_pointer())
        if mask is None:
            builder().store(vector.ir, place, align=self.itemsize)
        elif not processor().is_x86:
            for lane, lane_place in enumerate(self._places_of_lanes(mask)):
                builder().store(
                    builder().extract_element(vector.ir, I32(lane)), lane_place, align=self.itemsize
                )
        else:
            name = f"llvm.masked.store.{suffix(vector.kind)}.p0"
            call_llvm(name, ir.VoidType(), vector.ir, place, I32(self.itemsize), mask.ir)

    def _load_lane_by_lane(self, mask: Value, fill: Value) -> Value:
        loaded = fill.ir
        for lane, place in enumerate(self._places_of_lanes(mask)):
            loaded = builder().insert_element(loaded, builder().load(place, align=self.itemsize), I32(lane))
        return Value(builder().select(mask.ir, loaded, fill.ir), fill.kind)

    def _places_of_lanes(self, mask: Value) -> list[ir.Value]:
        """Each lane's own place if it is in the mask, and otherwise a spare one in the routine's frame.

        NEON has no masked loads or stores, and LLVM would stand in for them with a branch for each lane.
        """
        spare = opaque(Ref(cgutils.alloca_once(builder(), llvm_type(self.kind.element)), self.kind))
        return [
            builder().select(builder().extract_element(mask.ir, I32(lane)), (self + lane).ir, spare.ir)
            for lane in range(mask.lanes)
        ]


def wrap(emitted: ir.Value, kind: types.Type) -> Value:
    """An LLVM value as a `Ref` if it is a pointer, and otherwise as a plain `Value`."""
    return Ref(emitted, kind) if isinstance(kind, Pointer) else Value(emitted, kind)


def pointer_at(address: Value, dtype: str) -> Ref:
    """A pointer to `dtype`, from an integer or from another pointer."""
    kind = pointer(dtype)
    convert = builder().bitcast if isinstance(address, Ref) else builder().inttoptr
    return Ref(convert(address.ir, llvm_type(kind)), kind)


def is_given(place: Ref) -> Value:
    """Whether an optional argument is there. An absent one is null."""
    return place.address != 0


def stack(dtype: str, count: int) -> Ref:
    """Room for `count` elements in the routine's frame."""
    room = cgutils.alloca_once(builder(), llvm_type(pointer(dtype).element), count)
    room.align = 64
    return Ref(room, pointer(dtype))


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    return lane_numbers(lanes) < count


def prefetch(address: Value, level: int) -> None:
    """Start fetching a line into the cache of this level. Any address is harmless."""
    if isinstance(address, Ref):
        address = address.address
    place = builder().inttoptr(address.ir, I8.as_pointer())
    for_reading = I32(0)
    locality = I32(4 - level)
    of_data = I32(1)
    call_llvm("llvm.prefetch.p0", ir.VoidType(), place, for_reading, locality, of_data)


def keep_order() -> None:
    """Stop LLVM from moving loads up past this point, where they would crowd sums out of the registers."""
    builder().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def opaque(place: Ref) -> Ref:
    """The same pointer, kept in a register of its own: LLVM cannot see how to derive it from another."""
    signature = ir.FunctionType(place.ir.type, [place.ir.type])
    return Ref(builder().asm(signature, "", "=r,0", [place.ir], side_effect=False), place.kind)


def call_address(function: Value, *arguments: Numeric) -> Value:
    """Call a C function that returns a word."""
    emitted = [as_value(argument).ir for argument in arguments]
    signature = ir.FunctionType(I64, [argument.type for argument in emitted])
    callee = builder().inttoptr(function.ir, signature.as_pointer())
    return Value(builder().call(callee, emitted), types.int64)
