"""LayerNormalization and RMSNormalization."""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import Shape, ceil_div, dtype_name
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.operands import input_view, optional_view
from kernelbay_numba.steps.views import Place, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Target, Word

_COST_PER_ELEMENT = 3


class NormalizationArguments(NamedTuple):
    """The bias and the two outputs of statistics may be absent."""

    x: Elements
    scale: Elements
    bias: Elements
    y: Elements
    mean: Elements
    inverse_deviation: Elements
    epsilon: Real
    rows: Word
    size: Word
    rows_per_task: Word


class Normalize(NumbaKernel):
    """Vectorised passes over a row while it is in cache, exact for a large mean too."""

    name = "simd"
    dtypes = FLOAT32
    in_place = True

    def declines(self, call: Call) -> str | None:
        x = call.input(0)
        row_axes = x.ndim - call.attributes["axis"] % x.ndim
        if any(spec and prod(spec.shape[:-row_axes]) != 1 for spec in call.inputs[1:]):
            return "needs the same scale and bias for every row"
        if any(spec and dtype_name(spec.dtype) != call.dtype for spec in call.inputs + call.outputs):
            return "needs one dtype throughout"
        if 0 in x.shape[-row_axes:]:
            return "needs rows that are not empty"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.input(0).size:
            return launch
        target = self.target(context)
        x = contiguous(launch, target, input_view(call, 0))
        axis = call.attributes["axis"]
        row_shape = x.spec.shape[axis:]
        rows = prod(x.spec.shape[:axis])
        rows_per_task = ceil_div(rows, target.task_count(_COST_PER_ELEMENT * x.spec.size))
        arguments = NormalizationArguments(
            x=x.address,
            scale=_as_row(launch, target, call, 1, row_shape),
            bias=_as_row(launch, target, call, 2, row_shape),
            y=Address.output(),
            mean=Address.output(1) if len(call.outputs) > 1 else None,
            inverse_deviation=Address.output(2) if len(call.outputs) > 2 else None,
            epsilon=call.attributes["epsilon"],
            rows=rows,
            size=prod(row_shape),
            rows_per_task=rows_per_task,
        )
        is_centred = self.op == "LayerNormalization"
        has_bias = arguments.bias is not None
        function = target.routine("normalization.normalize", call.dtype, is_centred, has_bias)
        launch.add(Step(function, arguments, tasks=ceil_div(rows, rows_per_task)))
        return launch


def _as_row(launch: NativeLaunch, target: Target, call: Call, position: int, shape: Shape) -> Place | None:
    """An optional input, stretched to one whole contiguous row."""
    given = optional_view(call, position)
    if given is None:
        return None
    if given.spec.size == prod(shape) and not given.spec.strided:
        return given.address
    leading_ones = (1,) * (given.spec.ndim - len(shape))
    row = temporary(launch, Spec(leading_ones + shape, given.spec.dtype))
    add_copy(launch, target, given, row)
    return row.address
