"""Values that exist at run time, as seen while compiling: arithmetic on them emits instructions."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NoReturn, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelbay_numba.code.authors import is_checking
from kernelbay_numba.simd.types import I32, Pointer, Vector, llvm_type, scalar

Numeric: TypeAlias = "Value | float"
"""A value, or a Python number that becomes a constant."""
Operator: TypeAlias = Callable[["Value", Numeric], "Value"]

current_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")
builder = current_builder.get
"""Gives the builder that instructions are being emitted into."""


_LOGIC = ("and_", "or_", "xor")


def _arithmetic(*, floats: str = "", integers: str = "", unsigned: str = "") -> tuple[Operator, Operator]:
    """An operator and its reflection, from the names of the builder's methods that emit it.

    `unsigned` is given only where it differs from `integers`.
    """

    def forward(left: Numeric, right: Numeric) -> "Value":
        left, right = alike(left, right)
        if integers not in _LOGIC:
            _refuse_as_number(left)
        if left.is_float and not floats:
            raise TypeError(f"this operator is for integers, and got {left.element}")
        if not left.is_float and not integers:
            raise TypeError("`/` is for floats: use `//`, or convert with `.to('float32')`")
        method = floats if left.is_float else integers
        emit = getattr(builder(), unsigned if unsigned and not left.is_signed else method)
        return Value(emit(left.ir, right.ir), left.kind)

    def reflected(right: Numeric, left: Numeric) -> "Value":
        return forward(left, right)

    return forward, reflected


def _comparison(symbol: str) -> Operator:
    def compare(left: Numeric, right: Numeric) -> "Value":
        number = right
        left, right = alike(left, right)
        if not left.is_float:
            _refuse_overflow(number, left.element, as_bits=False)
            emit = builder().icmp_signed if left.is_signed else builder().icmp_unsigned
        elif symbol == "!=":  # NaN differs from everything, and is ordered with nothing.
            emit = builder().fcmp_unordered
        else:
            emit = builder().fcmp_ordered
        return Value(emit(symbol, left.ir, right.ir), left.with_element(types.boolean))

    return compare


class Value:
    """A scalar or a vector. A Python number or a scalar beside a vector stands for all its lanes.

    It has Python's arithmetic, comparisons and operators on bits. Their result has the type of the first
    vector among the operands, or else of the first `Value`. `//` and `%` are for counts, which are never
    negative.
    """

    def __init__(self, emitted: ir.Value, kind: types.Type) -> None:
        self.ir = emitted
        self.kind = kind

    @property
    def lanes(self) -> int:
        """The length of a vector, and 0 for a scalar."""
        return self.kind.lanes if isinstance(self.kind, Vector) else 0

    @property
    def element(self) -> types.Type:
        """The kind of one lane."""
        return self.kind.element if self.lanes else self.kind

    @property
    def is_float(self) -> bool:
        """Whether the elements are floats."""
        return isinstance(self.element, types.Float)

    @property
    def is_signed(self) -> bool:
        """Whether the elements are signed integers."""
        return getattr(self.element, "signed", False)

    def with_element(self, element: types.Type) -> types.Type:
        """The kind that has this value's lanes and another element."""
        return Vector(element, self.lanes) if self.lanes else element

    __add__, __radd__ = _arithmetic(floats="fadd", integers="add")
    __sub__, __rsub__ = _arithmetic(floats="fsub", integers="sub")
    __mul__, __rmul__ = _arithmetic(floats="fmul", integers="mul")
    __truediv__, __rtruediv__ = _arithmetic(floats="fdiv")
    # Integer division is for counts, which are never negative.
    __floordiv__, __rfloordiv__ = _arithmetic(integers="udiv")
    __mod__, __rmod__ = _arithmetic(integers="urem")
    __and__, __rand__ = _arithmetic(integers="and_")
    __or__, __ror__ = _arithmetic(integers="or_")
    __xor__, __rxor__ = _arithmetic(integers="xor")
    __lshift__, __rlshift__ = _arithmetic(integers="shl")
    __rshift__, __rrshift__ = _arithmetic(integers="ashr", unsigned="lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        _refuse_as_number(self)
        return Value(builder().fneg(self.ir) if self.is_float else builder().neg(self.ir), self.kind)

    def __invert__(self) -> "Value":
        all_ones = 1 if self.element == types.boolean else -1
        return self ^ all_ones

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self) if self.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("this is known only at run time: use `when` or `select`")

    def _refuse_python(self) -> NoReturn:
        raise TypeError(
            "this is known only at run time, so Python cannot count with it or go through it: "
            "use `loop` in place of `range`, and the functions of kernelbay_numba.simd"
        )

    __index__ = __float__ = __iter__ = _refuse_python
    __array_ufunc__ = None  # NumPy's scalars then leave their arithmetic to the reflected operators.

    def to(self, dtype: "str | types.Type") -> "Value":
        """The same number in another type. Floats saturate on their way to integers."""
        if is_checking.get() and dtype in ("float16", "bfloat16"):
            raise TypeError(f"a routine sees {dtype} as its bits, in uint16, and cannot convert to it")
        if is_checking.get() and dtype in ("bool", types.boolean) and self.element != types.boolean:
            raise TypeError(f"got {self.element} where a truth value is needed: compare it with 0")
        element = scalar(dtype) if isinstance(dtype, str) else dtype
        if element == self.element:
            return self
        kind = self.with_element(element)
        is_wider = element.bitwidth > getattr(self.element, "bitwidth", 1)  # A boolean has no `bitwidth`.
        gives_float = isinstance(element, types.Float)
        if self.is_float and gives_float:
            convert = builder().fpext if is_wider else builder().fptrunc
        elif gives_float:
            convert = builder().sitofp if self.is_signed else builder().uitofp
        elif self.is_float:
            conversion = "fptosi" if element.signed else "fptoui"
            name = f"llvm.{conversion}.sat.{suffix(kind)}.{suffix(self.kind)}"
            return Value(call_llvm(name, llvm_type(kind), self.ir), kind)
        elif llvm_type(kind) == self.ir.type:  # Only the sign differs, which LLVM's types do not have.
            return Value(self.ir, kind)
        elif is_wider:
            convert = builder().sext if self.is_signed else builder().zext
        else:
            convert = builder().trunc
        return Value(convert(self.ir, llvm_type(kind)), kind)

    def bits_as(self, dtype: str) -> "Value":
        """The same bits, read as another type of the same size."""
        kind = self.with_element(scalar(dtype))
        return Value(builder().bitcast(self.ir, llvm_type(kind)), kind)

    def splat(self, lanes: int) -> "Value":
        """A vector that has this scalar in every lane."""
        kind = Vector(self.kind, lanes)
        first = builder().insert_element(llvm_type(kind)(ir.Undefined), self.ir, I32(0))
        return shuffle(Value(first, kind), [0] * lanes)


