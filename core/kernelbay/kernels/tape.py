"""A tape: the steps of one launch or of many, encoded for replay with no Python between them.

A replay is called as `replay(memory, *buffers)` with NumPy arrays, and returns 0 or the number, from 1,
of the step that failed. The tape's 64-bit words are a header and then, for each step,

    function, tasks, argument count, patch count, the arguments, (argument's position, buffer) for each patch

A patch adds a buffer's address to an argument. Buffer 0 is `memory`, which holds the launches' workspace,
a failed step's status, the current step's patched arguments, and each thread's scratch.
"""

import ctypes
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelbay.devices.device import CACHE_LINE
from kernelbay.errors import KernelbayError, KernelError
from kernelbay.kernels.steps import OUTPUT, WORKSPACE, Address, NativeLaunch, Step, StepFunction
from kernelbay.tensors import Array

Replay: TypeAlias = Callable[..., int]
Location: TypeAlias = tuple[int, int]
"""A buffer's number and an offset in bytes."""

MAX_TASKS = 2**26
ABSOLUTE = -1
"""The buffer of a location whose offset is the address itself."""


class Header(NamedTuple):
    """The first words of a tape. Places are byte offsets into `memory`."""

    steps: int
    threads: int
    status_at: int
    arguments_at: int
    scratch_at: int
    scratch_size: int


class Tape:
    __slots__ = ("_longest", "_scratch", "_words", "_workspace", "steps", "threads")

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.steps: list[Step] = []
        self._words = b""
        self._workspace = self._scratch = self._longest = 0

    @classmethod
    def of(
        cls,
        launch: NativeLaunch,
        threads: int,
        inputs: int,
        locations: Array,
        moved: Mapping[int, Array] = {},
    ) -> "list[Tape]":
        """A tape for each use of a launch.

        `locations` is [uses, the inputs and then the outputs, (buffer, offset)]. The same tensors must be
        `ABSOLUTE` in every use. `moved` gives, by an array's `id`, each use's address to pass in its place.
        """
        encoder = _Encoder(inputs, locations[0].tolist(), moved)
        for step in launch.steps:
            encoder.add(step)
        words = np.array([encoder.words], np.int64)
        if len(locations) > 1:
            words, shifts = (
                words.repeat(len(locations), 0),
                (locations - locations[0]).reshape(len(locations), -1),
            )
            words[:, encoder.varying[::2]] += shifts[:, encoder.varying[1::2]]
            for position, addresses in encoder.arrays:
                words[:, position] = addresses
        scratch, tapes = max([step.scratch for step in launch.steps], default=0), []
        for row in words:
            tape = cls(threads)
            tape.steps, tape._words = launch.steps, row.tobytes()
            tape._workspace, tape._scratch, tape._longest = launch.workspace, scratch, encoder.longest
            tapes.append(tape)
        return tapes

    @classmethod
    def joined(cls, tapes: Sequence["Tape"]) -> "Tape":
        whole = cls(tapes[0].threads)
        whole.steps = [step for tape in tapes for step in tape.steps]
        whole._words = b"".join([tape._words for tape in tapes])
        whole._workspace = max([tape._workspace for tape in tapes])
        whole._scratch = max([tape._scratch for tape in tapes])
        whole._longest = max([tape._longest for tape in tapes])
        return whole

    @property
    def header(self) -> Header:
        arguments_at = self._workspace + CACHE_LINE
        scratch_at = arguments_at + _whole_lines(8 * self._longest)
        return Header(
            len(self.steps),
            self.threads,
            self._workspace,
            arguments_at,
            scratch_at,
            _whole_lines(self._scratch),
        )

    @property
    def memory_size(self) -> int:
        header = self.header
        return header.scratch_at + header.threads * header.scratch_size

    def words(self) -> Array:
        return np.frombuffer(array("q", self.header).tobytes() + self._words, np.int64)

    def error(self, failed: int, memory: Array) -> KernelbayError:
        """The exception for a replay that returned `failed`."""
        (status,) = struct.unpack_from("q", memory.data, self.header.status_at)
        make = self.steps[failed - 1].error
        return make(status) if make else KernelError(f"a native step returned the status {status}")


def _whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE


class _Encoder:
    """The words for a launch's first use, and which of them differ in the others."""

    def __init__(self, inputs: int, locations: Sequence[Location], moved: Mapping[int, Array]) -> None:
        self.words: list[int] = []
        self.varying: list[int] = []
        """Pairs of a word's position and the position of its source among the flattened locations."""
        self.arrays: list[tuple[int, Array]] = []
        self.longest = 0
        self._inputs, self._locations, self._moved = inputs, locations, moved

    def add(self, step: Step) -> None:
        if not 0 <= step.tasks < MAX_TASKS:
            raise KernelError(f"a step has {step.tasks} tasks; the limit is {MAX_TASKS - 1}")
        function, words, patched = step.function, self.words, []
        words += (
            function if type(function) is int else ctypes.cast(function, ctypes.c_void_p).value or 0,
            step.tasks,
            0,
            0,
        )
        start = len(words)
        for argument in step.arguments:
            if type(argument) is int:
                words.append(argument)
            elif type(argument) is Address:
                tensor, (buffer, offset) = None, (0, 0)
                if argument.space != WORKSPACE:
                    tensor = argument.position + self._inputs * (argument.space == OUTPUT)
                    buffer, offset = self._locations[tensor]
                    self.varying += (len(words), 2 * tensor + 1)
                if buffer != ABSOLUTE:
                    patched.append((len(words) - start, buffer, tensor))
                words.append(offset + argument.offset)
            else:
                self._add_other(argument)
        words[start - 2 : start] = len(words) - start, len(patched)
        self.longest = max(self.longest, len(words) - start)
        for position, buffer, tensor in patched:
            self.varying += () if tensor is None else (len(words) + 1, 2 * tensor)
            words += (position, buffer)

    def _add_other(self, argument: Any) -> None:
        if isinstance(argument, tuple):
            self.words += argument
        elif isinstance(argument, np.ndarray):
            if id(argument) in self._moved:
                self.arrays.append((len(self.words), self._moved[id(argument)]))
            self.words.append(argument.ctypes.data)
        elif isinstance(argument, float | np.floating):
            self.words += struct.unpack("q", struct.pack("d", argument))
        else:
            self.words.append(int(argument or 0))


def replay_in_python(tape: Tape) -> Replay:
    """Call the steps one by one on the caller's thread, for when no backend offers a `replay` delegate."""
    header, words = tape.header, tape.words().tolist()

    def replay(*buffers: Array) -> int:
        bases = [0 if buffer is None else buffer.ctypes.data for buffer in buffers]
        cursor = len(header)
        for number in range(1, header.steps + 1):
            function, tasks, count, patch_count = words[cursor : cursor + 4]
            patches_at = cursor + 4 + count
            arguments = (ctypes.c_int64 * count)(*words[cursor + 4 : patches_at])
            cursor = patches_at + 2 * patch_count
            for patch in range(patches_at, cursor, 2):
                arguments[words[patch]] += bases[words[patch + 1]]
            step = StepFunction(function)
            for task in range(tasks):
                if status := step(arguments, task, bases[0] + header.scratch_at):
                    struct.pack_into("q", buffers[0].data, header.status_at, status)
                    return number
        return 0

    return replay
