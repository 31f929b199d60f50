"""Running a plan at other sizes than its own, by patching the words of its tapes that depend on them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import groupby, starmap
from operator import itemgetter, le
from struct import Struct
from typing import NamedTuple

import numpy as np

from kernelbay.devices.device import CACHE_LINE
from kernelbay.errors import out_of_memory
from kernelbay.execution.binding import BoundCall
from kernelbay.execution.executor import Executor
from kernelbay.execution.recycling import MANY_RESULTS
from kernelbay.execution.segments import Buffers, PythonSegment
from kernelbay.kernels.delegates import Delegate
from kernelbay.kernels.kernel import Context
from kernelbay.kernels.tape import Header, Tape
from kernelbay.planning.launch_numbers import GroupNumbers
from kernelbay.planning.slots import slot_offsets
from kernelbay.tensors import Array, DType, Shape, round_up

_WORD = 8
_LEAST_SPARE_BYTES = 8192
_HEADER_WORDS = len(Header._fields)


def patchable_replay(context: Context) -> Delegate | None:
    """The delegate that gives a replay together with the words that it reads, if the best replay has one."""
    best = [delegate.implementation for delegate in context.delegates.matching("replay")[:1]]
    offered = context.delegates.matching("patchable_replay")
    return next((delegate for delegate in offered if delegate.implementation in best), None)


class StepFailed(Exception):
    """A native step returned a status. Only the plan for the run's own sizes can word the error."""

    def __init__(self, first_call: int, failed: int, status: int) -> None:
        self.first_call = first_call
        """The position of the call that its tape begins with."""
        self.failed = failed
        """The step's number in that tape, from 1."""
        self.status = status


class PlacedGroup(NamedTuple):
    """A group's numbers, with the place where its family's begin among the whole plan's."""

    start: int
    numbers: GroupNumbers


