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
from kernelbay.kernels.steps import Address, NativeLaunch, Step, StepFunction
from kernelbay.tensors import Array

Replay: TypeAlias = Callable[..., int]
Location: TypeAlias = tuple[int, int]
"""A buffer's number and an offset in bytes."""

MAX_TASKS = 2**26
ABSOLUTE = -1
"""The buffer of a location whose offset is the address itself."""
_MEMORY = [(0, 0)]


class Header(NamedTuple):
    """The first words of a tape. Places are byte offsets into `memory`."""

    steps: int
    threads: int
    status_at: int
    arguments_at: int
    scratch_at: int
    scratch_size: int


class Tape:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.steps: list[Step] = []
        self._words = array("q")
        self._workspace = self._scratch = self._longest = 0

    def add(
        self,
        launch: NativeLaunch,
        inputs: Sequence[Location],
        outputs: Sequence[Location],
        moved: Mapping[int, int] = {},
    ) -> None:
        """`moved` gives, by an array's `id`, another address to pass in its place."""
        spaces = (inputs, outputs, _MEMORY)
        self._workspace = max(self._workspace, launch.workspace)
        for step in launch.steps:
            if not 0 <= step.tasks < MAX_TASKS:
                raise KernelError(f"a step has {step.tasks} tasks; the limit is {MAX_TASKS - 1}")
            arguments, patches = _encode(step.arguments, spaces, moved)
            function = step.function
            address = function if type(function) is int else ctypes.cast(function, ctypes.c_void_p).value
            self._words.fromlist(
                [address or 0, step.tasks, len(arguments), len(patches) // 2, *arguments, *patches]
            )
            self._scratch = max(self._scratch, step.scratch)
            self._longest = max(self._longest, len(arguments))
            self.steps.append(step)

    @classmethod
    def joined(cls, tapes: Sequence["Tape"]) -> "Tape":
        whole = cls(tapes[0].threads)
        whole.steps = [step for tape in tapes for step in tape.steps]
        whole._words.frombytes(b"".join([tape._words for tape in tapes]))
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
        return np.frombuffer(array("q", self.header) + self._words, np.int64)

    def error(self, failed: int, memory: Array) -> KernelbayError:
        """The exception for a replay that returned `failed`."""
        (status,) = struct.unpack_from("q", memory.data, self.header.status_at)
        make = self.steps[failed - 1].error
        return make(status) if make else KernelError(f"a native step returned the status {status}")


def _whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE


def _encode(
    given: Sequence[Any], spaces: Sequence[Sequence[Location]], moved: Mapping[int, int]
) -> tuple[list[int], list[int]]:
    words: list[int] = []
    patches: list[int] = []
    for argument in given:
        kind = type(argument)
        if kind is int:
            words.append(argument)
        elif kind is Address:
            buffer, offset = spaces[argument.space][argument.position]
            if buffer != ABSOLUTE:
                patches += (len(words), buffer)
            words.append(offset + argument.offset)
        elif argument is None:
            words.append(0)
        elif isinstance(argument, tuple):
            words += argument
        elif isinstance(argument, np.ndarray):
            words.append(moved.get(id(argument)) or argument.ctypes.data)
        elif isinstance(argument, float | np.floating):
            words += struct.unpack("q", struct.pack("d", argument))
        else:
            words.append(int(argument))
    return words, patches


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
