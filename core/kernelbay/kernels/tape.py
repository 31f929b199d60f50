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
from kernelbay.tensors import Array, round_up

Replay: TypeAlias = Callable[..., int]
"""A function `replay(memory, *buffers)`. It returns 0, or the number from 1 of the step that failed."""
Location: TypeAlias = tuple[int, int]
"""A buffer's number and an offset in bytes."""

_WORD = 8
MAX_TASKS = 2**26
ABSOLUTE = -1
"""The buffer of a location whose offset is the address itself."""


def address_in_memory(array: Array) -> int:
    return array.ctypes.data


class Header(NamedTuple):
    """The first words of a tape. Places are byte offsets into `memory`."""

    steps: int
    """How many steps follow."""
    threads: int
    """The most threads that may share a step."""
    status_at: int
    """Where a failed step's status goes."""
    arguments_at: int
    """Where the current step's arguments are put together."""
    scratch_at: int
    """Where the first thread's scratch begins."""
    scratch_size: int
    """The bytes of scratch for each thread."""


class Tape:
    """Native steps, encoded as words. It holds addresses, so whoever made it keeps their owners alive."""

    __slots__ = ("_most_arguments", "_scratch", "_words", "_workspace", "steps", "threads")

    def __init__(
        self,
        threads: int,
        *,
        steps: Sequence[Step],
        words: bytes,
        workspace: int,
        scratch: int,
        most_arguments: int,
    ) -> None:
        self.threads = threads
        """The most threads that a replay may use."""
        self.steps = steps
        """The steps that the words encode."""
        self._words = words
        self._workspace = workspace
        self._scratch = scratch
        self._most_arguments = most_arguments

    @classmethod
    def of(
        cls,
        launch: NativeLaunch,
        threads: int,
        inputs: int,
        locations: Array,
        moved: Mapping[int, Array] = {},
        address_of: Callable[[Array], int] = address_in_memory,
    ) -> "list[Tape]":
        """A tape for each use of a launch. It is encoded once, and then adjusted for the other uses.

        Args:
            launch: The steps.
            threads: The most threads that a replay may use.
            inputs: How many of the tensors are inputs.
            locations: Integers of the shape [uses, tensors, 2]: the buffer and the offset of each input and
                then of each output. The same tensors must be `ABSOLUTE` in every use.
            moved: By the `id` of an array among the steps' arguments, each use's address to pass for it.
            address_of: Gives the word for an array among the steps' arguments.
        """
        encoder = _Encoder(inputs, locations[0].tolist(), moved, address_of)
        for step in launch.steps:
            encoder.add(step)
        words = np.array([encoder.words], np.int64)
        uses = len(locations)
        if uses > 1:
            words = words.repeat(uses, axis=0)
            shifts = (locations - locations[0]).reshape(uses, -1)
            words[:, encoder.located_words] += shifts[:, encoder.their_sources]
            for position, addresses in encoder.moved_words:
                words[:, position] = addresses
        scratch = max([step.scratch for step in launch.steps], default=0)
        return [
            cls(
                threads,
                steps=launch.steps,
                words=row.tobytes(),
                workspace=launch.workspace,
                scratch=scratch,
                most_arguments=encoder.most_arguments,
            )
            for row in words
        ]

    @classmethod
    def joined(cls, tapes: Sequence["Tape"]) -> "Tape":
        """One tape that replays these in turn. They take turns with the workspace too."""
        return cls(
            tapes[0].threads,
            steps=[step for tape in tapes for step in tape.steps],
            words=b"".join([tape._words for tape in tapes]),
            workspace=max([tape._workspace for tape in tapes]),
            scratch=max([tape._scratch for tape in tapes]),
            most_arguments=max([tape._most_arguments for tape in tapes]),
        )

    @classmethod
    def from_words(cls, words: Array, threads: int) -> "Tape":
        """The tape whose `words()` these are, for any number of threads. It knows only its steps' number."""
        header_size = len(Header._fields)
        header = Header(*words[:header_size].tolist())
        return cls(
            threads,
            steps=[Step(function=0, arguments=())] * header.steps,
            words=words[header_size:].tobytes(),
            workspace=header.status_at,
            scratch=header.scratch_size,
            most_arguments=(header.scratch_at - header.arguments_at) // _WORD,
        )

    @property
    def header(self) -> Header:
        """The tape's first words."""
        arguments_at = self._workspace + CACHE_LINE  # The status has a cache line to itself.
        return Header(
            steps=len(self.steps),
            threads=self.threads,
            status_at=self._workspace,
            arguments_at=arguments_at,
            scratch_at=arguments_at + round_up(_WORD * self._most_arguments, CACHE_LINE),
            scratch_size=round_up(self._scratch, CACHE_LINE),
        )

    @property
    def memory_size(self) -> int:
        """The bytes that a replay needs in its buffer 0."""
        header = self.header
        return header.scratch_at + header.threads * header.scratch_size

    @property
    def length(self) -> int:
        """How many words its steps take."""
        return len(self._words) // _WORD

    def words(self) -> Array:
        """The whole tape, with its header."""
        return np.frombuffer(array("q", self.header).tobytes() + self._words, np.int64)

    def error(self, failed: int, memory: Array) -> KernelbayError:
        """The exception for a replay that returned `failed`."""
        return self.error_for(failed, self.status(memory))

    def status(self, memory: Array) -> int:
        """What the step that failed returned."""
        status: int = struct.unpack_from("q", memory.data, self.header.status_at)[0]
        return status

    def error_for(self, failed: int, status: int) -> KernelbayError:
        """The exception for the step of this number, from 1, that returned `status`."""
        make_error = self.steps[failed - 1].error
        if make_error is None:
            return KernelError(f"a native step returned the status {status}")
        return make_error(status)


