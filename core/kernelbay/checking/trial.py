"""A trial: scratch inputs on a device, and the reference's answer to hold kernels to."""

from collections.abc import Callable, Collection, Sequence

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
    """The positions of the call's constant inputs, apart from the static ones, which always are."""
    return [
        position
        for position, spec in enumerate(call.inputs)
        if spec and spec.value is not None and call.definition.input_at(position).role != "static"
    ]


class Trial:
    """The call `like`, ready to run on guarded copies of the host arrays `inputs`.

    Kernels know the values of the inputs at the positions `constants`. Making a trial runs the reference, and
    raises what that raises.
    """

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
        self.tensors: list[Tensor | None] = [guarded.tensor if guarded else None for guarded in held]
        self._reference = Reference(
            dispatcher, self.call, [guarded.values if guarded else None for guarded in held]
        )
        self.dependable = self._reference.dependable
        """Whether a difference from the reference counts as the kernel's fault."""

    def check(self, executable: Executable) -> Comparison:
        """Run the kernel once, and measure its error."""
        return self._checked(executable, None, self._measured)

    def fault(self, executable: Executable, *, over: int | None = None) -> str | None:
        """Run the kernel once, and say what it did wrong. With `over`, that input's memory is its output."""
        return self._checked(executable, over, self._judged).fault

    def _checked(
        self, executable: Executable, over: int | None, compare: Callable[[Sequence[Array], str], Comparison]
    ) -> Comparison:
        # A kernel is held to the precision that it declares, though the caller may accept less.
        precision = executable.entry.kernel.precision
        strides = {position: spec.strided for position, spec in enumerate(self.call.outputs)}
        outputs = [
            Guarded(self.device, expected.poison(), AROUND_OUTPUTS, strides.get(position))
            for position, expected in enumerate(self._reference.expected(precision, strictly=True))
        ]
        if over is not None:
            outputs[0] = self._inputs[over]
        try:
            results = self._run(executable, outputs)
            fault = self._stray_write(outputs)
            comparison = Comparison(None, fault) if fault else compare(results, precision)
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

    def _stray_write(self, outputs: Sequence[Guarded]) -> str | None:
        """What the kernel wrote that it had no right to, if anything."""
        for position, guarded in self._inputs.items():
            if guarded is not outputs[0] and guarded.changed():
                return f"changed its input {self.call.definition.input_at(position).name}"
        for position, guarded in enumerate(outputs):
            if side := guarded.overrun():
                return f"wrote {side} of output {position}"
        return None

    def _measured(self, results: Sequence[Array], precision: str) -> Comparison:
        return self._compare(results, self._reference.expected(precision))

    def _judged(self, results: Sequence[Array], precision: str) -> Comparison:
        """As `_measured`, but quicker for results that need no allowance, whose error it overstates."""
        strict = self._compare(results, self._reference.expected(precision, strictly=True))
        return self._measured(results, precision) if strict.fault else strict

    def _compare(self, results: Sequence[Array], expected: Sequence[Expected]) -> Comparison:
        if len(results) != len(expected):
            return Comparison(None, f"gave {len(results)} outputs in place of {len(expected)}")
        comparisons = [wanted.compare(result) for wanted, result in zip(expected, results)]
        for position, (error, fault) in enumerate(comparisons):
            if fault:
                return Comparison(error, f"output {position} {fault}" if self.dependable else None)
        return Comparison(max((error for error, _ in comparisons if error is not None), default=None))
