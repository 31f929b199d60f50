"""Trilu."""

from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay.ops import BOOL, NUMBERS
from kernelbay_numba.steps.boxes import Walk, box_step
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.walk import Axis
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Word


class TriangleParameters(NamedTuple):
    edge: Word
    """The column at which row 0 changes between zeros and the input. It is one more in each later row."""
    is_upper: Word


class Trilu(NumbaKernel):
    """Copies one part of each row, and fills the other with zeros."""

    name = "copy"
    dtypes = NUMBERS + BOOL

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        if not y.spec.size:
            return launch
        target = self.target(context)
        x = contiguous(launch, target, input_view(call, 0))
        height, width = y.spec.shape[-2:]
        matrix = height * width
        axes = [
            Axis(width, (1, 1)),
            Axis(height, (width, width)),
            Axis(y.spec.size // matrix, (matrix, matrix)),
        ]

        (diagonal,) = call.input(1).tolist() if call.inputs[1] else [0]
        diagonal = min(max(diagonal, -height), width)  # One further out means the same, and might overflow.
        is_upper = call.attributes["upper"]
        parameters = TriangleParameters(edge=diagonal if is_upper else diagonal + 1, is_upper=is_upper)
        function = target.routine("triangles.triangle", y.spec.dtype.itemsize)
        tasks = target.task_count(y.spec.size)
        launch.add(box_step(target, function, parameters, Walk([x, y], axes), tasks=tasks))
        return launch
