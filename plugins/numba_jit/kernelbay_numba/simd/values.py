"""Values that exist at run time, as seen while compiling: arithmetic on them emits instructions."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelbay_numba.simd.types import I32, Pointer, Vector, llvm_type, scalar

current_builder: ContextVar[Any] = ContextVar("builder")
builder = current_builder.get


def _arithmetic(on_floats: str, on_integers: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    def forward(left: Any, right: Any) -> "Value":
        left, right = alike(left, right)
        return Value(
            getattr(builder(), on_floats if left.is_float else on_integers)(left.ir, right.ir), left.kind
        )

    return forward, lambda right, left: forward(left, right)


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def compare(left: Any, right: Any) -> "Value":
        left, right = alike(left, right)
        if left.is_float:  # NaN differs from everything, and is ordered with nothing
            method = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        else:
            method = "icmp_signed" if getattr(left.element, "signed", False) else "icmp_unsigned"
        return Value(getattr(builder(), method)(symbol, left.ir, right.ir), left.with_element(types.boolean))

    return compare


class Value:
    """A scalar or a vector. A Python number or a scalar beside a vector stands for all its lanes."""

    def __init__(self, emitted: Any, kind: Any) -> None:
        self.ir, self.kind = emitted, kind

    @property
    def lanes(self) -> int:
        """0 for a scalar."""
        return self.kind.lanes if isinstance(self.kind, Vector) else 0

    @property
    def element(self) -> Any:
        return self.kind.element if self.lanes else self.kind

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)

    def with_element(self, element: Any) -> Any:
        return Vector(element, self.lanes) if self.lanes else element

    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    # Integer division is for counts, which are never negative.
    __floordiv__, __rfloordiv__ = _arithmetic("", "udiv")
    __mod__, __rmod__ = _arithmetic("", "urem")
    __and__, __rand__ = _arithmetic("", "and_")
    __or__, __ror__ = _arithmetic("", "or_")
    __xor__, __rxor__ = _arithmetic("", "xor")
    __lshift__, __rlshift__ = _arithmetic("", "shl")
    __rshift__, __rrshift__ = _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__: Any = _comparison("==")
    __ne__: Any = _comparison("!=")

    def __neg__(self) -> "Value":
        return Value(builder().fneg(self.ir) if self.is_float else builder().neg(self.ir), self.kind)

    def __invert__(self) -> "Value":
        return self ^ (1 if self.element == types.boolean else -1)

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self) if self.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("this is known only at run time: use `when` or `select`")

    def to(self, dtype: Any) -> "Value":
        """The same number in another type. Floats saturate on their way to integers."""
        element = scalar(dtype) if isinstance(dtype, str) else dtype
        kind, signed = self.with_element(element), getattr(self.element, "signed", False)
        if element == self.element:
            return self
        wider = element.bitwidth > getattr(self.element, "bitwidth", 1)
        if isinstance(element, types.Float):
            method = ("fpext" if wider else "fptrunc") if self.is_float else "sitofp" if signed else "uitofp"
        elif self.is_float:
            name = f"llvm.fpto{'s' if element.signed else 'u'}i.sat.{suffix(kind)}.{suffix(self.kind)}"
            return Value(call_llvm(name, llvm_type(kind), self.ir), kind)
        elif llvm_type(kind) == self.ir.type:
            return Value(self.ir, kind)
        else:
            method = ("sext" if signed else "zext") if wider else "trunc"
        return Value(getattr(builder(), method)(self.ir, llvm_type(kind)), kind)

    def bits_as(self, dtype: str) -> "Value":
        kind = self.with_element(scalar(dtype))
        return Value(builder().bitcast(self.ir, llvm_type(kind)), kind)

    def splat(self, lanes: int) -> "Value":
        kind = Vector(self.kind, lanes)
        first = builder().insert_element(llvm_type(kind)(ir.Undefined), self.ir, I32(0))
        return shuffle(Value(first, kind), [0] * lanes)


def constant(number: Any, kind: Any = types.int64) -> Value:
    if isinstance(kind, Vector):
        element = constant(number, kind.element).ir
        return Value(llvm_type(kind)([element] * kind.lanes), kind)
    if isinstance(kind, Pointer):
        return Value(llvm_type(kind)(None), kind)
    return Value(llvm_type(kind)(float(number) if isinstance(kind, types.Float) else int(number)), kind)


def alike(*operands: Any) -> list[Value]:
    """The operands in the type of the first vector among them, or else of the first `Value`."""
    values = [operand for operand in operands if isinstance(operand, Value)] or [constant(operands[0])]
    kind = next((value.kind for value in values if value.lanes), values[0].kind)
    return [as_kind(operand, kind) for operand in operands]


def as_kind(operand: Any, kind: Any) -> Value:
    if not isinstance(operand, Value):
        return constant(operand, kind)
    if operand.kind == kind:
        return operand
    if isinstance(kind, Vector):
        converted = operand.to(kind.element)
        return converted if converted.lanes else converted.splat(kind.lanes)
    return operand.to(kind)


def suffix(kind: Any) -> str:
    """How the names of LLVM's intrinsics spell a type."""
    if isinstance(kind, Vector):
        return f"v{kind.lanes}{suffix(kind.element)}"
    return f"{'f' if isinstance(kind, types.Float) else 'i'}{kind.bitwidth}"


