"""Build an elementwise expression over tensors, and add the step that evaluates it."""

from typing import NamedTuple

import numpy as np

from kernelbay import Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import DType, dtype_name
from kernelbay_numba.dtypes import HALVES
from kernelbay_numba.expression import Expression, Instruction, Operand, cost_of
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.views import View, in_order_of_last, scalar_view, temporary
from kernelbay_numba.steps.walk import Axis, axes_of, walk_step
from kernelbay_numba.target import Target


class Term(NamedTuple):
    """A value in a formula: an operand or an instruction's result, each numbered from 0."""

    is_operand: bool
    number: int


class _Application(NamedTuple):
    function: str
    terms: tuple[Term, ...]
    dtype: str


class Formula:
    """Collects operands and the functions that are applied to them. `dtype` is the result's."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self._views: list[View] = []
        self._applications: list[_Application] = []

    def operand(self, view: View) -> Term:
        self._views.append(view)
        return Term(is_operand=True, number=len(self._views) - 1)

    def number(self, value: float) -> Term:
        """A constant, in the type that the result is computed in."""
        dtype = np.dtype(np.float32) if dtype_name(self.dtype) in HALVES else self.dtype
        return self.operand(scalar_view(value, dtype))

    def apply(self, function: str, *terms: Term, to: str | None = None) -> Term:
        """Apply a function of `routines/elementwise.py`. `to` is for a Cast that does not give the result."""
        self._applications.append(_Application(function, terms, to or dtype_name(self.dtype)))
        return Term(is_operand=False, number=len(self._applications) - 1)

    def add_step(self, launch: NativeLaunch, target: Target, output: View) -> None:
        """Write the last result to `output`, which may be one of the operands."""
        if not output.spec.size or not self._applications:
            return
        views = in_order_of_last([*self._views, output])
        axes = axes_of(views)
        if axes[0].strides[-1] != 1:
            # The routine stores whole vectors, so results with gaps between them are copied into place.
            dense = temporary(launch, Spec(output.spec.shape, output.spec.dtype))
            self.add_step(launch, target, dense)
            add_copy(launch, target, dense, output)
            return
        while with_gaps := _operands_with_gaps(axes[0]):
            for position in with_gaps:
                views[position] = contiguous(launch, target, views[position])
            axes = axes_of(views)
        function = target.routine("elementwise.evaluate", self._expression(axes[0]))
        cost = sum(cost_of(application.function) for application in self._applications)
        launch.add(walk_step(target, function, views, axes, cost))

    def _expression(self, columns: Axis) -> Expression:
        def value_number(term: Term) -> int:
            return term.number if term.is_operand else len(self._views) + term.number

        operands = tuple(
            Operand(dtype_name(view.spec.dtype), uniform=stride == 0)
            for view, stride in zip(self._views, columns.strides)
        )
        instructions = tuple(
            Instruction(function, tuple(map(value_number, terms)), dtype)
            for function, terms, dtype in self._applications
        )
        return Expression(operands, instructions)


def _operands_with_gaps(columns: Axis) -> list[int]:
    """The operands that are neither uniform nor contiguous along a row, which the routine cannot load."""
    return [position for position, stride in enumerate(columns.strides[:-1]) if stride not in (0, 1)]


def add_function(launch: NativeLaunch, target: Target, function: str, *views: View) -> None:
    """Apply one function to all the views but the last, and write the result to that."""
    *inputs, output = views
    formula = Formula(output.spec.dtype)
    terms = [formula.operand(view) for view in inputs]
    formula.apply(function, *terms)
    formula.add_step(launch, target, output)
