"""LpNormalization and MeanVarianceNormalization, with statistics in float64, where no square overflows."""

import numpy as np

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay.ops import normal_axes, normal_axis
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.reduction import Recipe, reduced_copy
from kernelbay_numba.steps.views import View
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target

_FLOAT64 = np.dtype(np.float64)
_NORMS = {1: Recipe("sum", before="abs"), 2: Recipe("sum", before="square", after="sqrt")}
_MEAN = Recipe("sum", averages=True)
_ROOT_MEAN_SQUARE = Recipe("sum", before="square", after="sqrt", averages=True)


class LpNormalization(NumbaKernel):
    """One pass for the norms, and one that multiplies by their reciprocals."""

    name = "simd"
    dtypes = FLOAT32

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x = input_view(call, 0)
        if not x.spec.size:
            return launch
        target = self.target(context)
        axis = normal_axis(call.attributes["axis"], x.spec.ndim)
        factors = reduced_copy(launch, target, _NORMS[call.attributes["p"]], x, (axis,), _FLOAT64)
        formula = Formula(_FLOAT64)
        norm = formula.operand(factors)
        is_zero = formula.apply("Equal", norm, formula.number(0))
        formula.apply("Where", is_zero, formula.number(1), formula.apply("Reciprocal", norm))
        formula.add_step(launch, target, factors)
        _add_in_float64(launch, target, "Mul", x, factors, output_view(call))
        return launch


class MeanVarianceNormalization(NumbaKernel):
    """The mean, the deviations from it, their mean square and the scaling take one pass each."""

    name = "simd"
    dtypes = FLOAT32

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x = input_view(call, 0)
        y = output_view(call)
        if not x.spec.size:
            return launch
        target = self.target(context)
        axes = normal_axes(call.attributes["axes"] or range(x.spec.ndim), x.spec.ndim)
        means = reduced_copy(launch, target, _MEAN, x, axes, _FLOAT64)
        _add_in_float64(launch, target, "Sub", x, means, y)
        factors = reduced_copy(launch, target, _ROOT_MEAN_SQUARE, y, axes, _FLOAT64)
        formula = Formula(_FLOAT64)
        divisor = formula.apply("Add", formula.operand(factors), formula.number(call.attributes["epsilon"]))
        formula.apply("Reciprocal", divisor)
        formula.add_step(launch, target, factors)
        _add_in_float64(launch, target, "Mul", y, factors, y)
        return launch


def _add_in_float64(
    launch: NativeLaunch, target: Target, function: str, x: View, statistics: View, y: View
) -> None:
    """y = function(x, statistics), rounded once."""
    formula = Formula(y.spec.dtype)
    wide = formula.apply("Cast", formula.operand(x), to="float64")
    formula.apply("Cast", formula.apply(function, wide, formula.operand(statistics)))
    formula.add_step(launch, target, y)
