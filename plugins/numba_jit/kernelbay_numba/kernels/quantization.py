"""From floats to integers of 8 or 16 bits, and back."""

from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import DType, ceil_div, dtype_name
from kernelbay_numba.dtypes import BYTES, FLOAT32
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.elementwise import Formula, Term, add_function
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import View, scalar_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word

_LEVELS = (*BYTES, "uint16", "int16")


class DynamicRangeArguments(NamedTuple):
    """The arguments of both steps that find DynamicQuantizeLinear's scale and zero point."""

    x: Elements
    extremes: Elements
    """The least and the greatest element that each task found."""
    scale: Elements
    zero: Word
    """The address of the zero point."""
    size: Word
    elements_per_task: Word


class RowArguments(NamedTuple):
    """The arguments of QuantizeRows. `levels` and `zeros` are the addresses of bytes."""

    x: Elements
    offset: Elements
    factor: Elements
    levels: Word
    scales: Elements
    zeros: Word
    rows: Word
    size: Word
    rows_per_task: Word


class Quantize(NumbaKernel):
    """One vectorised pass, per tensor or per axis."""

    name = "simd"
    dtypes = FLOAT32
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        return _refusal(call, floats=call.input(0), levels=call.outputs[0])

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x, y = input_view(call, 0), output_view(call)
        zero = _zero_point(call, 2, y.spec.dtype)
        add_function(launch, self.target(context), "Quantize", x, _parameter(call, 1), zero, y)
        return launch


class Dequantize(NumbaKernel):
    """One vectorised pass, per tensor or per axis."""

    name = "simd"
    dtypes = _LEVELS
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        return _refusal(call, floats=call.outputs[0], levels=call.input(0))

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x, y = input_view(call, 0), output_view(call)
        zero = _zero_point(call, 2, x.spec.dtype)
        add_function(launch, self.target(context), "Dequantize", x, _parameter(call, 1), zero, y)
        return launch


class QuantizedArithmetic(NumbaKernel):
    """From bytes to bytes in one vectorised pass."""

    name = "simd"
    dtypes = BYTES
    follows_layout = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        formula = Formula(call.outputs[0].dtype)

        def converted(function: str, value: Term, scale_position: int) -> Term:
            scale = formula.operand(_parameter(call, scale_position))
            zero = formula.operand(_parameter(call, scale_position + 1))
            return formula.apply(function, value, scale, zero)

        a = converted("Dequantize", formula.operand(input_view(call, 0)), scale_position=1)
        b = converted("Dequantize", formula.operand(input_view(call, 3)), scale_position=4)
        converted("Quantize", formula.apply(call.attributes["function"], a, b), scale_position=6)
        formula.add_step(launch, self.target(context), output_view(call))
        return launch


class DynamicQuantize(NumbaKernel):
    """One pass for the range and one to quantise."""

    name = "simd"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        if call.input(0).size and len(call.outputs) == 3:
            return None
        return "needs an input and all three outputs"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        x = contiguous(launch, target, input_view(call, 0))
        scale, zero = output_view(call, 1), output_view(call, 2)
        elements_per_task = ceil_div(x.spec.size, target.task_count(x.spec.size))
        tasks = ceil_div(x.spec.size, elements_per_task)
        arguments = DynamicRangeArguments(
            x=x.address,
            extremes=launch.reserve(2 * tasks * x.spec.dtype.itemsize),
            scale=scale.address,
            zero=zero.address,
            size=x.spec.size,
            elements_per_task=elements_per_task,
        )
        launch.add(Step(target.routine("quantization.extremes"), arguments, tasks))
        launch.add(Step(target.routine("quantization.parameters"), arguments))
        add_function(launch, target, "Quantize", x, scale, zero, output_view(call))
        return launch


class QuantizeRows(NumbaKernel):
    """One pass for a row's range, and one to quantise it while it is in cache."""

    name = "simd"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        return None if len(call.outputs) == 3 else "needs all three outputs"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.input(0).size:
            return launch
        target = self.target(context)
        x, offset, factor = (contiguous(launch, target, input_view(call, position)) for position in range(3))
        rows = call.outputs[1].size
        rows_per_task = ceil_div(rows, target.task_count(2 * x.spec.size))
        arguments = RowArguments(
            x=x.address,
            offset=offset.address,
            factor=factor.address,
            levels=Address.output(0),
            scales=Address.output(1),
            zeros=Address.output(2),
            rows=rows,
            size=x.spec.shape[-1],
            rows_per_task=rows_per_task,
        )
        launch.add(Step(target.routine("quantization.rows"), arguments, ceil_div(rows, rows_per_task)))
        return launch


def _refusal(call: Call, floats: Spec, levels: Spec) -> str | None:
    scale = call.input(1)
    precision = call.attributes.get("precision") or scale.dtype
    is_all_float32 = all(dtype == np.float32 for dtype in (floats.dtype, scale.dtype, precision))
    if not is_all_float32 or dtype_name(levels.dtype) not in _LEVELS:
        return "is for float32 and integers of 8 or 16 bits"
    return "has no blocks" if call.attributes["block_size"] else None


def _parameter(call: Call, position: int) -> View:
    """A scale or a zero point, shaped to broadcast over the first input."""
    spec = call.input(position)
    if spec.size == 1:
        return View(Address.input(position), Spec((), spec.dtype))
    rank = call.input(0).ndim
    trailing_ones = (1,) * (rank - 1 - call.attributes["axis"] % rank)
    return View(
        Address.input(position), Spec(spec.shape + trailing_ones, spec.dtype, spec.strides + trailing_ones)
    )


def _zero_point(call: Call, position: int, dtype: DType) -> View:
    return _parameter(call, position) if call.inputs[position] else scalar_view(0, dtype)
