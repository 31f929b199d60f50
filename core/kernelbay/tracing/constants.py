"""A model's constants, and those folded from them.

Every trace of a model gets the same arrays, so that its plans share what kernels pack from them. The tables
here hold large arrays weakly: one that was folded for a single shape goes with the last plan for that shape.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakValueDictionary, finalize

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelbay.bounded import remember
from kernelbay.graph.weights import LARGE, WeightStore, release
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.views import VIEW_OPERATORS, views_of
from kernelbay.tensors import CHANNELS_LAST, Array, DType, Spec
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.specs import FEW

_MOST_GROWTH = 2**24
"""A result with this many more elements than its inputs is not folded, but made on each run."""
_MOST_SMALL_RESULTS = 4096


@dataclass
class _Identity:
    """What is known of a living array that has too many elements to be told apart by them."""

    serial: int
    """Unlike the array's `id`, it never comes to stand for another array."""
    sources: tuple[Array, ...] = ()
    """The arrays that it was folded from. They are kept, so that the next trace finds its way here again."""
    dequantized_by: tuple[Operation, Call] | None = None


_identities: dict[int, _Identity] = {}
_serials = count(1)


def _identity(array: Array) -> _Identity:
    identity = _identities.get(id(array))
    if identity is None:
        identity = _identities.setdefault(id(array), _Identity(next(_serials)))
        finalize(array, _identities.pop, id(array), None).atexit = False
    return identity


def known(array: Array, dtype: DType | None = None) -> Value:
    """A value whose elements are known. For an array that holds `Size` objects, `dtype` gives their type."""
    if array.dtype.hasobject:
        assert dtype is not None
        return Value(Spec(array.shape, dtype, value=array), key=(dtype, array.shape, *array.flat))
    key = _contents(array) if array.size <= FEW else _identity(array).serial
    return Value(Spec.of(array, known=True), key=key)


def _contents(array: Array) -> Hashable:
    return array.dtype, array.shape, array.tobytes()


class Constants:
    """Folds the operators of one model whose inputs are constant, each once while its result is in use."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run
        self._weights = WeightStore()
        self._folded: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
        self._interned: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
        self._small_results: dict[Hashable, Array] = {}
        """Keeps the latest ones in `_folded`. Few plans hold them, and a new trace would fold them again."""

    def value(self, array: Array) -> Value:
        """As `known`, for a constant that may have been folded here."""
        value = known(array)
        identity = _identities.get(id(array))
        if identity and identity.dequantized_by:
            operation, call = identity.dequantized_by
            inputs = [
                None if spec is None or spec.value is None else known(spec.value) for spec in call.inputs
            ]
            value.folded_from = Apply(operation, call, inputs, outputs=[], position=(), nodes=())
        return value

    def interned(self, array: Array) -> Array:
        """One array for these contents while any is in use, since a large one is known by its identity."""
        if array.size <= FEW or array.dtype.hasobject:
            return array
        return self._interned.setdefault(_contents(array), array)

    def fold(self, operation: Operation, call: Call, inputs: Sequence[Value | None]) -> list[Array] | None:
        """The outputs of a call whose inputs are all constant, or None if it has to wait for the run."""
        growth = sum(spec.size for spec in call.outputs) - sum(spec.size for spec in call.inputs if spec)
        if call.definition.family == "random" or not call.outputs or growth > _MOST_GROWTH:
            return None
        input_keys = tuple(value.key if value else None for value in inputs)
        results: list[Array] = []
        made: list[Array] = []
        for position in range(len(call.outputs)):
            key = (operation.key, input_keys, position)
            result = self._folded.get(key)
            if result is None:
                made = made or self._views(call) or self._computed(call)
                result = made[position]
                self._add(key, result, _arrays_of(call))
                if call.name == "DequantizeLinear":
                    _identity(result).dequantized_by = operation, call
            results.append(result)
        return results

    def in_layout(self, value: Value, layout: str) -> Value:
        """A constant copied into a layout."""
        key, array = (layout, value.key), value.spec.value
        assert array is not None
        result = self._folded.get(key)
        if result is None:
            if layout == CHANNELS_LAST:
                result = np.moveaxis(self._weights.keep(np.moveaxis(array, 1, -1).copy()), -1, 1)
            else:
                result = self._weights.keep(array.copy())
            self._add(key, result, (array,))
        return known(result)

    def _add(self, key: Hashable, result: Array, sources: tuple[Array, ...]) -> None:
        self._folded[key] = result
        if result.size > FEW:
            _identity(result).sources = sources
        else:
            remember(self._small_results, key, result, _MOST_SMALL_RESULTS)

    def _views(self, call: Call) -> list[Array] | None:
        """The outputs as views, for a large weight that is only transposed or reshaped."""
        source = call.input(0).value if call.definition.qualified_name in VIEW_OPERATORS else None
        if source is None or source.nbytes < LARGE or source.itemsize > 8:
            return None
        views = views_of(call)
        if not views or any(offset for offset, _ in views):
            return None
        # `as_strided` cannot describe every dtype, so it works on unsigned integers of the same width.
        bits = source.view(f"u{source.itemsize}")
        results = []
        for _, spec in views:
            byte_strides = [stride * source.itemsize for stride in spec.strides]
            results.append(as_strided(bits, spec.shape, byte_strides, writeable=False).view(source.dtype))
        return results

    def _computed(self, call: Call) -> list[Array]:
        results = self._run(call.op, [spec.value if spec else None for spec in call.inputs])
        for array in _arrays_of(call):
            release(array)
        if not isinstance(results, tuple):
            results = (results,)
        return [self._weights.keep(np.asarray(result)) for result in results]


def _arrays_of(call: Call) -> tuple[Array, ...]:
    return tuple(spec.value for spec in call.inputs if spec and spec.value is not None)
