"""A trial: scratch inputs on a device, and the reference's answer to hold kernels to."""

from collections.abc import Collection, Sequence

from kernelbay.checking.expected import Comparison, Expected
from kernelbay.checking.guards import AROUND_INPUTS, AROUND_OUTPUTS, Guarded
from kernelbay.checking.reference import Reference
from kernelbay.devices.device import HOST, Device
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import Array, Spec, Tensor


def constants_of(call: Call) -> list[int]:
    return [
        position
        for position, spec in enumerate(call.inputs)
        if spec and spec.value is not None and call.definition.input_at(position).role != "static"
    ]


class Trial:
    """`like` on copies of the host arrays `inputs`. Raises what the reference raises on them."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        like: Call,
        inputs: Sequence[Array | None],
        device: Device,
        constants: Collection[int],
    ) -> None:
        self.device = device
        self._inputs: dict[int, Guarded] = {}
        specs = list(like.inputs)
        for position, (spec, values) in enumerate(zip(like.inputs, inputs)):
            if spec is None or values is None:
                continue
            static = like.definition.input_at(position).role == "static"
            home = HOST if static else device
            guarded = self._inputs[position] = Guarded(home, values, AROUND_INPUTS, spec.strided)
            value = home.download(guarded.tensor) if static or position in constants else None
            specs[position] = Spec.of(guarded.tensor)._replace(value=value)
        self.call = like._replace(inputs=tuple(specs))
        """What kernels are bound to: its constants are the trial's own."""
        held = [self._inputs.get(position) for position in range(len(specs))]
        self.tensors: list[Tensor | None] = [guarded and guarded.tensor for guarded in held]
        reference = Reference(dispatcher)
        self._expected = reference.expect(
            self.call, [guarded.values if guarded else None for guarded in held]
        )
        self.dependable = reference.dependable
        """Whether a difference from the reference counts as the kernel's fault."""

    def check(self, executable: Executable, *, over: int | None = None) -> Comparison:
        """Run the kernel once. With `over`, its first output is the memory of that input."""
        outputs = [Guarded(self.device, found.poison(), AROUND_OUTPUTS) for found in self._expected]
        if over is not None:
            outputs[0] = self._inputs[over]
        try:
            results = self._run(executable, outputs)
            fault = self._trespass(outputs)
            comparison = Comparison(None, fault) if fault else self._compare(results)
        except KernelbayError as error:
            comparison = Comparison(None, self.cause(error, executable.entry))
        if comparison.fault or over is not None:
            for guarded in self._inputs.values():
                guarded.restore()
        return comparison

    def cause(self, error: KernelbayError, entry: Entry) -> str:
        """What a kernel's error says, less the names that stand beside it in a report."""
        return str(error).removeprefix(f"{self.call.name}: ").removeprefix(f"kernel {entry.id}").lstrip(": ")

    def _run(self, executable: Executable, outputs: Sequence[Guarded]) -> list[Array]:
        if self.call.outputs:
            results = [guarded.tensor for guarded in outputs]
            executable.write(self.tensors, results)
        else:  # the shapes depend on the data, so the kernel allocates
            returned = executable.compute(self.tensors)
            results = list(returned) if isinstance(returned, tuple) else [returned]
        return [self.device.download(result) for result in results]

    def _trespass(self, outputs: Sequence[Guarded]) -> str | None:
        for position, guarded in self._inputs.items():
            if guarded is not outputs[0] and guarded.changed():
                return f"changed its input {self.call.definition.input_at(position).name}"
        for position, guarded in enumerate(outputs):
            if side := guarded.overrun():
                return f"wrote {side} of output {position}"
        return None

    def _compare(self, results: Sequence[Array]) -> Comparison:
        if len(results) != len(self._expected):
            return Comparison(None, f"gave {len(results)} outputs in place of {len(self._expected)}")
        comparisons = list(map(Expected.compare, self._expected, results))
        for position, (error, fault) in enumerate(comparisons):
            if fault:
                return Comparison(error, f"output {position} {fault}" if self.dependable else None)
        return Comparison(max((error for error, _ in comparisons if error is not None), default=None))
