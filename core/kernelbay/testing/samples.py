"""A definition's cases as calls and arrays of one dtype."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelbay.checking.data import draw
from kernelbay.devices.literals import cast_literal, is_literal, with_literals_typed
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.definition import Case, Input, OpDefinition, Random
from kernelbay.ops.op import Op
from kernelbay.tensors import (
    FLOATS,
    INTEGERS,
    Array,
    DType,
    Shape,
    Spec,
    dense_strides,
    dtype_name,
    dtype_named,
    unless_dense,
)
from kernelbay.testing.scenario import Layout, Scenario, Values

_LARGE_FACTOR = 50  # exp overflows float32 at 89
_SMALL_INTEGERS = 32  # a difference of two still fits 7 bits, where some instruction sets have a faster way
_SPECIAL_VALUES = {"nan": (np.nan, 0.0, np.nan), "infinite": (-np.inf, -0.0, np.inf)}
_WORK_PER_ELEMENT = 512


class Samples:
    """The cases of one definition, in one dtype."""

    def __init__(self, definition: OpDefinition, dtype: str) -> None:
        self.definition = definition
        self.dtype = dtype
        self.cases = list(definition.cases())
        self._unchanged: dict[int, Sample] = {}

    def call(self, case: int, sizes: Mapping[int, int], layout: Layout = "dense") -> Call:
        """Raises a `KernelbayError` if the case is not valid in this dtype or at these sizes."""
        return self.call_in(Scenario(case, sizes, layout))

    def arrays(self, case: int, call: Call, values: Values) -> list[Array | None]:
        """The inputs for a `call` that was made of this case."""
        return self.sample(Scenario(case)).arrays(call, values)

    def call_in(self, scenario: Scenario) -> Call:
        """Raises a `KernelbayError` if the definition refuses the scenario."""
        return self.sample(scenario).call(scenario)

    def sample(self, scenario: Scenario) -> "Sample":
        """The scenario's case, with its changed inputs, attributes and dtypes."""
        if scenario.inputs or scenario.attributes or scenario.dtypes:
            return Sample(self.definition, self.cases[scenario.case], self.dtype, scenario)
        if scenario.case not in self._unchanged:
            case = self.cases[scenario.case]
            self._unchanged[scenario.case] = Sample(self.definition, case, self.dtype, scenario)
        return self._unchanged[scenario.case]

    def fits(self, scenario: Scenario, limit: int) -> bool:
        """Whether the scenario is a valid call in this dtype, with at most `limit` elements in a tensor."""
        try:
            call = self.call_in(scenario)
        except KernelbayError:
            return False
        except (AssertionError, LookupError, TypeError):
            # A plugin's shape function may refuse in this way what its author never meant it to be given.
            if scenario.inputs or scenario.attributes or scenario.dtypes:
                return False
            raise
        sizes_fit = all(spec.size <= limit for spec in call.inputs + call.outputs if spec)
        return call.dtype == self.dtype and sizes_fit and call.work <= limit * _WORK_PER_ELEMENT


