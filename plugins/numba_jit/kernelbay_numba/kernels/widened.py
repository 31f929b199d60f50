"""Half precision for every float32 kernel: its steps, between conversions."""

from collections.abc import Hashable, Iterable

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, dtype_name
from kernelbay_numba.dtypes import HALVES
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import View, temporary
from kernelbay_numba.target import NumbaKernel


def can_be_widened(kernel: NumbaKernel) -> bool:
    """Whether a kernel lacks half precision, and its operator means the same when computed in float32."""
    dtypes = kernel.dtypes or ()
    # Quantisation divides in its input's own precision, which decides the level that it rounds to.
    is_quantisation = kernel.op.endswith("Linear")
    return "float32" in dtypes and "float16" not in dtypes and not is_quantisation


class Widened(NumbaKernel):
    """The float32 kernel of this name, with its results rounded to nearest even."""

    dtypes = HALVES
    widens = True

    def __init__(self, inner: NumbaKernel) -> None:
        super().__init__(inner.op, inner.isa)
        self.domain = inner.domain
        self.name = inner.name
        self.layout = inner.layout
        self.laid_out = inner.laid_out
        self._inner = inner

    def declines(self, call: Call) -> str | None:
        return self._inner.declines(_wide_call(call))

    def cost(self, call: Call, context: Context) -> float:
        return self._inner.cost(_wide_call(call), context)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return self._inner.configs(_wide_call(call), context)

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return self._inner.packing(_wide_call(call), record, context)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> object:
        wide = _wide_call(call)
        inputs = tuple(_with_converted_value(spec) for spec in wide.inputs)
        return self._inner.prepare(wide._replace(inputs=inputs), record, context)

    def reshape(self, call: Call, prepared: object, record: PerfRecord, context: Context) -> NativeLaunch:
        target = self.target(context)
        launch: NativeLaunch = self._inner.reshape(_wide_call(call), prepared, record, context)
        inner_steps = launch.steps
        launch.steps = []

        # A tensor that no step reads, such as weights that were packed, needs no copy.
        arguments = (argument for step in inner_steps for argument in step.arguments)
        used = {_start_of(argument) for argument in arguments if isinstance(argument, Address)}

        def needs_copy(view: View) -> bool:
            return view.run_time_address in used and dtype_name(view.spec.dtype) in HALVES

        all_inputs = (input_view(call, position) for position, spec in enumerate(call.inputs) if spec)
        all_outputs = (output_view(call, position) for position in range(len(call.outputs)))
        inputs = list(filter(needs_copy, all_inputs))
        outputs = list(filter(needs_copy, all_outputs))
        copies = {view.run_time_address: temporary(launch, _wide(view.spec)) for view in inputs + outputs}

        def redirected(argument: object) -> object:
            if isinstance(argument, Address) and _start_of(argument) in copies:
                return copies[_start_of(argument)].run_time_address.plus(argument.offset)
            return argument

        for view in inputs:
            add_function(launch, target, "Cast", view, copies[view.run_time_address])
        for step in inner_steps:
            launch.add(step._replace(arguments=[redirected(argument) for argument in step.arguments]))
        for view in outputs:
            add_function(launch, target, "Cast", copies[view.run_time_address], view)
        return launch


def _start_of(address: Address) -> Address:
    """The address of the tensor that `address` lies in."""
    return Address(address.space, address.position)


def _wide(spec: Spec) -> Spec:
    """The spec of a tensor's float32 copy. A constant's value is left narrow until `prepare` needs it."""
    if dtype_name(spec.dtype) not in HALVES:
        return spec
    wide = Spec(spec.shape, np.dtype(np.float32), value=spec.value)
    return wide.in_layout(CHANNELS_LAST) if spec.strided and spec.is_channels_last else wide


def _wide_call(call: Call) -> Call:
    inputs = tuple(_wide(spec) if spec else None for spec in call.inputs)
    outputs = tuple(_wide(spec) for spec in call.outputs)
    return call._replace(inputs=inputs, outputs=outputs, dtype="float32")


def _with_converted_value(spec: Spec | None) -> Spec | None:
    if spec is None or spec.value is None:
        return spec
    return spec._replace(value=spec.value.astype(spec.dtype, copy=False))
