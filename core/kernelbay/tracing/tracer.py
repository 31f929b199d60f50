"""Building a dataflow: each operator is checked as it is applied, and folded if its result is known."""

from collections.abc import Collection, Hashable, Sequence
from itertools import count
from typing import Any

import numpy as np

from kernelbay.graph.seeds import draws_from_seed
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import OpDefinition
from kernelbay.ops.op import Op
from kernelbay.ops.precision import HIGHEST
from kernelbay.tensors import DType, Spec, dtype_named
from kernelbay.tracing.constants import Constants, known
from kernelbay.tracing.dataflow import Apply, Dataflow, Value
from kernelbay.tracing.shape_values import folded_shapes
from kernelbay.tracing.sizes import HINTS, Size, Symbols, as_numbers
from kernelbay.tracing.specs import sized_spec, sizes_in, spec_key

CONSTANT_FOLDING = "constant_folding"
SHAPE_FOLDING = "shape_folding"
REPEATED_NODES = "repeated_nodes"
DEAD_NODES = "dead_nodes"
TRACING_RULES = (CONSTANT_FOLDING, SHAPE_FOLDING, REPEATED_NODES, DEAD_NODES)
"""The rules that need no pattern. They are switched off by name, as the others are."""


class Untraceable(Exception):
    """The shapes of an operator's outputs are known only once something has run."""


class Tracer:
    """Builds one dataflow, from a model's nodes and then from what rules put in their place."""

    def __init__(self, catalog: Catalog, constants: Constants, disabled: Collection[str]) -> None:
        self.flow = Dataflow()
        self.symbols = Symbols()
        self.position: tuple[int, ...] = ()
        """Where in the running order the next applies go. The caller sets it."""
        self.nodes: tuple[str, ...] = ()
        """The names of the model's nodes whose work the next applies do. The caller sets it."""
        self.precision = HIGHEST
        """The precision that the next applies accept. The caller sets it."""
        self.added: list[Apply] = []
        """The applies made since the caller last emptied this list."""
        self._catalog = catalog
        self._constants = constants
        self._disabled = disabled
        self._serials = count()
        self._calls: dict[Hashable, Call] = {}
        """By operator and input specs, since the layers of a model repeat and checking a call takes time."""
        self._earlier_applies: dict[Hashable, Apply] = {}
        self._earlier_folds: dict[Hashable, list[Value]] = {}
        """Both by operator and input values."""

    def emit(self, op: Op | str, *inputs: Any) -> Any:
        """Apply an operator to values, numbers, lists or arrays. One output is a value; several, a tuple."""
        outputs = self.apply(op, inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def apply(self, op: Op | str, given: Sequence[Any], *, as_written: bool = False) -> list[Value]:
        """The operator's outputs. With `as_written`, it is neither folded nor merged with an earlier one."""
        operation = self._catalog.resolve(op)
        arranged = operation.arrange(given)
        inputs = [
            value if value is None or type(value) is Value else self._literal(operation, arranged, position)
            for position, value in enumerate(arranged)
        ]
        key = (operation.key, self.precision, *map(_identity, inputs))
        if not as_written and (earlier := self._earlier_outputs(key)) is not None:
            return earlier
        call = self._bind(operation, inputs)
        if draws_from_seed(call):  # Each draw has another seed, and a plan's steps are fixed.
            raise Untraceable
        if not as_written and (folded := self._folded(operation, call, inputs)) is not None:
            self._earlier_folds[key] = folded
            return folded
        apply = Apply(
            operation=operation,
            bound=call,
            inputs=inputs,
            outputs=[Value(spec) for spec in call.outputs],
            position=(*self.position, next(self._serials)),
            nodes=self.nodes,
        )
        self.flow.add(apply)
        self.added.append(apply)
        if REPEATED_NODES not in self._disabled and call.definition.family != "random":
            self._earlier_applies[key] = apply
        return apply.outputs

    def _earlier_outputs(self, key: Hashable) -> list[Value] | None:
        """The outputs of the same operator on the same inputs, if they are ready by the current position."""
        if key in self._earlier_folds:
            return self._earlier_folds[key]
        earlier = self._earlier_applies.get(key)
        if earlier is None or earlier not in self.flow.applies:  # a rule may have dropped it
            return None
        runs_in_time = earlier.position[: len(self.position)] <= self.position
        return earlier.outputs if runs_in_time else None

    def _literal(self, operation: Operation, arranged: Sequence[Any], position: int) -> Value:
        """The value of an input that was given as an array, a number or a list."""
        given = arranged[position]
        if isinstance(given, np.ndarray):
            return known(self._constants.interned(given))
        dtype = _literal_dtype(operation.definition, arranged, position)
        elements = np.array(given, object)
        if any(type(element) is Size for element in elements.flat):
            return known(elements, dtype)
        return known(self._constants.interned(elements.astype(dtype)))

    def _bind(self, operation: Operation, inputs: Sequence[Value | None]) -> Call:
        """The checked call, with its outputs' specs."""
        specs = tuple(value.spec if value else None for value in inputs)
        spec_keys = []
        for position, spec in enumerate(specs):
            decides_shapes = operation.definition.input_at(position).role == "static"
            if decides_shapes and spec is not None and spec.value is None:
                raise Untraceable
            spec_keys.append(spec_key(spec, whole=decides_shapes))
        key = (operation.key, *spec_keys)
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = _bound(operation, specs)
        if not call.outputs or any(spec.dtype.hasobject for spec in call.outputs):
            raise Untraceable
        # The remembered call may hold another layer's weights and precision.
        return call._replace(inputs=specs, precision=self.precision)

    def _folded(self, operation: Operation, call: Call, inputs: Sequence[Value | None]) -> list[Value] | None:
        """The outputs, if they can be worked out now."""
        shapes = None if SHAPE_FOLDING in self._disabled else folded_shapes(call)
        if shapes is not None:
            return [known(self._constants.interned(y), spec.dtype) for y, spec in zip(shapes, call.outputs)]
        if CONSTANT_FOLDING in self._disabled or any(value and value.constant is None for value in inputs):
            return None
        arrays = self._constants.fold(operation, call, inputs)
        return None if arrays is None else [self._constants.value(array) for array in arrays]


def _identity(value: Value | None) -> Hashable:
    """Equal for inputs that are sure to hold the same elements."""
    return value if value is None or value.key is None else value.key


def _literal_dtype(definition: OpDefinition, arranged: Sequence[Any], position: int) -> DType:
    """The dtype of another input that must share it, or else the first that the position takes."""
    formal = definition.input_at(position)
    if formal.group:
        for other_position, other in enumerate(arranged):
            if type(other) is Value and definition.input_at(other_position).group == formal.group:
                return other.dtype
    return dtype_named(formal.dtypes[0])


def _bound(operation: Operation, specs: Sequence[Spec | None]) -> Call:
    """The call on symbolic sizes if its shape function can take them, and otherwise on their hints."""
    token = as_numbers.set(True)
    try:
        return operation.bind(specs)
    except Exception:
        pass  # Either the call is wrong, which the second try will report, or the function needs integers.
    finally:
        as_numbers.reset(token)
    call = operation.bind([sized_spec(spec, HINTS) if spec else None for spec in specs])
    # This comes last, since a rule may propose a wrong call, and what is left without it suits any size.
    for spec in filter(None, specs):
        for size in sizes_in(spec):
            size.require_hint()
    return call