def call_llvm(name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(cgutils.get_or_insert_function(builder().module, signature, name), arguments)


def intrinsic(name: str, *operands: Any) -> Value:
    values = alike(*operands)
    kind = values[0].kind
    return Value(
        call_llvm(f"llvm.{name}.{suffix(kind)}", llvm_type(kind), *(value.ir for value in values)), kind
    )


def fma(a: Any, b: Any, c: Any) -> Value:
    """a · b + c, rounded once where the processor can do that."""
    return intrinsic("fmuladd", a, b, c)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    if_true, if_false = alike(if_true, if_false)
    if condition.lanes and not if_true.lanes:
        if_true, if_false = if_true.splat(condition.lanes), if_false.splat(condition.lanes)
    chosen: Value = type(if_true)(builder().select(condition.ir, if_true.ir, if_false.ir), if_true.kind)
    return chosen


def at_least(x: Any, bound: Any) -> Value:
    """One instruction. A NaN in `x` is kept and one in `bound` is ignored."""
    x, bound = alike(x, bound)
    return select(bound > x, bound, x)


def at_most(x: Any, bound: Any) -> Value:
    x, bound = alike(x, bound)
    return select(bound < x, bound, x)


def ceil_div(count: Any, size: Any) -> Any:
    return (count + (size - 1)) // size


def maximum(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return select(b != b, b, at_least(a, b))


def minimum(a: Value, b: Value) -> Value:
    return select(b != b, b, at_most(a, b))


def shuffle(first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """The chosen lanes; those of `second` are numbered after those of `first`."""
    other = first if second is None else second
    picked = builder().shuffle_vector(first.ir, other.ir, ir.VectorType(I32, len(lanes))(list(lanes)))
    return Value(picked, Vector(first.element, len(lanes)))


def joined(vectors: Sequence[Value]) -> Value:
    """A power of two of vectors as one. LLVM splits it again, and interleaves the work on its parts."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return shuffle(first, range(2 * first.lanes), second)


def across(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """The lanes combined into a scalar, pairwise."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, range(half)), shuffle(vector, range(half, 2 * half)))
    return Value(builder().extract_element(vector.ir, I32(0)), vector.element)


def any_lane(mask: Value) -> Value:
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(builder().icmp_unsigned("!=", bits, bits.type(0)), types.boolean)


def lane_numbers(lanes: int) -> Value:
    return Value(ir.VectorType(I32, lanes)(list(range(lanes))), Vector(types.int32, lanes))


def transposed(rows: Sequence[Value]) -> list[Value]:
    """A square of vectors, transposed by swapping ever smaller blocks."""
    result, size = list(rows), len(rows)
    block = size // 2
    while block:
        low = [lane + size - block if lane & block else lane for lane in range(size)]
        high = [lane + size if lane & block else lane + block for lane in range(size)]
        for row in range(size):
            if not row & block:
                upper, lower = result[row], result[row + block]
                result[row], result[row + block] = shuffle(upper, low, lower), shuffle(upper, high, lower)
        block //= 2
    return result
