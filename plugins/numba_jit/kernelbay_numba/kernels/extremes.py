"""ArgMax, ArgMin and Hardmax, which find where the extreme of each line lies."""

from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay_numba.dtypes import BYTES, FLOAT32
from kernelbay_numba.steps.lines import Lines, along_lines
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.ranking import RANKED, Order, declines_long_lines
from kernelbay_numba.steps.views import View
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Word


class ExtremeArguments(NamedTuple):
    lines: Lines
    order: Order
    last_wins: Word
    """Whether the last of several equal extremes is the one."""


class ExtremePosition(NumbaKernel):
    """One pass, in which each lane keeps its best number and where it was."""

    name = "simd"
    dtypes = (*RANKED, *BYTES)

    def declines(self, call: Call) -> str | None:
        return declines_long_lines(call, call.attributes["axis"])

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        axis = call.attributes["axis"]
        kept_shape = list(call.input(0).shape)
        kept_shape[axis] = 1
        order = Order(least_first=int(self.op == "ArgMin"), nan_first=1)
        return along_lines(
            self.target(context),
            input_view(call, 0),
            View(Address.output(), Spec(tuple(kept_shape), call.outputs[0].dtype)),
            axis=axis,
            routine="extremes.along",
            parameters=(call.dtype, "position"),
            options=(*order, call.attributes["select_last_index"]),
            cost_per_element=1,
        )


class Hardmax(NumbaKernel):
    """Finds each line's peak as ArgMax does, and then writes the line."""

    name = "simd"
    dtypes = FLOAT32
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        return declines_long_lines(call, call.attributes["axis"])

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        last_wins = 0
        return along_lines(
            self.target(context),
            input_view(call, 0),
            output_view(call),
            axis=call.attributes["axis"],
            routine="extremes.along",
            parameters=(call.dtype, "mask"),
            options=(*Order(least_first=0, nan_first=1), last_wins),
            cost_per_element=2,
        )