def constant(number: float, kind: "str | types.Type" = types.int64) -> Value:
    """The number as a value of this dtype or kind. The only constant pointer is null."""
    if isinstance(kind, str):
        kind = scalar(kind)
    if isinstance(kind, Vector):
        element = constant(number, kind.element).ir
        return Value(llvm_type(kind)([element] * kind.lanes), kind)
    if isinstance(kind, Pointer):
        return Value(llvm_type(kind)(None), kind)
    if is_checking.get() and not isinstance(kind, types.Float) and not float(number).is_integer():
        raise TypeError(f"{number} would be cut down to {kind}: make a float with `constant(x, 'float32')`")
    _refuse_overflow(number, kind, as_bits=True)
    return Value(llvm_type(kind)(float(number) if isinstance(kind, types.Float) else int(number)), kind)


def filled(number: float, dtype: str, lanes: int) -> Value:
    """A constant vector that has the number in every lane."""
    return constant(number, Vector(scalar(dtype), lanes))


def as_value(operand: Numeric) -> Value:
    """A value as it is, or a Python integer as a 64-bit constant."""
    return operand if isinstance(operand, Value) else constant(operand)


def alike(*operands: Numeric) -> list[Value]:
    """The operands in the kind of the first vector among them, or else of the first `Value`."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    vectors = [value for value in values if value.lanes]
    candidates = vectors or values
    kind = candidates[0].kind if candidates else types.int64
    return [as_kind(operand, kind) for operand in operands]


def as_kind(operand: Numeric, kind: types.Type) -> Value:
    if is_checking.get():
        _refuse_silent_loss(operand, kind)
    if not isinstance(operand, Value):
        return constant(operand, kind)
    if operand.kind == kind:
        return operand
    if isinstance(kind, Vector):
        converted = operand.to(kind.element)
        return converted if converted.lanes else converted.splat(kind.lanes)
    return operand.to(kind)


def _refuse_silent_loss(operand: Numeric, kind: types.Type) -> None:
    """Raise unless the operand can stand for a value of this kind without the author's saying so."""
    wanted = Value(None, kind)
    if isinstance(operand, Value):
        if operand.lanes not in (0, wanted.lanes):
            raise TypeError(f"got {operand.kind} where {kind} is needed")
        is_fractional = operand.is_float
    else:
        is_fractional = not float(operand).is_integer()
    if is_fractional and not wanted.is_float:
        raise TypeError(f"a float would be cut down to {wanted.element}: convert one side with `.to`")


