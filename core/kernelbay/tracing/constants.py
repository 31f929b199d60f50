"""A model's constants, and those folded from them. Every trace gets the same ones, so plans share packs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelbay.errors import ModelError
from kernelbay.graph.weights import LARGE, Spill, release
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.views import VIEW_OPERATORS, views_of
from kernelbay.tensors import CHANNELS_LAST, Array, DType, Spec
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.specs import FEW

_MOST_GROWTH = 2**24  # a result with this many more elements than its inputs is made on each run instead


def known(array: Array, dtype: DType | None = None) -> Value:
    """A value for an array that outlives the trace or is small. With `dtype`, it may hold sizes."""
    if array.dtype.hasobject:
        assert dtype is not None
        return Value(Spec(array.shape, dtype, None, array), key=(dtype, array.shape, *array.flat))
    key = (array.dtype, array.shape, array.tobytes()) if array.size <= FEW else id(array)
    return Value(Spec.of(array, known=True), key=key)


class Constants:
    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run
        self._spill = Spill()
        self._folded: dict[Hashable, list[Array]] = {}
        self._interned: dict[Hashable, Array] = {}
        self._dequantized: dict[int, tuple[Operation, Call]] = {}

    def value(self, array: Array) -> Value:
        value = known(array)
        if id(array) in self._dequantized:
            operation, call = self._dequantized[id(array)]
            inputs = [
                None if spec is None or spec.value is None else known(spec.value) for spec in call.inputs
            ]
            value.folded_from = Apply(operation, call, inputs, [], (), ())
        return value

    def interned(self, array: Array) -> Array:
        """One lasting array for these contents, since a large constant is known by its identity."""
        if array.size <= FEW or array.dtype.hasobject:
            return array
        return self._interned.setdefault((array.dtype, array.shape, array.tobytes()), array)

    def fold(self, operation: Operation, call: Call, inputs: Sequence[Value | None]) -> list[Array] | None:
        """The outputs of a call whose inputs are all constant, or None if it has to wait for the run."""
        given = [spec for spec in call.inputs if spec]
        growth = sum(spec.size for spec in call.outputs) - sum(spec.size for spec in given)
        if call.definition.family == "random" or not call.outputs or growth > _MOST_GROWTH:
            return None
        key = (operation.key, *(value and value.key for value in inputs))
        if key not in self._folded:
            self._folded[key] = self._views(call) or self._computed(call)
            if call.name == "DequantizeLinear":
                self._dequantized[id(self._folded[key][0])] = operation, call
        return self._folded[key]

    def in_layout(self, value: Value, layout: str) -> Value:
        """A constant copied into a layout, once."""
        key, array = (layout, value.key), value.spec.value
        assert array is not None
        if key not in self._folded:
            moved = np.moveaxis(array, 1, -1) if layout == CHANNELS_LAST else array
            dense = self._spill.keep(moved.copy())
            self._folded[key] = [np.moveaxis(dense, -1, 1) if layout == CHANNELS_LAST else dense]
        return known(self._folded[key][0])

    def _views(self, call: Call) -> list[Array] | None:
        """A large weight that is only transposed or reshaped is not copied."""
        source = call.input(0).value if call.definition.qualified_name in VIEW_OPERATORS else None
        windows = views_of(call) if source is not None and source.nbytes >= LARGE else None
        if source is None or not windows or any(offset for offset, _ in windows):
            return None
        # `as_strided` cannot describe every dtype, so it works on unsigned integers of the same width.
        if source.itemsize > 8:
            return None
        bits = source.view(f"u{source.itemsize}")
        return [
            as_strided(
                bits, spec.shape, [step * source.itemsize for step in spec.strides], writeable=False
            ).view(source.dtype)
            for _, spec in windows
        ]

    def _computed(self, call: Call) -> list[Array]:
        arrays = [spec and spec.value for spec in call.inputs]
        results = self._run(call.op, arrays)
        for array in arrays:
            if array is not None:
                release(array)
        try:
            return [
                self._spill.keep(np.asarray(y)) for y in (results if type(results) is tuple else [results])
            ]
        except OSError as error:
            raise ModelError(f"cannot keep the weights in the temporary folder (TMPDIR): {error}") from error
