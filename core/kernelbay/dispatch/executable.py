"""A kernel bound to one exact signature, ready to be given tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelbay.devices.workspace import SMALLEST
from kernelbay.dispatch.blame import blame, blamed_on
from kernelbay.errors import KernelError
from kernelbay.kernels.function import FunctionKernel, FunctionLaunch
from kernelbay.kernels.kernel import Context
from kernelbay.kernels.native_shortcut import CheckedCall, NativeShortcut
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.kernels.tape import Replay, Tape, replay_in_python
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import PLAIN, Spec, Tensor


def replay_of(tape: Tape, context: Context) -> Replay:
    """The function that replays a tape: the best "replay" delegate's, or else a loop in Python."""
    replayers = context.delegates.matching("replay")
    replay: Replay = replayers[0].factory(context, tape) if replayers else replay_in_python(tape)
    return replay


class Executable:
    """Runs one kernel on tensors of one signature. It never changes, so threads share it.

    Its methods take one input for each position of the call, with None for an absent one.
    """

    _has_shortest_path = False

    def __init__(self, call: Call, entry: Entry, launch: Any, context: Context) -> None:
        self.entry = entry
        self.launch = launch
        self.outputs = call.outputs
        self._context = context
        self._device = context.device
        self._allocators = [
            (self._device.allocator(spec.shape, spec.dtype), spec.shape, spec.dtype) for spec in call.outputs
        ]
        kernel = entry.kernel
        self._copied: list[int] = []
        """The positions of the inputs that the kernel gets row-major copies of."""
        if kernel.contiguous and kernel.layout == PLAIN:
            self._copied = [position for position, spec in enumerate(call.inputs) if spec and spec.strided]
        takes_out = isinstance(kernel, FunctionKernel) and kernel.takes_out
        self._returns_arrays = isinstance(launch, FunctionLaunch) and not takes_out
        self._tape: Tape | None = None
        if isinstance(launch, NativeLaunch):
            # Buffer 0 of a replay is its workspace. Each input and output is a buffer of its own after that.
            locations = [(1 + number, 0) for number in range(len(call.inputs) + len(call.outputs))]
            (self._tape,) = Tape.of(launch, context.threads, len(call.inputs), np.array([locations]))
            self._replay = replay_of(self._tape, context)
            self._memory_size = self._tape.memory_size
            if len(call.outputs) == 1 and not self._copied:
                self._has_shortest_path = True
                self.compute = self._shortest_path()  # type: ignore[method-assign, assignment]
        elif not call.outputs and not self._returns_arrays:
            raise KernelError(f"{call.name}: {entry.id} must be a function: the shapes depend on the data")

    def _shortest_path(self) -> Callable[[Sequence[Tensor | None]], Any]:
        """`compute` for the usual native kernel, where a call on small tensors is all overhead."""
        allocate, shape, dtype = self._allocators[0]
        entry = self.entry
        tape = self._tape
        replay = self._replay
        workspace = self._context.workspace
        memory_size = self._memory_size
        fits_any_block = memory_size <= SMALLEST
        assert tape

        def compute(inputs: Sequence[Tensor | None]) -> Any:
            output = allocate(shape, dtype)
            memory = workspace.all_free if fits_any_block else None
            if memory is None:
                memory = workspace.peek(memory_size)
            if failed := replay(memory, *inputs, output):
                raise blame(entry, tape.error(failed, memory))
            return output

        return compute

    def native_shortcut(
        self, samples: Sequence[Tensor | None], tail: Sequence[Tensor | None]
    ) -> NativeShortcut | None:
        """The shortest path in native code, for inputs like `samples`, if a backend offers that."""
        if not self._has_shortest_path or self._memory_size > SMALLEST:
            return None
        delegates = self._context.delegates.matching("shortcut")
        if not delegates:
            return None
        allocate, shape, dtype = self._allocators[0]
        call = CheckedCall(
            samples=samples,
            tail=tail,
            allocate=allocate,
            shape=shape,
            dtype=dtype,
            workspace=self._context.workspace,
            replay=self._replay,
        )
        shortcut: NativeShortcut | None = delegates[0].factory(self._context, call)
        return shortcut

    def compute(self, inputs: Sequence[Tensor | None]) -> Any:
        """The result as a new array, or a tuple of several."""
        if self._returns_arrays:
            with blamed_on(self.entry):
                outputs = self.launch.owned_results(self._received(inputs))
        else:
            outputs = [allocate(shape, dtype) for allocate, shape, dtype in self._allocators]
            self.write(inputs, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def write(self, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        """Compute into contiguous outputs that overlap no input, or only as the kernel allows."""
        inputs = self._received(inputs)
        workspace = self._context.workspace
        if self._tape:
            memory = workspace.peek(self._memory_size)
            if failed := self._replay(memory, *inputs, *outputs):
                raise blame(self.entry, self._tape.error(failed, memory))
            return
        mark = workspace.used
        try:
            with blamed_on(self.entry):
                self.entry.kernel.run(self.launch, inputs, outputs, self._context)
        finally:
            workspace.used = mark

    def write_anywhere(self, inputs: Sequence[Tensor | None], targets: Sequence[Tensor]) -> None:
        """Compute into a caller's tensors, of any strides and overlapping anything."""
        in_place = self.entry.kernel.in_place
        if self.outputs and all(
            self._is_safe(target, inputs, in_place and position == 0)
            for position, target in enumerate(targets)
        ):
            self.write(inputs, targets)
            return
        results = self.compute(inputs)
        for result, target in zip(results if isinstance(results, tuple) else [results], targets):
            self._device.copy(result, target)

    def _is_safe(self, target: Tensor, inputs: Sequence[Tensor | None], in_place: bool) -> bool:
        """Whether the kernel may write straight into `target`."""
        if isinstance(target, np.ndarray):
            plain = target.flags.c_contiguous and target.flags.aligned and target.dtype.isnative
        else:
            plain = not Spec.of(target).strided
        return plain and not any(
            self._device.overlap(target, given) and not (in_place and given is target)
            for given in inputs
            if given is not None
        )

    def _received(self, inputs: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """The inputs as the kernel wants them."""
        if not self._copied:
            return inputs
        received: list[Any] = list(inputs)
        for position in self._copied:
            strided = received[position]
            received[position] = self._device.empty(strided.shape, strided.dtype)
            self._device.copy(strided, received[position])
        return received
