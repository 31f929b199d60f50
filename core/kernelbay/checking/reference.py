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
from kernelbay.forks import cached_property
from kernelbay.ops.call import Call, Operation
from kernelbay.ops.precision import HIGHEST
from kernelbay.plugins.backend import REFERENCE
from kernelbay.tensors import Array, dtype_name

_NUDGES = 2  # one alone may cancel by chance


class Reference:
    """The reference's answer to `call` on these host inputs. Raises what the reference raises on them."""

    def __init__(self, dispatcher: Dispatcher, call: Call, inputs: Sequence[Array | None]) -> None:
        self._dispatcher = dispatcher
        self._context = dispatcher.context(HOST.name, REFERENCE)._replace(emit=self._emit)
        self._call = call
        self._inputs = inputs
        self._operation = Operation(call.definition, call.op)
        self._expectations: dict[tuple[str, bool], list[Expected]] = {}
        self.dependable = True
        """False once a kernel that may not judge others has taken part."""
        self._is_rounded = call.definition.family not in ("exact", "random") and bool(call.outputs)
        self._wide_inputs = _widened(call, inputs) if self._is_rounded else list(inputs)
        try:
            self._results = self._run(self._operation, self._wide_inputs)
        except KernelbayError:  # not every operator is defined, or has a reference, in the wider type
            if not self._is_rounded:
                raise
            self._wide_inputs = list(inputs)
            self._results = self._run(self._operation, self._wide_inputs)

    def expected(self, precision: str = HIGHEST, *, strictly: bool = False) -> list[Expected]:
        """What each output of a kernel of this precision must be.

        With `strictly` there is no allowance for sums that cancel, which takes further runs to find. Most
        results meet even that.
        """
        strictly = strictly or not self._is_rounded
        if (precision, strictly) not in self._expectations:
            call = self._call._replace(precision=precision)
            self._expectations[precision, strictly] = self._expected(call, [] if strictly else self._nudges)
        return self._expectations[precision, strictly]

    @cached_property
    def _nudges(self) -> list[list[Array | None]]:
        """For each nudge of the inputs, the slope of each output."""
        return [self._slopes(seed) for seed in range(_NUDGES)]

    def _expected(self, call: Call, nudges: Sequence[Sequence[Array | None]]) -> list[Expected]:
        expected = []
        for position, result in enumerate(self._results):
            dtype = self._call.outputs[position].dtype if self._is_rounded else result.dtype
            slopes = [slope for nudge in nudges if (slope := nudge[position]) is not None]
            expected.append(Expected(call, dtype, result, slopes, self._inputs))
        return expected

    def _slopes(self, seed: int) -> list[Array | None]:
        """How far each result moves per unit of relative change in the inputs.

        Rounding moves a kernel's result as if its inputs had changed, so this is the scale of its error
        even where the terms of a sum cancel.
        """
        unknown: list[Array | None] = [None] * len(self._results)
        floats = {
            position: given
            for position, given in enumerate(self._wide_inputs)
            if given is not None
            and _is_float(given)
            and self._call.definition.input_at(position).role == "data"
        }
        if not floats:
            return unknown
        step = max(PRECISIONS[dtype_name(given.dtype)].epsilon for given in floats.values()) ** 0.5
        generator = np.random.default_rng(seed)
        nudged = list(self._wide_inputs)
        with np.errstate(all="ignore"):
            for position, given in floats.items():
                factors = 1 + step * (2 * generator.random(given.shape) - 1)
                nudged[position] = np.asarray(given * factors, given.dtype)
            try:
                moved = self._run(self._operation, nudged)
            except KernelbayError:  # an input lay on the edge of what is valid
                return unknown
            return [_slope(result, other, step) for result, other in zip(self._results, moved)]

    def _run(self, operation: Operation, inputs: Sequence[Any]) -> list[Array]:
        """Run the operation on `ref`. Perf records play no part here, and nothing is tuned."""
        request = Request(operation, list(inputs), [HOST], HOST)
        call = request.call
        dispatcher = self._dispatcher
        chosen = dispatcher.choose(call, HOST.name, REFERENCE, use_times=False).chosen
        self.dependable &= chosen.entry.kernel.dependable
        launch = dispatcher.launch(as_received(call, chosen.entry), chosen, self._context, None)
        results = Executable(call, chosen.entry, launch, self._context).compute(request.tensors)
        return list(results) if isinstance(results, tuple) else [results]

    def _emit(self, op: Any, *inputs: Any) -> Any:
        results = self._run(self._dispatcher.registry.catalog.resolve(op), inputs)
        return results[0] if len(results) == 1 else tuple(results)


def _is_float(given: Array) -> bool:
    return dtype_name(given.dtype) in PRECISIONS


def _widened(call: Call, inputs: Sequence[Array | None]) -> list[Array | None]:
    """The inputs with their floats in the widest type allowed. Those of one group are widened together."""
    wide = list(inputs)
    for position, given in enumerate(inputs):
        formal = call.definition.input_at(position)
        if given is not None and _is_float(given) and (formal.group or formal.role == "data"):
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
