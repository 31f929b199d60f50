"""Running operators for their outputs' shapes and types alone.

A Loop or Scan that takes no step still gives tensors, whose types and shapes only its body can tell. The body
cannot simply be run once: with no step to take, what it would index is often empty.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from kernelbay.errors import KernelbayError, ModelError
from kernelbay.ops import standard
from kernelbay.ops.call import Call
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.op import Op
from kernelbay.tensors import Array, DType, Shape, Spec, dtype_named

_MOST_SHAPE_ELEMENTS = 64
"""A result of up to this many elements may decide a later shape, so it is really computed."""
_MOST_CALLS = 20_000
"""On made-up data, a loop inside the body might never end."""


def placeholder(shape: Shape, dtype: DType) -> Array:
    """Zeros or empty strings, which take no memory."""
    element = np.array("", dtype) if dtype.hasobject else np.zeros((), dtype)
    return np.broadcast_to(element, shape)


class DryRun:
    """Stands in for an evaluator's `prepare`. Operators give placeholders, unless their values may matter."""

    def __init__(self, prepare: Callable[[Op, Sequence[Any], list[int]], Callable[..., Any]]) -> None:
        self._prepare = prepare
        self._calls = 0

    def __call__(self, op: Op, inputs: Sequence[Any], constants: list[int]) -> Callable[..., Any]:
        fixed = {position: inputs[position] for position in constants}
        return partial(self._run, op, fixed)

    def _run(self, op: Op, fixed: dict[int, Array], *varying: Array | None) -> Any:
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise ModelError("a dry run of the body did not end")
        inputs = list(varying)
        for position, constant in fixed.items():
            inputs.insert(position, constant)
        call = _bound(op, inputs)
        if call is None or not call.outputs:
            return self._prepare(op, inputs, [])(*inputs)
        placeholders = tuple(placeholder(spec.shape, spec.dtype) for spec in call.outputs)
        if call.definition.family == "random" or any(y.size > _MOST_SHAPE_ELEMENTS for y in placeholders):
            return placeholders
        try:
            return self._prepare(op, inputs, [])(*inputs)
        except KernelbayError:  # an index into an empty tensor, for one
            return placeholders


def _bound(op: Op, inputs: Sequence[Array | None]) -> Call | None:
    """The call, or None if only running it can tell its outputs or what is wrong with it."""
    if not all(given is None or isinstance(given, np.ndarray) for given in inputs):
        return None
    try:
        operation = _standard_operators().resolve(op)
        specs: list[Spec | None] = []
        for position, given in enumerate(operation.arrange(inputs)):
            if given is not None and not isinstance(given, np.ndarray):  # an attribute in an older opset
                formal = operation.definition.input_at(position)
                dtype = (
                    specs[0].dtype if formal.group and specs and specs[0] else dtype_named(formal.dtypes[0])
                )
                given = np.array(given, dtype)
            specs.append(None if given is None else Spec.of(given, known=True))
        return operation.bind(specs)
    except KernelbayError:
        return None


@cache
def _standard_operators() -> Catalog:
    return Catalog(standard.common_definitions(), more=standard.definitions)