class _Encoder:
    """Makes the words for a launch's first use, and notes which of them differ in the other uses."""

    def __init__(
        self,
        inputs: int,
        locations: Sequence[Location],
        moved: Mapping[int, Array],
        address_of: Callable[[Array], int],
    ) -> None:
        self.words: list[int] = []
        self.located_words: list[int] = []
        """The positions of the words that come from a tensor's buffer or offset."""
        self.their_sources: list[int] = []
        """For each of those, the position of that number among the flattened locations."""
        self.moved_words: list[tuple[int, Array]] = []
        """The position of each word that is a moved array's address, with its value in each use."""
        self.most_arguments = 0
        self._inputs = inputs
        self._locations = locations
        self._moved = moved
        self._address_of = address_of

    def add(self, step: Step) -> None:
        if not 0 <= step.tasks < MAX_TASKS:
            raise KernelError(f"a step has {step.tasks} tasks; the limit is {MAX_TASKS - 1}")
        function = step.function
        if type(function) is not int:
            function = ctypes.cast(function, ctypes.c_void_p).value or 0
        words = self.words
        words += (function, step.tasks, 0, 0)  # The two counts are filled in below.
        first_argument = len(words)
        patches: list[tuple[int, int, int | None]] = []
        for argument in step.arguments:
            if type(argument) is int:
                words.append(argument)
            elif type(argument) is Address:
                position = len(words) - first_argument
                buffer, tensor = self._add_address(argument)
                if buffer != ABSOLUTE:
                    patches.append((position, buffer, tensor))
            else:
                self._add_other(argument)
        argument_count = len(words) - first_argument
        words[first_argument - 2] = argument_count
        words[first_argument - 1] = len(patches)
        self.most_arguments = max(self.most_arguments, argument_count)
        for position, buffer, tensor in patches:
            words.append(position)
            if tensor is not None:
                self._note_located(source=2 * tensor)
            words.append(buffer)

    def _add_address(self, address: Address) -> tuple[int, int | None]:
        """Add the offset. Gives the buffer that it is into, and the number of its tensor if it has one."""
        if address.space == WORKSPACE:
            self.words.append(address.offset)
            return 0, None
        tensor = self._inputs + address.position if address.space == OUTPUT else address.position
        buffer, offset = self._locations[tensor]
        self._note_located(source=2 * tensor + 1)
        self.words.append(offset + address.offset)
        return buffer, tensor

    def _note_located(self, source: int) -> None:
        """Note that the next word comes from the locations."""
        self.located_words.append(len(self.words))
        self.their_sources.append(source)

    def _add_other(self, argument: Any) -> None:
        if isinstance(argument, tuple):
            self.words += argument
        elif isinstance(argument, np.ndarray):
            if id(argument) in self._moved:
                self.moved_words.append((len(self.words), self._moved[id(argument)]))
            self.words.append(self._address_of(argument))
        elif isinstance(argument, float | np.floating):
            self.words += struct.unpack("q", struct.pack("d", argument))
        else:
            self.words.append(int(argument or 0))


def replay_in_python(tape: Tape) -> Replay:
    """Call the steps one by one on the caller's thread, for when no backend offers a `replay` delegate."""
    header = tape.header
    words = tape.words().tolist()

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
