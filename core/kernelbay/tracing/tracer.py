"""Building a dataflow: each operator is checked as it is applied, and folded if its result is known."""

from collections.abc import Collection, Hashable, Sequence
from itertools import count
from typing import Any

import numpy as np

from kernelbay.graph.seeds import draws_from_seed
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.op import Op
from kernelbay.tensors import Spec, dtype_named
from kernelbay.tracing.constants import Constants, known
from kernelbay.tracing.dataflow import Apply, Dataflow, Value
from kernelbay.tracing.shape_values import folded_shapes
from kernelbay.tracing.sizes import HINTS, Size, Symbols, as_numbers
from kernelbay.tracing.specs import is_symbolic, sized_spec, sizes_in, spec_key

CONSTANT_FOLDING, SHAPE_FOLDING = "constant_folding", "shape_folding"
REPEATED_NODES, DEAD_NODES = "repeated_nodes", "dead_nodes"
TRACING_RULES = (CONSTANT_FOLDING, SHAPE_FOLDING, REPEATED_NODES, DEAD_NODES)
"""The rules that need no pattern. They are switched off by name, as the others are."""


class Untraceable(Exception):
    """The shapes of an operator's outputs are known only once something has run."""


class Tracer:
    def __init__(self, catalog: Catalog, constants: Constants, disabled: Collection[str]) -> None:
        self.flow = Dataflow()
        self.symbols = Symbols()
        self.position: tuple[int, ...] = ()
        self.nodes: tuple[str, ...] = ()
        """What the next applies are given."""
        self.added: list[Apply] = []
        self._catalog = catalog
        self._constants = constants
        self._disabled = disabled
        self._serials = count()
        self._calls: dict[Hashable, Call] = {}
        self._applied: dict[Hashable, Apply] = {}
        self._known: dict[Hashable, list[Value]] = {}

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
        key = (operation.key, *(value and (value.key or value) for value in inputs))
        if key in self._known and not as_written:
            return self._known[key]
        earlier = None if as_written else self._applied.get(key)
        if earlier in self.flow.applies and earlier.position[: len(self.position)] <= self.position:
            return earlier.outputs
        call = self._bind(operation, inputs)
        if draws_from_seed(call):  # Each draw has another seed, and a plan's steps are fixed.
            raise Untraceable
        if not as_written and (values := self._folded(operation, call, inputs)) is not None:
            self._known[key] = values
            return values
        outputs = [Value(spec) for spec in call.outputs]
        apply = Apply(operation, call, inputs, outputs, (*self.position, next(self._serials)), self.nodes)
        self.flow.add(apply)
        self.added.append(apply)
        if REPEATED_NODES not in self._disabled and call.definition.family != "random":
            self._applied[key] = apply
        return outputs

    def _literal(self, operation: Operation, arranged: Sequence[Any], position: int) -> Value:
        given, formal = arranged[position], operation.definition.input_at(position)
        if isinstance(given, np.ndarray):
            return known(self._constants.interned(given))
        peers = (
            value.dtype
            for other, value in enumerate(arranged)
            if type(value) is Value
            and formal.group
            and operation.definition.input_at(other).group == formal.group
        )
        dtype, elements = next(peers, dtype_named(formal.dtypes[0])), np.array(given, object)
        if any(type(element) is Size for element in elements.flat):
            return known(elements, dtype)
        return known(self._constants.interned(elements.astype(dtype)))

    def _bind(self, operation: Operation, inputs: Sequence[Value | None]) -> Call:
        specs = [value.spec if value else None for value in inputs]
        static = [operation.definition.input_at(position).role == "static" for position in range(len(specs))]
        if any(spec and is_static and spec.value is None for spec, is_static in zip(specs, static)):
            raise Untraceable
        key = (operation.key, *(spec_key(spec, whole=whole) for spec, whole in zip(specs, static)))
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = _bound(operation, specs)
        if not call.outputs or any(spec.dtype.hasobject for spec in call.outputs):
            raise Untraceable
        return call._replace(inputs=tuple(specs))

    def _folded(self, operation: Operation, call: Call, inputs: Sequence[Value | None]) -> list[Value] | None:
        arrays = None if SHAPE_FOLDING in self._disabled else folded_shapes(call)
        if arrays is not None:
            return [known(self._constants.interned(y), spec.dtype) for y, spec in zip(arrays, call.outputs)]
        if CONSTANT_FOLDING in self._disabled or any(
            spec and (spec.value is None or is_symbolic(spec)) for spec in call.inputs
        ):
            return None
        arrays = self._constants.fold(operation, call, inputs)
        return arrays and [self._constants.value(array) for array in arrays]  # type: ignore[return-value]


def _bound(operation: Operation, specs: Sequence[Spec | None]) -> Call:
    token = as_numbers.set(True)
    try:
        return operation.bind(specs)
    except Exception:
        # Either the call is wrong, or its shape function needs real integers: narrow the bucket to these.
        for size in (size for spec in specs if spec for size in sizes_in(spec)):
            int(size)
    finally:
        as_numbers.reset(token)
    return operation.bind([spec and sized_spec(spec, HINTS) for spec in specs])
