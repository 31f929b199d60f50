"""Elementwise expressions, evaluated in registers in one pass over memory."""

import operator
from collections.abc import Callable
from functools import reduce
from math import inf

from kernelbay_numba.dtypes import BYTES, HALVES
from kernelbay_numba.expression import Expression, Instruction, Operand, cost_of
from kernelbay_numba.routines.walk import Plane, walk
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Span,
    Value,
    arithmetic,
    at_least,
    clamp,
    erf,
    exp,
    floor,
    fma,
    is_nan,
    log,
    loop,
    math,
    maximum,
    minimum,
    nearest,
    round_down,
    select,
    sigmoid,
    spans,
    sqrt,
    tanh,
    trigonometry,
)
from kernelbay_numba.simd.halves import narrowed, widened
from kernelbay_numba.simd.integers import quantized
from kernelbay_numba.toolkit import InstructionSet

# A function that costs at least this much is a polynomial.
_POLYNOMIAL_COST = 4
# A polynomial is one long chain of dependent operations. So many side by side keep the processor busy.
CHAINS = 4
_NARROW_INTEGERS = (*BYTES, "int16", "uint16")


def _hard_sigmoid(x: Value, alpha: Numeric, beta: Numeric) -> Value:
    return clamp(fma(x, alpha, beta), 0, 1)


def _variadic(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *operands: reduce(combine, operands)


def _mean(*operands: Value) -> Value:
    """The sum is taken in float64, since it could overflow where the mean does not."""
    total = reduce(operator.add, [operand.to("float64") for operand in operands])
    return (total * (1 / len(operands))).to("float32")


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _elu(x: Value, alpha: Value) -> Value:
    return select(x < 0, alpha * math.expm1_nonpositive(x), x)


def _shrink(x: Value, bias: Value, lambd: Value) -> Value:
    return select(abs(x) <= lambd, 0, select(x < -lambd, x + bias, x - bias))


def _quantize(x: Value, scale: Value, zero: Value) -> Value:
    scaled = x / scale
    return quantized(select(is_nan(scaled), 0, scaled), zero)


# A bool is a mask in registers. Numeric attributes follow the inputs, in `expression.FUNCTIONS`' order.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": arithmetic.quotient,
    "Mod": arithmetic.remainder,
    "Pow": arithmetic.power,
    "Neg": operator.neg,
    "Abs": abs,
    "Sum": _variadic(operator.add),
    "Mean": _mean,
    "Sign": _sign,
    "Max": _variadic(maximum),
    "Min": _variadic(minimum),
    "Sqrt": sqrt,
    "Reciprocal": lambda x: 1 / x,
    "Square": lambda x: x * x,
    "Cube": lambda x: x * x * x,
    "HalfPower": lambda x: abs(sqrt(select(x == -inf, inf, x))),
    "Relu": lambda x: at_least(x, 0),
    "LeakyRelu": lambda x, alpha: select(x < 0, x * alpha, x),
    "PRelu": lambda x, slope: select(x < 0, x * slope, x),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "ThresholdedRelu": lambda x, alpha: select(x <= alpha, 0, x),
    "Shrink": _shrink,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Floor": floor,
    "Ceil": lambda x: -floor(-x),
    "Round": nearest,
    "Quantize": _quantize,
    "Dequantize": lambda x, scale, zero: (x.to("int32") - zero).to("float32") * scale,
    "Requantize": lambda sums, multiplier, zero: quantized(sums.to("float32") * multiplier, zero),
    "Exp": exp,
    "Log": log,
    "Expm1": math.expm1,
    "Log1p": math.log1p,
    "Sin": trigonometry.sin,
    "Cos": trigonometry.cos,
    "Tan": trigonometry.tan,
    "Asin": trigonometry.asin,
    "Acos": trigonometry.acos,
    "Atan": trigonometry.atan,
    "Sinh": math.sinh,
    "Cosh": math.cosh,
    "Asinh": math.asinh,
    "Acosh": math.acosh,
    "Atanh": math.atanh,
    "Softplus": math.softplus,
    "Mish": lambda x: x * tanh(math.softplus(x)),
    "Elu": _elu,
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Celu": lambda x, alpha: select(x < 0, alpha * math.expm1(x / alpha), x),
    "Sigmoid": sigmoid,
    "Swish": lambda x, alpha: x * sigmoid(x * alpha),
    "Silu": lambda x: x * sigmoid(x),
    "Tanh": tanh,
    "Erf": erf,
    "Gelu": math.gelu,
    "GeluTanh": math.gelu_tanh,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": is_nan,
    "IsInf": lambda x, negative, positive: (negative & (x == -inf)) | (positive & (x == inf)),
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "BitwiseNot": operator.invert,
    "BitShift": arithmetic.shifted,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "Where": select,
}


def _apply(instruction: Instruction, values: list[Value]) -> Value:
    operands = [values[argument] for argument in instruction.arguments]
    if instruction.function != "Cast":
        return FUNCTIONS[instruction.function](*operands)
    (x,) = operands
    if instruction.dtype == "bool":
        return x != 0
    if x.is_float and instruction.dtype in _NARROW_INTEGERS:
        # As in NumPy, a float wraps round within int32's range, and gives 0 beyond it.
        return select(abs(x) < 2.0**31, x, 0).to("int32").to(instruction.dtype)
    return x.to("float32" if instruction.dtype in HALVES else instruction.dtype)


def _as_computed(stored: Value, operand: Operand) -> Value:
    """A loaded vector in the form that functions take: halves as float32, and bools as a mask."""
    if operand.dtype in HALVES:
        return widened(stored, operand.dtype)
    return stored != 0 if operand.dtype == "bool" else stored


def evaluate(isa: InstructionSet, expression: Expression) -> Routine:
    lanes = isa.lanes("float32")
    result_dtype = expression.instructions[-1].dtype
    has_polynomial = any(
        cost_of(instruction.function) >= _POLYNOMIAL_COST for instruction in expression.instructions
    )

    def compute(span: Span, sources: list[Ref], uniform: dict[int, Value], destination: Ref) -> None:
        values = []
        for position, operand in enumerate(expression.operands):
            stored = uniform[position].splat(span.lanes) if operand.uniform else span.load(sources[position])
            values.append(_as_computed(stored, operand))
        for instruction in expression.instructions:
            values.append(_apply(instruction, values))
        result = values[-1]
        span.store(destination, narrowed(result, result_dtype) if result_dtype in HALVES else result)

    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        end_of_chains = round_down(width, CHAINS * lanes) if has_polynomial else 0
        for row in loop(0, height):
            *sources, destination = [plane.row(row) for plane in planes]
            uniform = {
                position: sources[position][0]
                for position, operand in enumerate(expression.operands)
                if operand.uniform
            }
            if has_polynomial:
                for start in loop(0, end_of_chains, CHAINS * lanes):
                    compute(Span(start, CHAINS * lanes), sources, uniform, destination)
            for span in spans(width, lanes, start=end_of_chains):
                compute(span, sources, uniform, destination)

    operand_dtypes = [operand.dtype for operand in expression.operands]
    return walk([*operand_dtypes, result_dtype], visit)
