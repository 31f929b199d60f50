"""From floats to bytes and back."""

from typing import Any

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import dtype_name
from kernelbay_numba.arguments import Extremes
from kernelbay_numba.expression import BYTES, SINGLE
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.elementwise import Formula, add_function
from kernelbay_numba.steps.walk import View
from kernelbay_numba.target import NumbaKernel, ceil_div


def _parameter(call: Call, position: int, dtype: Any = None) -> View:
    """A scale or a zero point, shaped to broadcast over the first input."""
    spec = call.inputs[position]
    if spec is None or spec.size == 1:
        return View(
            Address.input(position) if spec else np.zeros((), dtype), Spec((), spec.dtype if spec else dtype)
        )
    ones = (1,) * (call.input(0).ndim - 1 - call.attributes["axis"] % call.input(0).ndim)
    return View(Address.input(position), Spec(spec.shape + ones, spec.dtype, spec.strides + ones))


class Quantize(NumbaKernel):
    """One vectorised pass, per tensor or per axis."""

    name = "simd"
    dtypes: tuple[str, ...] = SINGLE
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        ends = sorted(dtype_name(spec.dtype) for spec in (call.input(0), call.outputs[0]))
        precisions = {call.input(1).dtype, call.attributes.get("precision") or call.input(1).dtype}
        if ends[0] != "float32" or ends[1] not in BYTES or precisions != {np.dtype(np.float32)}:
            return "is for float32 and bytes"
        return "has no blocks" if call.attributes["block_size"] else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, x, y = NativeLaunch(), input_view(call, 0), output_view(call)
        zero = _parameter(call, 2, (y if self.op == "QuantizeLinear" else x).spec.dtype)
        add_function(
            launch, self.target(context), self.op.removesuffix("Linear"), x, _parameter(call, 1), zero, y
        )
        return launch


class Dequantize(Quantize):
    """One vectorised pass, per tensor or per axis."""

    dtypes = BYTES


class QuantizedArithmetic(NumbaKernel):
    """From bytes to bytes in one vectorised pass."""

    name = "simd"
    dtypes = BYTES
    follows_layout = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, formula = NativeLaunch(), Formula(call.outputs[0].dtype)
        terms = [
            formula.operand(input_view(call, n) if n in (0, 3) else _parameter(call, n)) for n in range(8)
        ]
        operands = formula.apply("Dequantize", *terms[:3]), formula.apply("Dequantize", *terms[3:6])
        formula.apply("Quantize", formula.apply(call.attributes["function"], *operands), *terms[6:])
        formula.add_step(launch, self.target(context), output_view(call))
        return launch


class DynamicQuantize(NumbaKernel):
    """One pass for the range and one to quantise."""

    name = "simd"
    dtypes = SINGLE

    def declines(self, call: Call) -> str | None:
        return (
            None if call.input(0).size and len(call.outputs) == 3 else "needs an input and all three outputs"
        )

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target = NativeLaunch(), self.target(context)
        x, (y, scale, zero) = (
            contiguous(launch, target, input_view(call, 0)),
            (output_view(call, n) for n in range(3)),
        )
        per_task = ceil_div(x.spec.size, target.task_count(x.spec.size))
        tasks = ceil_div(x.spec.size, per_task)
        arguments = Extremes(
            x.address, launch.reserve(8 * tasks), scale.address, zero.address, x.spec.size, per_task
        )
        launch.add(Step(target.routine("integers.extremes"), arguments, tasks))
        launch.add(Step(target.routine("integers.parameters"), arguments))
        add_function(launch, target, "Quantize", x, scale, zero, y)
        return launch
