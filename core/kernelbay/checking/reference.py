"""The right answer: the `ref` backend, run in float64 unless precision is the operator's point."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelbay.checking.expected import Expected
from kernelbay.checking.tolerances import PRECISIONS
from kernelbay.devices.device import HOST
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.layouts import as_received
from kernelbay.dispatch.request import Request
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call, Operation
from kernelbay.plugins.backend import REFERENCE
from kernelbay.tensors import Array, dtype_name

_NUDGES = 2  # one alone may cancel by chance


class Reference:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context(HOST.name, REFERENCE)._replace(emit=self._emit)
        self.dependable = True
        """False once a kernel that may not judge others has taken part."""

    def expect(self, call: Call, inputs: Sequence[Array | None]) -> list[Expected]:
        """What each output of `call` must be, on these host inputs."""
        operation = Operation(call.definition, call.op)
        if call.definition.family in ("exact", "random") or not call.outputs:
            return [Expected(call, y.dtype, y, [], inputs) for y in self._run(operation, inputs)]
        wide = _widened(call, inputs)
        try:
            results = self._run(operation, wide)
        except KernelbayError:  # not every operator is defined, or has a reference, in the wider type
            wide = list(inputs)
            results = self._run(operation, wide)
        changes = [self._changes(operation, wide, results, seed) for seed in range(_NUDGES)]
        return [
            Expected(call, spec.dtype, y, moved, inputs)
            for spec, y, *moved in zip(call.outputs, results, *changes)
        ]

    def _changes(
        self, operation: Operation, inputs: Sequence[Any], results: Sequence[Array], seed: int
    ) -> list[Array | None]:
        """How far each result moves per unit of relative change in the inputs.

        Rounding moves a kernel's result as if its inputs had changed, so this is the scale of its error
        even where the terms of a sum cancel.
        """
        floats = [p for p, x in enumerate(inputs) if _is_float_data(operation.definition.input_at(p).role, x)]
        if not floats:
            return [None] * len(results)
        step = max(PRECISIONS[dtype_name(inputs[p].dtype)].epsilon for p in floats) ** 0.5
        generator, nudged = np.random.default_rng(seed), list(inputs)
        with np.errstate(all="ignore"):
            for p in floats:
                factors = 1 + step * (2 * generator.random(inputs[p].shape) - 1)
                nudged[p] = np.asarray(inputs[p] * factors, inputs[p].dtype)
            try:
                moved = self._run(operation, nudged)
            except KernelbayError:  # an input lay on the edge of what is valid
                return [None] * len(results)
            return [_slope(y, other, step) for y, other in zip(results, moved)]

    def _run(self, operation: Operation, inputs: Sequence[Any]) -> list[Array]:
        """Perf records play no part here, and nothing is tuned."""
        request = Request(operation, list(inputs), [HOST], HOST)
        call, dispatcher = request.call, self._dispatcher
        chosen = dispatcher.choose(call, HOST.name, REFERENCE, use_times=False).chosen
        self.dependable &= chosen.entry.kernel.dependable
        launch = dispatcher.launch(as_received(call, chosen.entry), chosen, self._context, None)
        results = Executable(call, chosen.entry, launch, self._context).compute(request.tensors)
        return list(results) if isinstance(results, tuple) else [results]

    def _emit(self, op: Any, *inputs: Any) -> Any:
        results = self._run(self._dispatcher.registry.catalog.resolve(op), inputs)
        return results[0] if len(results) == 1 else tuple(results)


def _is_float_data(role: str, given: Array | None) -> bool:
    return role == "data" and given is not None and dtype_name(given.dtype) in PRECISIONS


def _widened(call: Call, inputs: Sequence[Any]) -> list[Array | None]:
    wide = list(inputs)
    for position, given in enumerate(inputs):
        formal = call.definition.input_at(position)
        if _is_float_data("data" if formal.group else formal.role, given):
            widest = next((name for name in ("float64", "float32") if name in formal.dtypes), given.dtype)
            wide[position] = given.astype(widest, order="C")
    return wide


def _slope(result: Array, moved: Array, step: float) -> Array | None:
    if dtype_name(result.dtype) not in PRECISIONS:
        return None
    change = abs(moved.astype(np.float64) - result)
    # A step in the function, as Floor has, is not a slope and must not widen the tolerance.
    smooth = change <= step**0.5 * np.maximum(abs(result), 1)
    return np.where(smooth, change / step, 0)
