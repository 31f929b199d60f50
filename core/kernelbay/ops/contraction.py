"""An Einsum as a list of simpler operations, which multiply its inputs two at a time."""

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod
from typing import Literal, NamedTuple, TypeAlias

from kernelbay.ops.standard.einsum import axis_labels
from kernelbay.tensors import Shape

Kind: TypeAlias = Literal["Diagonal", "Transpose", "Reshape", "ReduceSum", "MatMul", "Mul"]


class EinsumStep(NamedTuple):
    """One operation. The last gives the result, and with none the only input is the result."""

    op: Kind
    arguments: tuple[int, ...]
    """The numbers of values: first come the inputs, and then the steps' results."""
    shape: Shape
    """The result's."""
    axes: Shape
    """A Transpose's order, those that a ReduceSum drops, or the axis that a Diagonal makes of each."""


class _Factor(NamedTuple):
    value: int
    labels: list[str]


def einsum_steps(equation: str, shapes: Sequence[Shape]) -> list[EinsumStep]:
    """The steps for a valid equation, on inputs of these shapes."""
    terms, output = axis_labels(equation, shapes)
    contraction = _Contraction(terms, shapes, output)
    factors = [contraction.distinct_axes(_Factor(value, labels)) for value, labels in enumerate(terms)]
    while len(factors) > 1:
        # The pair whose product has the fewest axes is likely to have the smallest one.
        pairs = [(a, b, _needed_beside((a, b), factors, output)) for a, b in combinations(factors, 2)]
        a, b, needed = min(pairs, key=lambda pair: len(pair[2]))
        factors = [factor for factor in factors if factor not in (a, b)]
        factors.append(contraction.product(a, b, needed))
    contraction.transposed(contraction.summed(factors[0], kept=output), output)
    return contraction.steps


def _needed_beside(pair: tuple[_Factor, _Factor], factors: list[_Factor], output: list[str]) -> set[str]:
    """The labels of a pair that the output or another factor has too, and that their product must keep."""
    elsewhere = {label for factor in factors if factor not in pair for label in factor.labels}
    return {*pair[0].labels, *pair[1].labels} & {*elsewhere, *output}


class _Contraction:
    """Collects the steps, and leaves out those that would change nothing."""

    def __init__(self, terms: list[list[str]], shapes: Sequence[Shape], output: list[str]) -> None:
        self.steps: list[EinsumStep] = []
        self._shapes = list(shapes)
        self._output = output
        self._sizes: dict[str, int] = {}
        for labels, shape in zip(terms, shapes):
            for label, size in zip(labels, shape):
                if label not in self._sizes or self._sizes[label] == 1:
                    self._sizes[label] = size

    def distinct_axes(self, factor: _Factor) -> _Factor:
        """An input with one axis for each label, less the axes along which it is broadcast."""
        value = factor.value
        own_sizes = dict(zip(factor.labels, self._shapes[value]))
        if len(own_sizes) < len(factor.labels):
            axes = tuple(list(own_sizes).index(label) for label in factor.labels)
            value = self._add("Diagonal", (value,), tuple(own_sizes.values()), axes)
        labels = [label for label, size in own_sizes.items() if size == self._sizes[label]]
        return _Factor(self._reshaped(value, self._shape_of(labels)), labels)

    def summed(self, factor: _Factor, kept: Collection[str]) -> _Factor:
        axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in kept)
        if not axes:
            return factor
        labels = [label for label in factor.labels if label in kept]
        return _Factor(self._add("ReduceSum", (factor.value,), self._shape_of(labels), axes), labels)

    def transposed(self, factor: _Factor, labels: list[str]) -> int:
        if labels == factor.labels:
            return factor.value
        order = tuple(factor.labels.index(label) for label in labels)
        return self._add("Transpose", (factor.value,), self._shape_of(labels), order)

    def product(self, a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
        """The product of two factors, summed over all their labels that are not needed."""
        a = self.summed(a, kept={*needed, *b.labels})
        b = self.summed(b, kept={*needed, *a.labels})
        if needed.issuperset(a.labels):
            return self._elementwise_product(a, b)
        if self._output and self._output[-1] in a.labels and self._output[-1] not in b.labels:
            a, b = b, a  # The output's last axis then comes last in the product too.
        batch = self._in_output_order([label for label in a.labels if label in b.labels and label in needed])
        inner = [label for label in a.labels if label not in needed]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        operands = (self._matrices(a, batch, rows, inner), self._matrices(b, batch, inner, columns))
        product = self._add("MatMul", operands, self._matrix_shape(batch, rows, columns))
        labels = batch + rows + columns
        return _Factor(self._reshaped(product, self._shape_of(labels)), labels)

    def _elementwise_product(self, a: _Factor, b: _Factor) -> _Factor:
        labels = self._in_output_order(list(dict.fromkeys(a.labels + b.labels)))
        operands = []
        for factor in (a, b):
            ordered = self.transposed(factor, [label for label in labels if label in factor.labels])
            shape = tuple(self._sizes[label] if label in factor.labels else 1 for label in labels)
            operands.append(self._reshaped(ordered, shape))
        return _Factor(self._add("Mul", tuple(operands), self._shape_of(labels)), labels)

    def _in_output_order(self, labels: list[str]) -> list[str]:
        others = [label for label in labels if label not in self._output]
        return [label for label in self._output if label in labels] + others

    def _matrices(self, factor: _Factor, batch: list[str], rows: list[str], columns: list[str]) -> int:
        ordered = self.transposed(factor, batch + rows + columns)
        return self._reshaped(ordered, self._matrix_shape(batch, rows, columns))

    def _matrix_shape(self, batch: list[str], rows: list[str], columns: list[str]) -> Shape:
        return (*self._shape_of(batch), prod(self._shape_of(rows)), prod(self._shape_of(columns)))

    def _reshaped(self, value: int, shape: Shape) -> int:
        old = self._shapes[value]
        # The ranks are compared first, since a comparison of symbolic sizes narrows the plan's range.
        return value if len(old) == len(shape) and old == shape else self._add("Reshape", (value,), shape)

    def _shape_of(self, labels: list[str]) -> Shape:
        return tuple(self._sizes[label] for label in labels)

    def _add(self, op: Kind, arguments: tuple[int, ...], shape: Shape, axes: Shape = ()) -> int:
        self.steps.append(EinsumStep(op=op, arguments=arguments, shape=shape, axes=axes))
        self._shapes.append(shape)
        return len(self._shapes) - 1
