"""Elementwise expressions, evaluated in registers in one pass over memory."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from numba import types

from kernelbay_numba.expression import FUNCTIONS, HALVES, Expression, Operand
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.walk import Plane, walk
from kernelbay_numba.simd import math
from kernelbay_numba.simd.bridge import inline, routine
from kernelbay_numba.simd.flow import Span, loop, spans
from kernelbay_numba.simd.halves import narrowed, widened
from kernelbay_numba.simd.integers import quantized
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import pointer, scalar
from kernelbay_numba.simd.values import (
    Value,
    at_least,
    at_most,
    constant,
    fma,
    joined,
    maximum,
    minimum,
    select,
    shuffle,
    sqrt,
)

# A polynomial is one long chain of dependent operations. So many side by side keep the processor busy.
_CHAINS = 4


def _hard_sigmoid(x: Value, alpha: Any, beta: Any) -> Value:
    return at_most(at_least(fma(x, alpha, beta), 0), 1)


def _variadic(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *operands: reduce(combine, operands)


# A bool is a mask in registers. Numeric attributes follow the inputs, in `expression.FUNCTIONS`' order.
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Abs": abs,
    "Sum": _variadic(operator.add),
    "Max": _variadic(maximum),
    "Min": _variadic(minimum),
    "Sqrt": sqrt,
    "Reciprocal": lambda x: 1 / x,
    "Square": lambda x: x * x,
    "Cube": lambda x: x * x * x,
    "Relu": lambda x: at_least(x, 0),
    "LeakyRelu": lambda x, alpha: select(x < 0, x * alpha, x),
    "PRelu": lambda x, slope: select(x < 0, x * slope, x),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Floor": math.floor,
    "Ceil": lambda x: -math.floor(-x),
    "Round": math.nearest,
    "Quantize": lambda x, scale, zero: quantized(select(x / scale == x / scale, x / scale, 0), zero),
    "Dequantize": lambda x, scale, zero: (x.to("int32") - zero).to("float32") * scale,
    "Requantize": lambda sums, multiplier, zero: quantized(sums.to("float32") * multiplier, zero),
    "Exp": math.exp,
    "Log": math.log,
    "Softplus": math.softplus,
    "Mish": lambda x: x * math.tanh(math.softplus(x)),
    "Elu": lambda x, alpha: select(x < 0, alpha * math.expm1_nonpositive(x), x),
    "Sigmoid": math.sigmoid,
    "Swish": lambda x, alpha: x * math.sigmoid(x * alpha),
    "Silu": lambda x: x * math.sigmoid(x),
    "Tanh": math.tanh,
    "Erf": math.erf,
    "Gelu": math.gelu,
    "GeluTanh": math.gelu_tanh,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": lambda x: x != x,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "Where": select,
}


def _apply(function: str, operands: list[Value], dtype: str) -> Value:
    if function != "Cast":
        return _FUNCTIONS[function](*operands)
    result: Value = (
        operands[0] != 0 if dtype == "bool" else operands[0].to("float32" if dtype in HALVES else dtype)
    )
    return result


def evaluate(isa: InstructionSet, expression: Expression) -> Any:
    lanes = isa.lanes("float32")

    def in_register(vector: Value, operand: Operand) -> Value:
        if operand.dtype in HALVES:
            return widened(vector, operand.dtype)
        result: Value = vector != 0 if operand.dtype == "bool" else vector
        return result

    def compute(span: Span, sources: list[Ref], uniform: dict[int, Value], target: Ref) -> None:
        values = [
            in_register(uniform[n].splat(span.lanes) if operand.uniform else span.load(sources[n]), operand)
            for n, operand in enumerate(expression.operands)
        ]
        for function, arguments, dtype in expression.instructions:
            values.append(_apply(function, [values[argument] for argument in arguments], dtype))
        span.store(target, narrowed(values[-1], dtype) if dtype in HALVES else values[-1])

    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        is_long = any(
            name in FUNCTIONS and FUNCTIONS[name].cost >= 4 for name, _, _ in expression.instructions
        )
        grouped = width - width % (_CHAINS * lanes) if is_long else 0
        for row in loop(0, height):
            *sources, target = (plane.row(row) for plane in planes)
            uniform = {n: sources[n][0] for n, operand in enumerate(expression.operands) if operand.uniform}
            for start in loop(0, grouped, _CHAINS * lanes) if is_long else ():
                compute(Span(start, _CHAINS * lanes), sources, uniform, target)
            for span in spans(width, lanes, grouped):
                compute(span, sources, uniform, target)

    return walk(
        [*(operand.dtype for operand in expression.operands), expression.instructions[-1].dtype], visit
    )


def activated(function: str | None, x: Value, slope: Value) -> Value:
    if function is None:
        return x
    return _FUNCTIONS[function](x, slope) if function == "LeakyRelu" else _FUNCTIONS[function](x)


def ended(ending: Any, function: str | None, x: Value) -> Value:
    """A sum that has its bias and residual, clamped or activated."""
    return activated(function, x, ending.slope) if function else at_most(at_least(x, ending.low), ending.high)


def activation(isa: InstructionSet, dtype: str, function: str) -> Any:
    """`(block, stride, rows, columns, slope)`: applies the function in place, to a block just written."""

    @inline
    def activate_block(block: Any, stride: Value, rows: Value, columns: Value, slope: Value) -> Value:
        lanes = isa.lanes(dtype)
        for first in loop(0, rows, _CHAINS):
            starts = [block + at_most(first + n, rows - 1) * stride for n in range(_CHAINS)]
            for span in spans(columns, lanes):
                results = activated(function, joined([span.load(start) for start in starts]), slope)
                for n, start in enumerate(starts):
                    span.store(start, shuffle(results, range(n * lanes, (n + 1) * lanes)))
        return constant(0)

    @routine(pointer(dtype), types.int64, types.int64, types.int64, scalar(dtype))
    def activate(block: Any, stride: int, rows: int, columns: int, slope: Any) -> Any:
        return activate_block(block, stride, rows, columns, slope)

    return activate
