"""A plan: a schedule at exact sizes. Neighbouring native launches are replayed as one tape."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, TypeAlias

import numpy as np

from kernelbay.dispatch.blame import blame
from kernelbay.dispatch.executable import Executable, replay_of
from kernelbay.errors import KernelbayError
from kernelbay.kernels.tape import Tape
from kernelbay.planning.launches import Launch, known_array
from kernelbay.planning.planner import Planner
from kernelbay.planning.schedule import Place, Schedule
from kernelbay.planning.watching import PlannedStep, Watcher
from kernelbay.tensors import Array
from kernelbay.tracing.sizes import Sizes
from kernelbay.tracing.specs import sized_call, sized_spec

Buffers: TypeAlias = Sequence[Array]
Run: TypeAlias = Callable[[Buffers], None]


class Plan:
    """It never changes, and each run leases its own arena, so threads share it."""

    def __init__(self, planner: Planner, schedule: Schedule, sizes: Sizes, launches: list[Launch]) -> None:
        self.launches = launches
        self._planner, self._sizes = planner, sizes
        self._memory_size = 0
        self._alone: dict[int, Any] = {}
        self._runs = self._runs_for(launches)
        *self._slots, self.arena_size = schedule.slots.offsets(sizes, self._memory_size)
        self._fresh = [(sizes.of(spec.shape), spec.dtype) for spec in schedule.fresh]
        self._results = [(name, place.storage.buffer) for name, place in schedule.results.items()]
        self._known = {name: known_array(p, sizes) for name, p in schedule.results.items() if p.storage.known}

    def run(
        self, inputs: Buffers, watcher: Watcher | None = None, *, nested: bool = False
    ) -> dict[str, Array]:
        """`inputs` are dense, with their axes in the order that they have in memory."""
        arenas = self._planner.arenas
        arena = arenas.lease(self.arena_size)
        fresh = [np.empty(shape, dtype) for shape, dtype in self._fresh]
        buffers = [arena, *inputs, *fresh, *[arena[start:] for start in self._slots]]
        try:
            if watcher is None:
                for run in self._runs:
                    run(buffers)
            else:
                self._run_watched(buffers, watcher, nested)
        finally:
            arenas.give_back(arena)
        return {name: buffers[number] if number else self._known[name] for name, number in self._results}

    def step(self, launch: Launch) -> PlannedStep:
        apply = launch.site.apply
        return PlannedStep(
            apply.nodes,
            tuple(value.name for value in apply.outputs),
            self._planner.choose(sized_call(launch.site.offered, self._sizes), launch.site.pin),
            launch.routine,
            launch.prepare_seconds,
            [sized_call(member.call, self._sizes) for member in apply.replaced],
            can_be_pinned=bool(apply.position),
        )

    def _runs_for(self, launches: Sequence[Launch]) -> list[Run]:
        runs: list[Run] = []
        for is_native, group in groupby(launches, lambda launch: type(launch.work) is Tape):
            neighbours = list(group)
            runs += [self._native(neighbours)] if is_native else map(self._python, neighbours)
        return runs

    def _native(self, launches: list[Launch]) -> Run:
        tapes: list[Any] = [launch.work for launch in launches]
        tape = Tape.joined(tapes)
        replay = replay_of(tape, self._planner.context)
        self._memory_size = max(self._memory_size, tape.memory_size)

        def run(buffers: Buffers) -> None:
            if failed := replay(*buffers):
                launch = launches[bisect_left(list(accumulate(len(own.steps) for own in tapes)), failed)]
                raise launch.site.blamed(blame(launch.choice.chosen.entry, tape.error(failed, buffers[0])))

        return run

    def _python(self, launch: Launch) -> Run:
        site, executable = launch.site, launch.work
        assert isinstance(executable, Executable)
        inputs, outputs = (
            [self._viewer(place) for place in places] for places in (site.inputs, site.outputs)
        )

        def run(buffers: Buffers) -> None:
            try:
                executable.write([view(buffers) for view in inputs], [view(buffers) for view in outputs])
            except KernelbayError as error:
                raise site.blamed(error) from error.__cause__

        return run

    def _viewer(self, place: Place | None) -> Callable[[Buffers], Any]:
        """A function that gives the place as an array."""
        if place is None:
            return lambda buffers: None
        spec, offset, number = (
            sized_spec(place.spec, self._sizes),
            self._sizes[place.offset],
            place.storage.buffer,
        )
        if spec.value is not None or not spec.size:
            array = np.empty(spec.shape, spec.dtype) if spec.value is None else spec.value
            return lambda buffers: array
        strides = [step * spec.dtype.itemsize for step in spec.strides]
        if number is None:
            view = np.ndarray(spec.shape, spec.dtype, known_array(place, self._sizes), offset, strides)
            return lambda buffers: view
        return lambda buffers: np.ndarray(spec.shape, spec.dtype, buffers[number], offset, strides)

    @cached_property
    def _steps(self) -> list[PlannedStep]:
        return list(map(self.step, self.launches))

    def _run_watched(self, buffers: Buffers, watcher: Watcher, nested: bool) -> None:
        for number, step in enumerate(self._steps):
            self._watch(number, step._replace(is_nested=nested), buffers, watcher)

    def _watch(self, number: int, step: PlannedStep, buffers: Buffers, watcher: Watcher) -> None:
        if number not in self._alone:
            launch = self.launches[number]
            viewers = (
                list(map(self._viewer, places)) for places in (launch.site.inputs, launch.site.outputs)
            )
            self._alone[number] = *Plan._runs_for(self, [launch]), *viewers
        run, inputs, outputs = self._alone[number]
        results = [view(buffers) for view in outputs]

        def run_step() -> list[Array]:
            run(buffers)
            return results

        watcher(step, [view(buffers) for view in inputs], run_step)
