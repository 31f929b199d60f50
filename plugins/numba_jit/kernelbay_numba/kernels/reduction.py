"""The Reduce operators, and global pooling."""

from math import inf

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import Shape, reduced_axes
from kernelbay_numba.dtypes import BYTES, FLOAT32, REALS
from kernelbay_numba.expression import INTEGERS
from kernelbay_numba.steps.elementwise import Formula, add_function
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.reduction import Recipe, add_reduction, reduced_copy
from kernelbay_numba.steps.views import View, scalar_view, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import InstructionSet, Target

_INT64 = np.dtype(np.int64)
_SUM = Recipe("sum")
_NUMBERS = (*REALS, *INTEGERS)
_ORDERED = (*_NUMBERS, *BYTES, "bool")

REDUCTIONS = {
    "ReduceSum": (_SUM, _NUMBERS),
    "ReduceMean": (Recipe("sum", averages=True), _NUMBERS),
    "ReduceSumSquare": (Recipe("sum", before="square"), _NUMBERS),
    "ReduceL1": (Recipe("sum", before="abs"), _NUMBERS),
    "ReduceL2": (Recipe("sum", before="square", after="sqrt"), REALS),
    "ReduceProd": (Recipe("product"), _NUMBERS),
    "ReduceMax": (Recipe("max"), _ORDERED),
    "ReduceMin": (Recipe("min"), _ORDERED),
    "ReduceLogSum": (_SUM, FLOAT32),
    "ReduceLogSumExp": (_SUM, FLOAT32),
    "GlobalAveragePool": (Recipe("sum", averages=True), REALS),
    "GlobalMaxPool": (Recipe("max"), REALS),
}
"""Each operator's recipe and dtypes."""


class Reduce(NumbaKernel):
    """Vectorised, with blocked sums, and NaN kept by Max and Min."""

    name = "simd"

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        super().__init__(op, isa)
        self._recipe, self.dtypes = REDUCTIONS[op]

    def declines(self, call: Call) -> str | None:
        return "needs something to reduce" if call.outputs[0].size and not call.input(0).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.input(0).size:
            return launch
        target = self.target(context)
        x = input_view(call, 0)
        reduced = _reduced(call)
        kept_shape = tuple(1 if axis in reduced else size for axis, size in enumerate(x.spec.shape))
        y = View(output_view(call).address, Spec(kept_shape, x.spec.dtype))
        if self.op == "ReduceLogSumExp":
            _add_log_sum_exp(launch, target, x, reduced, y)
        elif self.op == "ReduceMean" and call.dtype in INTEGERS:
            _add_integer_mean(launch, target, x, reduced, y)
        else:
            add_reduction(launch, target, self._recipe, x, reduced, y)
        if self.op == "ReduceLogSum":
            add_function(launch, target, "Log", y, y)
        return launch


def _add_integer_mean(launch: NativeLaunch, target: Target, x: View, reduced: Shape, y: View) -> None:
    totals = reduced_copy(launch, target, _SUM, x, reduced, _INT64)
    formula = Formula(y.spec.dtype)
    count = formula.operand(scalar_view(x.spec.size // y.spec.size, _INT64))
    formula.apply("Cast", formula.apply("Div", formula.operand(totals), count))
    formula.add_step(launch, target, y)


def _add_log_sum_exp(launch: NativeLaunch, target: Target, x: View, reduced: Shape, y: View) -> None:
    """The greatest element is taken out first, unless it is infinite: infinity less itself would be NaN."""
    dtype = y.spec.dtype
    shifts = reduced_copy(launch, target, Recipe("max"), x, reduced, dtype)
    formula = Formula(dtype)
    greatest = formula.operand(shifts)
    is_finite = formula.apply("Less", formula.apply("Abs", greatest), formula.number(inf))
    formula.apply("Where", is_finite, greatest, formula.number(0))
    formula.add_step(launch, target, shifts)

    powers = temporary(launch, Spec(x.spec.shape, dtype))
    formula = Formula(dtype)
    formula.apply("Exp", formula.apply("Sub", formula.operand(x), formula.operand(shifts)))
    formula.add_step(launch, target, powers)

    add_reduction(launch, target, _SUM, powers, reduced, y)
    add_function(launch, target, "Log", y, y)
    add_function(launch, target, "Add", y, shifts, y)


def _reduced(call: Call) -> tuple[int, ...]:
    rank = call.input(0).ndim
    if call.name.startswith("Global"):
        return tuple(range(2, rank))
    axes = call.inputs[1]
    return reduced_axes(rank, axes.tolist() if axes else None, call.attributes["noop_with_empty_axes"])
