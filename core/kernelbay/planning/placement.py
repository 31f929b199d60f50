"""A plan on two devices. Each buffer has a twin on the other, and is copied when a step there reads it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from kernelbay.devices.device import CACHE_LINE, HOST
from kernelbay.dispatch.blame import blame
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.kernels.delegates import BoundLaunch
from kernelbay.planning.launches import Launch, known_array
from kernelbay.planning.plan import Buffers, Plan, Run
from kernelbay.planning.planner import Planner
from kernelbay.planning.schedule import Place, Schedule, Storage
from kernelbay.planning.watching import Transfer, Watcher
from kernelbay.tensors import Array, Spec, Tensor
from kernelbay.tracing.sizes import Sizes
from kernelbay.tracing.specs import is_symbolic, sized_spec

_ALIGNMENT = 4 * CACHE_LINE


class _Copy(NamedTuple):
    storage: Storage
    transfer: Transfer


def _device_of(launch: Launch) -> str:
    return launch.choice.chosen.entry.place.device


def _copies(launches: Sequence[Launch], schedule: Schedule) -> list[list[_Copy]]:
    """Those before each launch, and then those that bring the results back."""
    holders: dict[Storage, set[str]] = {}

    def needed(places: Any, device: str) -> Iterator[_Copy]:
        for name, place in places:
            found = holders.setdefault(place.storage, {HOST.name})
            if not place.storage.known and device not in found:
                found.add(device)
                yield _Copy(place.storage, Transfer(name, device))

    copies = []
    for launch in launches:
        site, device = launch.site, _device_of(launch)
        read = [
            (value.name, place) for value, place in zip(site.apply.inputs, site.inputs) if value and place
        ]
        copies.append(list(needed(read, device)))
        holders.update((place.storage, {device}) for place in site.outputs)
    return [*copies, list(needed(schedule.results.items(), HOST.name))]


class PlacedPlan(Plan):
    """Neighbouring launches on the device become one call of its "sequence" delegate."""

    def __init__(self, planner: Planner, schedule: Schedule, sizes: Sizes, launches: list[Launch]) -> None:
        assert planner.residence
        self._residence, self._device = planner.residence, planner.residence.context.device
        self._copies = _copies(launches, schedule)
        self._arena: Tensor = None
        self._sequences: dict[int, Callable[[], None]] = {}
        super().__init__(planner, schedule, sizes, launches)
        rooms: dict[int, int] = {}
        for place in (p for launch in launches for p in (*launch.site.inputs, *launch.site.outputs) if p):
            if (number := place.storage.buffer) is not None:
                size = self._size(place.storage)
                rooms[number] = max(rooms.get(number, 0), size + -size % _ALIGNMENT)
        *offsets, self._device_size = accumulate(rooms.values(), initial=0)
        self._offsets = dict(zip(rooms, offsets))

    def run(
        self, inputs: Buffers, watcher: Watcher | None = None, *, nested: bool = False
    ) -> dict[str, Array]:
        with self._residence.lock:
            if (arena := self._residence.arena(self._device_size)) is not self._arena:
                self._arena, self._sequences = arena, {}
            return super().run(inputs, watcher, nested=nested)

    def _runs_for(self, launches: Sequence[Launch]) -> list[Run]:
        """All the copies for a run of launches on one device can come before it: none reads its results."""
        runs: list[Run] = []
        for device, group in groupby(range(len(launches)), lambda number: _device_of(launches[number])):
            numbers = list(group)
            own = launches[numbers[0] : numbers[-1] + 1]
            runs.append(partial(self._carry, [copy for number in numbers for copy in self._copies[number]]))
            runs += (
                super()._runs_for(own)
                if device == HOST.name
                else [partial(self._run_sequence, numbers[0], own)]
            )
        return [*runs, partial(self._carry, self._copies[-1])]

    def _size(self, storage: Storage) -> int:
        return sized_spec(storage.spec, self._sizes).nbytes

    def _carry(self, copies: Sequence[_Copy], buffers: Buffers) -> None:
        for storage, transfer in copies:
            assert storage.buffer is not None
            spec = Spec((self._size(storage),), np.dtype(np.uint8))
            host = HOST.view(buffers[storage.buffer], 0, spec)
            twin = self._device.view(self._arena, self._offsets[storage.buffer], spec)
            if transfer.device == HOST.name:
                host[...] = self._device.download(twin)
            else:
                self._device.write(host, twin)

    def _tensor(self, place: Place | None, is_static: bool = False) -> Tensor | None:
        if place is None or is_static:
            return place and sized_spec(place.spec, self._sizes).value
        storage, offset = place.storage, self._sizes[place.offset]
        if storage.buffer is not None:
            memory, offset = self._arena, offset + self._offsets[storage.buffer]
        elif storage.known and not is_symbolic(storage.spec):
            memory = self._residence.weight(storage.known.key, known_array(place, self._sizes))
        else:
            memory = self._residence.upload(known_array(place, self._sizes))
        return self._device.view(memory, offset, sized_spec(place.spec, self._sizes))

    def _bound(self, launch: Launch) -> BoundLaunch:
        site, definition = launch.site, launch.site.offered.definition
        inputs = [
            self._tensor(place, definition.input_at(n).role == "static")
            for n, place in enumerate(site.inputs)
        ]
        assert isinstance(launch.work, Executable)
        return BoundLaunch(launch.work.launch, inputs, [self._tensor(place) for place in site.outputs])

    def _write(self, launch: Launch, bound: BoundLaunch) -> None:
        assert isinstance(launch.work, Executable)
        try:
            launch.work.write(bound.inputs, bound.outputs)
        except KernelbayError as error:
            raise launch.site.blamed(error) from error.__cause__

    def _run_sequence(self, first: int, launches: Sequence[Launch], _buffers: Buffers) -> None:
        for backend, group in groupby(enumerate(launches, first), lambda item: item[1].choice.chosen.backend):
            (number, *_), own = zip(*group)
            if number not in self._sequences:
                self._sequences[number] = self._sequence(backend, own)
            self._sequences[number]()

    def _sequence(self, backend: str, launches: Sequence[Launch]) -> Callable[[], None]:
        context, bound = self._residence.context, list(map(self._bound, launches))
        offered = self._planner.dispatcher.registry.backend(backend).offer.delegates
        delegate = next((found for found in context.delegates.matching("sequence") if found in offered), None)
        replay = delegate and delegate.factory(context, bound)

        def run() -> None:
            if replay is None:
                for pair in zip(launches, bound):
                    self._write(*pair)
            elif failure := replay():
                launch = launches[failure[0]]
                raise launch.site.blamed(blame(launch.choice.chosen.entry, failure[1]))

        return run

    def _run_watched(self, buffers: Buffers, watcher: Watcher, nested: bool) -> None:
        for number, (launch, copies) in enumerate(zip(self.launches, self._copies)):
            self._carry(copies, buffers)
            step = self._steps[number]._replace(
                is_nested=nested,
                before=tuple(copy.transfer for copy in copies),
                after=tuple(copy.transfer for copy in self._copies[-1] if launch is self.launches[-1]),
            )
            if _device_of(launch) == HOST.name:
                self._watch(number, step, buffers, watcher)
                continue
            bound = self._bound(launch)

            def run(launch: Launch = launch, bound: BoundLaunch = bound) -> Sequence[Tensor]:
                self._write(launch, bound)
                return bound.outputs

            watcher(step._replace(device=self._device), bound.inputs, run)
        self._carry(self._copies[-1], buffers)
