"""Softmax and the normalisations: operators that work on one row at a time."""

from math import prod

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import dtype_name
from kernelbay_numba.arguments import Normalization, Rows
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.kernels.views import input_view
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.walk import View
from kernelbay_numba.target import NumbaKernel, Target, ceil_div


class Softmax(NumbaKernel):
    """Three vectorised passes over a row while it is in cache."""

    name = "simd"
    dtypes = SINGLE
    in_place = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, shape = NativeLaunch(), self.target(context), call.input(0).shape
        if 0 in shape:
            return launch
        x, axis = contiguous(launch, target, input_view(call, 0)), call.attributes["axis"] % len(shape)
        outer, inner = prod(shape[:axis]), prod(shape[axis + 1 :])
        items = outer * ceil_div(inner, target.isa.lanes(call.dtype))
        per_task = ceil_div(items, target.task_count(4 * x.spec.size))
        function = target.routine("softmax.along_rows" if inner == 1 else "softmax.along_columns", call.dtype)
        arguments = Rows(x.address, Address.output(), outer, shape[axis], inner, per_task)
        launch.add(Step(function, arguments, ceil_div(items, per_task)))
        return launch


class Normalize(NumbaKernel):
    """Vectorised passes over a row while it is in cache, exact for a large mean too."""

    name = "simd"
    dtypes = SINGLE
    in_place = True

    def declines(self, call: Call) -> str | None:
        x = call.input(0)
        rank = x.ndim - call.attributes["axis"] % x.ndim
        if any(spec and prod(spec.shape[:-rank]) != 1 for spec in call.inputs[1:]):
            return "needs the same scale and bias for every row"
        if any(spec and dtype_name(spec.dtype) != call.dtype for spec in call.inputs + call.outputs):
            return "needs one dtype throughout"
        return "needs rows that are not empty" if 0 in x.shape[-rank:] else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, shape = NativeLaunch(), self.target(context), call.input(0).shape
        if 0 in shape:
            return launch
        x, axis = contiguous(launch, target, input_view(call, 0)), call.attributes["axis"]
        rows, size = prod(shape[:axis]), prod(shape[axis:])
        scale, bias = (_as_row(launch, target, call, position, shape[axis:]) for position in (1, 2))
        mean, inverse = (Address.output(n) if n < len(call.outputs) else None for n in (1, 2))
        per_task = ceil_div(rows, target.task_count(3 * rows * size))
        centred = self.op == "LayerNormalization"
        function = target.routine("normalization.normalize", call.dtype, centred, bias is not None)
        epsilon = call.attributes["epsilon"]
        arguments = Normalization(
            x.address, scale, bias, Address.output(), mean, inverse, epsilon, rows, size, per_task
        )
        launch.add(Step(function, arguments, ceil_div(rows, per_task)))
        return launch


def _as_row(
    launch: NativeLaunch, target: Target, call: Call, position: int, shape: tuple[int, ...]
) -> Address | None:
    """An optional input, stretched to one whole contiguous row."""
    spec = call.inputs[position] if position < len(call.inputs) else None
    if spec is None:
        return None
    if spec.size == prod(shape) and not spec.strided:
        return Address.input(position)
    row = Spec((1,) * (spec.ndim - len(shape)) + shape, spec.dtype)
    address = launch.reserve(row.nbytes)
    add_copy(launch, target, input_view(call, position), View(address, row))
    return address
