"""Half precision for every float32 kernel: its steps, between conversions."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, dtype_name
from kernelbay_numba.expression import HALVES
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import temporary
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.target import NumbaKernel

_SINGLE = np.dtype(np.float32)


def _wide(spec: Spec) -> Spec:
    if dtype_name(spec.dtype) not in HALVES:
        return spec
    wide = Spec(spec.shape, _SINGLE, None, spec.value)
    return wide.in_layout(CHANNELS_LAST) if spec.strided and spec.is_channels_last else wide


def _wide_call(call: Call) -> Call:
    """Its constants' values are still narrow."""
    inputs = tuple(spec and _wide(spec) for spec in call.inputs)
    return call._replace(inputs=inputs, outputs=tuple(map(_wide, call.outputs)), dtype="float32")


class Widened(NumbaKernel):
    """The float32 kernel of this name, with its results rounded to nearest even."""

    dtypes = HALVES
    widens = True

    def __init__(self, inner: NumbaKernel) -> None:
        self.domain, self.op, self._isa = inner.domain, inner.op, inner._isa
        self.name, self.layout, self.laid_out = inner.name, inner.layout, inner.laid_out
        self._inner = inner

    def declines(self, call: Call) -> str | None:
        return self._inner.declines(_wide_call(call))

    def cost(self, call: Call, context: Context) -> float:
        return self._inner.cost(_wide_call(call), context)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return self._inner.configs(_wide_call(call), context)

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return self._inner.packing(_wide_call(call), record, context)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        wide = _wide_call(call)
        inputs = tuple(
            spec._replace(value=spec.value.astype(spec.dtype, copy=False))
            if spec and spec.value is not None
            else spec
            for spec in wide.inputs
        )
        return self._inner.prepare(wide._replace(inputs=inputs), record, context)

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        wide, target = _wide_call(call), self.target(context)
        launch: NativeLaunch = self._inner.reshape(wide, prepared, record, context)
        steps, launch.steps = launch.steps, []
        used = {word[:2] for step in steps for word in step.arguments if type(word) is Address}
        inputs = [input_view(call, position) for position, spec in enumerate(call.inputs) if spec]
        outputs = [output_view(call, position) for position in range(len(call.outputs))]
        copies: dict[Any, Any] = {
            view.address[:2]: temporary(launch, _wide(view.spec))
            for view in inputs + outputs
            if view.address[:2] in used and dtype_name(view.spec.dtype) in HALVES
        }

        def moved(word: Any) -> Any:
            is_copied = type(word) is Address and word[:2] in copies
            return copies[word[:2]].address.plus(word.offset) if is_copied else word

        for view in (view for view in inputs if view.address[:2] in copies):
            add_function(launch, target, "Cast", view, copies[view.address[:2]])
        launch.steps += [step._replace(arguments=list(map(moved, step.arguments))) for step in steps]
        for view in (view for view in outputs if view.address[:2] in copies):
            add_function(launch, target, "Cast", copies[view.address[:2]], view)
        return launch
