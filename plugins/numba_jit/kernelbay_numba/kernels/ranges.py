"""Range."""

from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word

_ELEMENT_MULTIPLE = 64


class RangeArguments(NamedTuple):
    y: Elements
    start: Word
    """An integer, or the bits of a float64, as `delta` is."""
    delta: Word
    size: Word
    size_per_task: Word


class Range(NumbaKernel):
    """Computes start + position · delta in 64 bits, so that no error builds up."""

    name = "simd"
    dtypes = (*REALS, "int64", "int32", "int16")

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        size = call.outputs[0].size
        if not size:
            return NativeLaunch()
        target = self.target(context)
        (start,) = call.input(0).tolist()
        (delta,) = call.input(2).tolist()
        size_per_task = round_up(ceil_div(size, target.task_count(size)), _ELEMENT_MULTIPLE)
        arguments = RangeArguments(
            y=Address.output(), start=start, delta=delta, size=size, size_per_task=size_per_task
        )
        function = target.routine("ranges.count", call.dtype)
        return NativeLaunch(Step(function, arguments, tasks=ceil_div(size, size_per_task)))
