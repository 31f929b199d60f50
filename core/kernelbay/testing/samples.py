"""A definition's cases as calls and arrays of one dtype."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from kernelbay.checking.data import draw
from kernelbay.devices.literals import cast_literal, is_literal, with_literals_typed
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.definition import Input, OpDefinition, Random
from kernelbay.ops.op import Op
from kernelbay.tensors import (
    FLOATS,
    Array,
    DType,
    Shape,
    Spec,
    dense_strides,
    dtype_name,
    dtype_named,
    unless_dense,
)

Layout: TypeAlias = Literal["dense", "transposed", "sliced", "reversed", "broadcast", "padded"]
Values: TypeAlias = Literal["plain", "nan", "infinite", "large"]

_LARGE = 50  # exp overflows float32 at 89


class Samples:
    def __init__(self, definition: OpDefinition, dtype: str) -> None:
        self.definition = definition
        self.dtype = dtype
        self.cases = list(definition.cases())
        self._arranged: dict[int, tuple[Operation, list[Any]]] = {}

    def call(self, case: int, sizes: Mapping[int, int], layout: Layout = "dense") -> Call:
        """Raises a `KernelbayError` if the case is not valid in this dtype or at these sizes."""
        operation, inputs = self._arrange(case)
        specs: list[Spec | None] = []
        for position, given in enumerate(inputs):
            formal = self.definition.input_at(position)
            if isinstance(given, Random):
                shape = tuple(sizes.get(size, size) for size in given.shape)
                strides = unless_dense(shape, _strides(shape, layout))
                specs.append(Spec(shape, self._dtype_of(formal), strides))
            else:
                specs.append(None if given is None else Spec.of(given, known=formal.role == "static"))
        return operation.bind(specs)

    def has_floats(self, case: int) -> bool:
        return bool(self._float_positions(case))

    def arrays(self, case: int, call: Call, values: Values, seed: int = 0) -> list[Array | None]:
        """An input's data depends on its position and shape alone, so a constant stays the same."""
        arrays = list(self._arrange(case)[1])
        for position, (given, spec) in enumerate(zip(arrays, call.inputs)):
            if spec and isinstance(given, Random):
                generator = np.random.default_rng([seed, case, position])
                wanted = given._replace(shape=spec.shape)
                arrays[position] = array = draw(wanted, spec.dtype, self.definition.family, generator)
                if position in self._float_positions(case):
                    _make_special(array, values, given, generator)
        return arrays

    def _float_positions(self, case: int) -> list[int]:
        """Where special values go. In a sum, an infinite weight on padding has no one right answer."""
        positions = [
            position
            for position, given in enumerate(self._arrange(case)[1])
            if isinstance(given, Random)
            and dtype_name(self._dtype_of(self.definition.input_at(position))) in FLOATS
        ]
        return positions if self.definition.family in ("exact", "elementwise") else positions[:1]

    def _arrange(self, number: int) -> tuple[Operation, list[Any]]:
        """An entry for each position: None, a `Random`, or an array of the right dtype."""
        if number not in self._arranged:
            case, definition = self.cases[number], self.definition
            op = Op(definition.name, domain=definition.domain, outputs=case.outputs, **case.attributes)
            operation = Operation(definition, op)
            given = operation.arrange(case.inputs)
            typed = [self._typed(value, definition.input_at(p)) for p, value in enumerate(given)]
            inputs = with_literals_typed(operation, typed)
            self._arranged[number] = (
                operation,
                [value if isinstance(value, Random) else array for value, array in zip(given, inputs)],
            )
        return self._arranged[number]

    def _typed(self, given: Any, formal: Input) -> Any:
        if isinstance(given, Random):  # a stand-in, whose dtype the literals of its group follow
            return np.empty(0, self._dtype_of(formal))
        if is_literal(given) and self._is_principal(formal):
            return cast_literal(given, self._dtype_of(formal), formal.name)
        return given if given is None or is_literal(given) else np.asarray(given)

    def _is_principal(self, formal: Input) -> bool:
        groups = [other.group for other in self.definition.inputs]
        return formal.group == "T" or ("T" not in groups and formal is self.definition.inputs[0])

    def _dtype_of(self, formal: Input) -> DType:
        return dtype_named(self.dtype if self.dtype in formal.dtypes else formal.dtypes[0])


def _strides(shape: Shape, layout: Layout) -> Shape:
    dense = dense_strides(shape)
    if layout == "dense" or not shape:
        return dense
    if layout == "transposed":
        return dense_strides(shape[::-1])[::-1]
    if layout == "sliced":
        return tuple(2 * stride for stride in dense)
    if layout == "reversed":
        return tuple(-stride for stride in dense)
    if layout == "broadcast":
        return (0, *dense[1:])
    return dense_strides((*shape[:-1], shape[-1] + 3))


def _make_special(array: Array, values: Values, bounds: Random, generator: np.random.Generator) -> None:
    """Only a few elements become NaN or infinite, so that some results stay finite."""
    if values == "large" and bounds.low is None and bounds.high is None:
        array *= array.dtype.type(_LARGE)
    specials = {"nan": [np.nan, 0.0, np.nan], "infinite": [-np.inf, -0.0, np.inf]}.get(values, [])
    # The last element lies in the remainder of a vector loop.
    places = [*generator.integers(max(array.size, 1), size=2), -1]
    for place, special in zip(places if array.size else (), specials):
        array.flat[place] = special
