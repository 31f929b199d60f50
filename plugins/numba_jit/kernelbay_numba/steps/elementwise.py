"""Build an elementwise expression over tensors, and add the step that evaluates it."""

from collections.abc import Sequence

import numpy as np

from kernelbay import Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import DType, dtype_name
from kernelbay_numba.expression import FUNCTIONS, HALVES, Expression, Instruction, Operand
from kernelbay_numba.steps.copy import add_copy, contiguous, temporary
from kernelbay_numba.steps.walk import View, axes_of, like_last, walk_step
from kernelbay_numba.target import Target


class Formula:
    """A term stands for an operand (0, 1, ...) or for an instruction's result (-1, -2, ...)."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        """Of the result."""
        self._views: list[View] = []
        self._instructions: list[tuple[str, Sequence[int], str]] = []

    def operand(self, view: View) -> int:
        self._views.append(view)
        return len(self._views) - 1

    def number(self, value: float) -> int:
        array = np.array(value, np.float32 if dtype_name(self.dtype) in HALVES else self.dtype)
        return self.operand(View(array, Spec.of(array)))

    def apply(self, function: str, *terms: int, to: str | None = None) -> int:
        """`to` is for a Cast that does not give the result."""
        self._instructions.append((function, terms, to or dtype_name(self.dtype)))
        return -len(self._instructions)

    def add_step(self, launch: NativeLaunch, target: Target, output: View) -> None:
        """Write the last result to `output`, which may be one of the operands."""
        if not output.spec.size or not self._instructions:
            return
        views = like_last([*self._views, output])
        axes = axes_of(views)
        if axes[0][-1] != 1:  # the routine stores whole vectors, so results with gaps are copied into place
            dense = temporary(launch, Spec(output.spec.shape, output.spec.dtype))
            self.add_step(launch, target, dense)
            add_copy(launch, target, dense, output)
            return
        while awkward := [n for n, stride in enumerate(axes[0][1:-1]) if stride not in (0, 1)]:
            for n in awkward:
                views[n] = contiguous(launch, target, views[n])
            axes = axes_of(views)
        operands = tuple(
            Operand(dtype_name(view.spec.dtype), stride == 0)
            for view, stride in zip(self._views, axes[0][1:])
        )
        instructions = tuple(
            Instruction(function, tuple(t if t >= 0 else len(operands) + ~t for t in terms), dtype)
            for function, terms, dtype in self._instructions
        )
        cost = sum(FUNCTIONS[name].cost if name in FUNCTIONS else 2 for name, _, _ in self._instructions)
        function = target.routine("elementwise.evaluate", Expression(operands, instructions))
        launch.add(walk_step(target, function, views, axes, cost))


def add_function(launch: NativeLaunch, target: Target, function: str, *views: View) -> None:
    """One function of the views, written to the last of them."""
    formula = Formula(views[-1].spec.dtype)
    formula.apply(function, *map(formula.operand, views[:-1]))
    formula.add_step(launch, target, views[-1])