class Patcher:
    """Runs one plan's calls at any sizes for which their launches have the same forms. Threads share it.

    A run's numbers are those of all the families that depend on the sizes, after the size of each slot. Most
    are the same at all sizes, so a patcher expects change only where it has been seen. It also has room only
    for so much. For numbers that do not fit, `widened` makes another.
    """

    def __init__(
        self,
        exact: Executor,
        groups: Sequence[PlacedGroup],
        own_numbers: Sequence[int],
        changing: Collection[int] = (),
        room: Mapping[int, int] = {},
    ) -> None:
        """`own_numbers` are the plan's. `room` has the most bytes that each need of memory may come to."""
        self.exact = exact
        self.groups = groups
        self.own_numbers = own_numbers
        self.slots = range(len(exact.plan.slot_offsets))
        needs = list(self.slots)
        for start, numbers in groups:
            needs += (start + numbers.workspace, start + numbers.scratch)
        self.room = {need: room.get(need, own_numbers[need]) for need in needs}
        # Steps read the values that follow from the sizes from among the changing numbers, changed or not.
        shapes = [
            start + number
            for start, numbers in groups
            for pointer, memory in numbers.shapes.items()
            for number in (pointer, *memory)
        ]
        self.changing = sorted({*changing, *shapes})
        fixed = sorted(set(range(len(own_numbers))).difference(self.changing, needs))
        self.changing_of = _getter(self.changing)
        self._fixed_of = _getter(fixed)
        self._fixed = self._fixed_of(own_numbers)
        self._needs_of = _getter(needs)
        self._rooms = tuple(self.room.values())
        self._free: list[_Copy] = []
        self._arenas = exact.arenas
        self._result_names = list(exact.plan.computed_results)
        """Each has a fresh buffer of its own, in this order."""

    def fits(self, numbers: Sequence[int]) -> bool:
        return self._fixed_of(numbers) == self._fixed and all(map(le, self._needs_of(numbers), self._rooms))

    def widened(self, numbers: Sequence[int]) -> "Patcher":
        """One that fits these numbers too. Each need that has grown gets room to spare, so this is rare."""
        room = dict(self.room)
        for need in room:
            if numbers[need] > self.own_numbers[need]:
                room[need] = max(room[need], numbers[need] + max(numbers[need] // 2, _LEAST_SPARE_BYTES))
        changed = [
            position
            for position, (number, own) in enumerate(zip(numbers, self.own_numbers))
            if number != own and position not in room
        ]
        return Patcher(self.exact, self.groups, self.own_numbers, [*self.changing, *changed], room)

    def run(
        self, inputs: Sequence[Array], changing: Sequence[int], fresh: Sequence[tuple[Shape, DType]]
    ) -> dict[str, Array]:
        """The plan's results, whose shapes and dtypes are `fresh`. `changing` is from numbers that fit."""
        # A token leaves the processor's caches cold. Each call in here costs microseconds, so there are few.
        try:
            copy = self._free.pop()
        except IndexError:
            copy = _Copy(self)
        try:
            arena = self._arenas.lease(copy.arena_size, copy.slot_offsets)
            if len(fresh) >= MANY_RESULTS:
                results = self._arenas.recycler.allocate(fresh)
            else:
                results = list(starmap(np.empty, fresh))
        except MemoryError as error:
            raise out_of_memory(error, "the model") from error
        buffers = [arena.memory, *inputs, *results, *arena.slots]
        try:
            copy.set_values(*changing)
            for segment in copy.segments:
                segment.run(buffers)
        finally:
            self._arenas.give_back(arena)
            self._free.append(copy)
        return dict(zip(self._result_names, results))


def _getter(positions: Sequence[int]) -> Callable[[Sequence[int]], tuple[int, ...]]:
    if len(positions) < 2:  # `itemgetter` would give no tuple.
        return lambda numbers: tuple([numbers[position] for position in positions])
    return itemgetter(*positions)


class _Copy:
    """A copy of a plan's tapes, which one run at a time may patch and replay."""

    def __init__(self, patcher: Patcher) -> None:
        context = patcher.exact.context
        values = np.zeros(len(patcher.changing), np.int64)
        self.set_values = partial(Struct(f"{len(values)}q").pack_into, values.data, 0)
        """Takes the numbers that change. The tapes are patched from them, and steps read shapes there."""
        workspaces = [patcher.room[start + numbers.workspace] for start, numbers in patcher.groups]
        scratches = [patcher.room[start + numbers.scratch] for start, numbers in patcher.groups]
        room = Tape(
            context.threads,
            steps=[],
            words=b"",
            workspace=round_up(max(workspaces, default=0), CACHE_LINE),
            scratch=max(scratches, default=0),
            most_arguments=0,
        )
        patches = _patches(patcher, values)
        self.segments: list[PatchableSegment | PythonSegment] = []
        for is_native, neighbours in groupby(patcher.exact.calls, lambda call: isinstance(call.work, Tape)):
            if is_native:
                self.segments.append(PatchableSegment(list(neighbours), patches, values, room, context))
            else:
                self.segments += map(PythonSegment, neighbours)

        # As in any arena, the slots follow the workspace.
        slots_at = round_up(max([segment.workspace_size for segment in self.segments], default=0), CACHE_LINE)
        offsets, slots_size = slot_offsets([patcher.room[slot] for slot in patcher.slots])
        self.slot_offsets = tuple([slots_at + offset for offset in offsets])
        self.arena_size = slots_at + slots_size


class _Patches(NamedTuple):
    """How to patch one call's tape: each of the words at `positions` is a changing number plus its base."""

    positions: Array
    sources: Array
    bases: Array


def _patches(patcher: Patcher, values: Array) -> dict[int, _Patches]:
    """By the call's position. `values` is where the changing numbers will be."""
    places = {number: place for place, number in enumerate(patcher.changing)}
    patches = {}
    for start, numbers in patcher.groups:
        tapes = [patcher.exact.calls[position].work for position in numbers.members]
        member_words = [tape.words()[_HEADER_WORDS:] for tape in tapes if isinstance(tape, Tape)]
        positions: list[int] = []
        sources = []
        differences = []
        pointers = {}
        for word, position in zip(numbers.words, _number_positions(member_words[0].tolist()), strict=True):
            if numbers.shapes.get(word):
                pointers[len(positions)] = (
                    values.ctypes.data + _WORD * places[start + numbers.shapes[word][0]]
                )
            if start + word in places:
                positions.append(position)
                sources.append(places[start + word])
                differences.append(patcher.own_numbers[start + word])
        for member, words in zip(numbers.members, member_words):
            bases = words[positions] - np.array(differences, np.int64)
            bases[list(pointers)] = list(pointers.values())
            patches[member] = _Patches(np.array(positions, np.int64), np.array(sources, np.int64), bases)
    return patches


def _number_positions(words: Sequence[int]) -> list[int]:
    """Where each step's function, tasks and arguments lie among a tape's words, less its header."""
    positions: list[int] = []
    step = 0
    while step < len(words):
        argument_count, patch_count = words[step + 2 : step + 4]
        positions += (step, step + 1, *range(step + 4, step + 4 + argument_count))
        step += 4 + argument_count + 2 * patch_count
    return positions


class PatchableSegment:
    """Replays native calls as one tape, whose words may be changed between replays."""

    def __init__(
        self,
        calls: Sequence[BoundCall],
        patches: Mapping[int, _Patches],
        values: Array,
        room: Tape,
        context: Context,
    ) -> None:
        """`room` has no steps, and only makes the joined tape's workspace and scratch large enough."""
        tapes = [call.work for call in calls if isinstance(call.work, Tape)]
        self._first_call = calls[0].member.position
        self._tape = Tape.joined([*tapes, room])
        self.workspace_size = self._tape.memory_size
        delegate = patchable_replay(context)
        assert delegate is not None, "a patcher is made only where there is one"
        self.replay, self._words = delegate.factory(context, self._tape)

        own = [_Patches(*np.empty((3, 0), np.int64))]
        start = _HEADER_WORDS
        for call, tape in zip(calls, tapes):
            if found := patches.get(call.member.position):
                own.append(found._replace(positions=found.positions + start))
            start += tape.length
        self._positions, self._sources, bases = map(np.concatenate, zip(*own))
        self._bases = bases if bases.any() else None
        self._values = values

    def run(self, buffers: Buffers) -> None:
        """Patch the tape from the values, and replay it."""
        patched = self._values.take(self._sources)
        if self._bases is not None:
            patched += self._bases
        self._words.put(self._positions, patched)
        if failed := self.replay(*buffers):
            raise StepFailed(self._first_call, failed, self._tape.status(buffers[0]))