def _refuse_overflow(number: Numeric, element: types.Type, *, as_bits: bool) -> None:
    """Raise for a Python number that would wrap. With `as_bits` either sign will do, as for a bit mask."""
    if is_checking.get() and isinstance(element, types.Integer) and not isinstance(number, Value):
        size = 2**element.bitwidth
        lowest = -size // 2 if as_bits or element.signed else 0
        end = size if as_bits or not element.signed else size // 2
        if not lowest <= number < end:
            raise TypeError(f"{number} does not fit in {element}: widen the other side with `.to`")


def _refuse_as_number(operand: Value) -> None:
    if is_checking.get() and operand.element == types.boolean:
        raise TypeError("a comparison gives one bit, and not a number: convert it with `.to`, or `select`")


def _require_power_of_two(count: int) -> None:
    if is_checking.get() and count & (count - 1):
        raise TypeError(f"this is for vectors whose lanes are a power of two, and got {count}")


def suffix(kind: types.Type) -> str:
    """How the names of LLVM's intrinsics spell a type."""
    if isinstance(kind, Vector):
        return f"v{kind.lanes}{suffix(kind.element)}"
    letter = "f" if isinstance(kind, types.Float) else "i"
    return f"{letter}{kind.bitwidth}"


def call_llvm(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call one of LLVM's intrinsics by its full name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return builder().call(function, arguments)


def intrinsic(name: str, *operands: Numeric) -> Value:
    """Call an intrinsic whose operands and result are all of one kind."""
    values = alike(*operands)
    kind = values[0].kind
    arguments = [value.ir for value in values]
    return Value(call_llvm(f"llvm.{name}.{suffix(kind)}", llvm_type(kind), *arguments), kind)


def fma(a: Numeric, b: Numeric, c: Numeric) -> Value:
    """a · b + c, rounded once where the processor can do that."""
    return intrinsic("fmuladd", a, b, c)


def sqrt(x: Value) -> Value:
    """The square root, correctly rounded."""
    return intrinsic("sqrt", x)


def select(condition: Value, if_true: Numeric, if_false: Numeric) -> Value:
    """As `numpy.where`. Both sides are computed, and a choice between pointers gives a pointer."""
    if_true, if_false = alike(if_true, if_false)
    if condition.lanes and not if_true.lanes:
        if_true = if_true.splat(condition.lanes)
        if_false = if_false.splat(condition.lanes)
    return type(if_true)(builder().select(condition.ir, if_true.ir, if_false.ir), if_true.kind)


def is_nan(x: Value) -> Value:
    """Whether `x` is NaN, lane by lane."""
    return x != x


def at_least(x: Numeric, bound: Numeric) -> Value:
    """The greater of the two, in one instruction. A NaN in `x` is kept, and one in `bound` is ignored."""
    x, bound = alike(x, bound)
    return select(bound > x, bound, x)


def at_most(x: Numeric, bound: Numeric) -> Value:
    """The lesser of the two, with NaN as in `at_least`."""
    x, bound = alike(x, bound)
    return select(bound < x, bound, x)


def clamp(x: Numeric, low: Numeric, high: Numeric) -> Value:
    """`x` held between the two bounds. A NaN is kept."""
    return at_most(at_least(x, low), high)


def ceil_div(count: Value, size: "Value | int") -> Value:
    """How many parts of `size` cover `count`."""
    return (count + (size - 1)) // size


def round_up(count: Value, size: "Value | int") -> Value:
    """The least multiple of `size` that is at least `count`."""
    return ceil_div(count, size) * size


def round_down(count: Value, size: "Value | int") -> Value:
    """The greatest multiple of `size` that is at most `count`."""
    return count - count % size


def maximum(a: Value, b: Numeric) -> Value:
    """The greater of the two, or NaN if either is."""
    b = b if isinstance(b, Value) else as_kind(b, a.kind)
    return select(is_nan(b), b, at_least(a, b))


def minimum(a: Value, b: Numeric) -> Value:
    """The lesser of the two, or NaN if either is."""
    b = b if isinstance(b, Value) else as_kind(b, a.kind)
    return select(is_nan(b), b, at_most(a, b))


def shuffle(first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """A vector of the chosen lanes. Those of `second` are numbered after those of `first`."""
    other = first if second is None else second
    indices = ir.VectorType(I32, len(lanes))(list(lanes))
    return Value(builder().shuffle_vector(first.ir, other.ir, indices), Vector(first.element, len(lanes)))


def permuted_lanes(vector: Value, lanes: Value) -> Value:
    """As `shuffle`, with lanes that are known only at run time. LLVM makes one instruction of it."""
    result = vector.ir
    for lane in range(vector.lanes):
        chosen = builder().extract_element(vector.ir, builder().extract_element(lanes.ir, I32(lane)))
        result = builder().insert_element(result, chosen, I32(lane))
    return Value(result, vector.kind)


def joined(vectors: Sequence[Value]) -> Value:
    """A power of two of vectors as one. LLVM splits it again, and interleaves the work on its parts."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    first = joined(vectors[:half])
    second = joined(vectors[half:])
    return shuffle(first, range(2 * first.lanes), second)


def across(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """The lanes combined into a scalar, pairwise."""
    _require_power_of_two(vector.lanes)
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, range(half)), shuffle(vector, range(half, 2 * half)))
    return Value(builder().extract_element(vector.ir, I32(0)), vector.element)


def any_lane(mask: Value) -> Value:
    """Whether a comparison of vectors holds in any lane."""
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(builder().icmp_unsigned("!=", bits, bits.type(0)), types.boolean)


def lane_numbers(lanes: int) -> Value:
    """The vector 0, 1, 2 and so on, in int32."""
    return Value(ir.VectorType(I32, lanes)(list(range(lanes))), Vector(types.int32, lanes))


def transposed(rows: Sequence[Value]) -> list[Value]:
    """A square of vectors, transposed by swapping ever smaller blocks."""
    _require_power_of_two(len(rows))
    result = list(rows)
    size = len(rows)
    block = size // 2
    while block:
        low = [lane + size - block if lane & block else lane for lane in range(size)]
        high = [lane + size if lane & block else lane + block for lane in range(size)]
        for row in range(size):
            if not row & block:
                upper = result[row]
                lower = result[row + block]
                result[row] = shuffle(upper, low, lower)
                result[row + block] = shuffle(upper, high, lower)
        block //= 2
    return result