class Sample:
    """One case with checked attributes and typed inputs. Raises a `KernelbayError` if either is refused."""

    def __init__(self, definition: OpDefinition, case: Case, dtype: str, changes: Scenario) -> None:
        self._definition = definition
        self._dtype = dtype
        self._changed_dtypes = changes.dtypes
        self._case_number = changes.case
        attributes = {**case.attributes, **changes.attributes}
        op = Op(definition.name, domain=definition.domain, outputs=case.outputs, **attributes)
        self._operation = Operation(definition, op)
        given = self._operation.arrange(case.inputs)
        for position, change in changes.inputs.items():
            given[position] = _changed(given[position], change)
        typed = [self._typed(position, value) for position, value in enumerate(given)]
        arrays = with_literals_typed(self._operation, typed)
        self.inputs: list[Random | Array | None] = [
            value if isinstance(value, Random) else array for value, array in zip(given, arrays)
        ]
        """An entry for each position: None, a `Random`, or an array of the right dtype."""

    def call(self, scenario: Scenario) -> Call:
        """The call at the scenario's sizes, and in its layout."""
        specs: list[Spec | None] = []
        for position, given in enumerate(self.inputs):
            if given is None:
                specs.append(None)
            elif isinstance(given, Random):
                shape = given.shape
                if position not in scenario.inputs:
                    shape = tuple(scenario.sizes.get(size, size) for size in shape)
                strides = unless_dense(shape, _strides(shape, scenario.layout))
                specs.append(Spec(shape, self._dtype_at(position), strides))
            else:
                specs.append(Spec.of(given, known=self._definition.input_at(position).role == "static"))
        return self._operation.bind(specs)

    def arrays(self, call: Call, values: Values, seed: int = 0) -> list[Array | None]:
        """The call's inputs. Data depends on its position and shape alone, so a constant stays the same."""
        arrays: list[Array | None] = []
        for position, (given, spec) in enumerate(zip(self.inputs, call.inputs)):
            if not isinstance(given, Random):
                arrays.append(given)
                continue
            assert spec is not None
            generator = np.random.default_rng([seed, self._case_number, position])
            array = draw(given._replace(shape=spec.shape), spec.dtype, self._definition.family, generator)
            if position in self.special_positions:
                _make_special(array, values, given, generator)
            arrays.append(_narrowed(array, values, given))
        return arrays

    @property
    def special_positions(self) -> list[int]:
        """Where NaN and infinity go. In a sum, an infinite weight on padding has no one right answer."""
        positions = [
            position
            for position, given in enumerate(self.inputs)
            if isinstance(given, Random) and dtype_name(self._dtype_at(position)) in FLOATS
        ]
        return positions if self._definition.family in ("exact", "elementwise") else positions[:1]

    def _typed(self, position: int, given: Any) -> Any:
        formal = self._definition.input_at(position)
        if given is None:
            return None
        if isinstance(given, Random):  # a stand-in, whose dtype the literals of its group follow
            return np.empty(0, self._dtype_at(position))
        if position in self._changed_dtypes:
            literal = np.asarray(given).tolist()
            return cast_literal(literal, self._dtype_at(position), formal.name).reshape(np.shape(given))
        if not is_literal(given):
            return np.asarray(given)
        if has_kernels_dtype(self._definition, formal):
            return cast_literal(given, self._dtype_at(position), formal.name)
        return given

    def _dtype_at(self, position: int) -> DType:
        allowed = self._definition.input_at(position).dtypes
        usual = self._dtype if self._dtype in allowed else allowed[0]
        return dtype_named(self._changed_dtypes.get(position, usual))


def has_kernels_dtype(definition: OpDefinition, formal: Input) -> bool:
    """Whether this input's dtype is the one under which kernels are registered."""
    if any(other.group == "T" for other in definition.inputs):
        return formal.group == "T"
    return formal is definition.inputs[0]


def data_positions(call: Call) -> tuple[int, ...]:
    """The inputs that may or may not be constants. A static input always is one."""
    return tuple(
        position
        for position, spec in enumerate(call.inputs)
        if spec and call.definition.input_at(position).role != "static"
    )


def weight_positions(call: Call) -> tuple[int, ...]:
    """The inputs that are usually constants in a model: all but the first."""
    return data_positions(call)[1:]


def _changed(given: Any, change: Any) -> Any:
    """A case's input after one of a scenario's changes. Values are cut or repeated to fill a new shape."""
    if change is None:
        return None
    if isinstance(given, Random):
        return given._replace(shape=change) if isinstance(change, tuple) else change
    values = np.asarray(given)
    if isinstance(change, list):
        changed = np.array(change, values.dtype)
    elif len(change) == values.ndim and all(new <= old for new, old in zip(change, values.shape)):
        changed = values[tuple(slice(size) for size in change)].copy()
    else:
        changed = np.resize(values, change)
    # A Python value stays one, since it takes its dtype from its position.
    return changed.tolist() if is_literal(given) else changed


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
    padded_shape = (*shape[:-1], shape[-1] + 3)
    return dense_strides(padded_shape)


def _make_special(array: Array, values: Values, bounds: Random, generator: np.random.Generator) -> None:
    """Change `array` in place. Only a few elements become NaN or infinite, so some results stay finite."""
    if values == "large" and bounds.low is None and bounds.high is None:
        array *= array.dtype.type(_LARGE_FACTOR)
    if values in _SPECIAL_VALUES and array.size:
        # The last element lies in the remainder of a vector loop.
        places = [*generator.integers(array.size, size=2), -1]
        for place, special in zip(places, _SPECIAL_VALUES[values]):
            array.flat[place] = special


def _narrowed(array: Array, values: Values, bounds: Random) -> Array:
    """`array`, with values that a narrower type holds exactly, if the scenario asks for such."""
    name = dtype_name(array.dtype)
    if values in ("float16", "bfloat16") and name in FLOATS:
        return array.astype(dtype_named(values)).astype(array.dtype)
    if values == "small" and name in INTEGERS and bounds.low is None and bounds.high is None:
        return np.asarray(np.fmod(array, _SMALL_INTEGERS))
    return array
