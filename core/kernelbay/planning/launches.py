"""Taking a schedule's sites through their kernels' life cycle, for one set of sizes.

A model repeats its layers, so the sites are grouped into families that need only one choice and one
`reshape`. A family whose own sizes have not changed costs a look-up.
"""

from collections.abc import Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Choice
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.kernels.tape import ABSOLUTE, Location, Tape
from kernelbay.limits import check_size
from kernelbay.ops.call import Call
from kernelbay.planning.planner import Planner
from kernelbay.planning.schedule import Place, Site, Traits
from kernelbay.tensors import Array
from kernelbay.tracing.sizes import Size, Sizes
from kernelbay.tracing.specs import is_symbolic, sized_call, sized_spec, sizes_in


class Launch(NamedTuple):
    """A site, ready to run."""

    site: Site
    choice: Choice
    work: Tape | Executable
    routine: str
    prepare_seconds: float
    kept: Any
    """The arrays whose addresses the tape holds."""


class _Packs(NamedTuple):
    """For each site of a family."""

    prepared: list[Any]
    seconds: list[float]
    moved: dict[int, Array] | None
    """From the arrays of the first pack to the addresses in each; None if the packs do not correspond."""


class Family:
    def __init__(self, planner: Planner, members: list[tuple[int, Site]]) -> None:
        self.numbers, self._sites = [number for number, _ in members], [site for _, site in members]
        self._planner = planner
        first = self._sites[0]
        places = list(filter(None, [*first.inputs, *first.outputs]))
        specs = [
            *filter(None, first.offered.inputs),
            *(p.spec for p in places),
            *(p.storage.spec for p in places),
        ]
        offsets = [place.offset for place in places if type(place.offset) is Size]
        self._variables = list(
            dict.fromkeys([*offsets, *(size for spec in specs for size in sizes_in(spec))])
        )
        self._received = first.received
        self._is_converted = any(
            offered and received and offered.strided is not received.strided
            for offered, received in zip(
                first.offered.inputs + first.offered.outputs, self._received.inputs + self._received.outputs
            )
        )
        self._starts = np.array([list(map(_start, (*site.inputs, *site.outputs))) for site in self._sites])
        self._packs: dict[Hashable, _Packs] = {}
        self._last: tuple[tuple[int, ...], list[Launch]] | None = None

    @classmethod
    def all_of(cls, planner: Planner, sites: Sequence[Site]) -> "list[Family]":
        groups: dict[Hashable, list[tuple[int, Site]]] = {}
        for number, site in enumerate(sites):
            places = tuple(place and _place_key(place) for place in (*site.inputs, *site.outputs))
            groups.setdefault((site.kind, places), []).append((number, site))
        return [cls(planner, members) for members in groups.values()]

    def launches(self, sizes: Sizes) -> list[Launch] | None:
        """One for each site, or None if these sizes call for a kernel that the schedule does not suit."""
        key, first = sizes.of(self._variables), self._sites[0]
        if self._last is None or self._last[0] != key:
            try:
                call = sized_call(first.offered, sizes)
                for output in call.outputs:
                    check_size(output, "the result")
                choice = self._planner.winner(call, first.pin)
                if Traits.of(choice.chosen.entry.kernel) != first.traits:
                    return None
                self._last = key, self._launched(choice, sizes)
            except KernelbayError as error:
                raise first.blamed(error) from error.__cause__
        return self._last[1]

    def _launched(self, choice: Choice, sizes: Sizes) -> list[Launch]:
        chosen, context, first = choice.chosen, self._planner.context_of(choice.chosen), self._sites[0]
        call = sized_call(self._received, sizes) if self._is_converted else choice.call
        packs, count = self._packed(call, choice, sizes), len(first.inputs)
        locations = self._starts.copy()
        locations[..., 1] += [
            sizes[place.offset] if place else 0 for place in (*first.inputs, *first.outputs)
        ]
        # A value that is worked out from the sizes is the same for the whole family.
        values = {
            position: known_array(place, sizes)
            for position, place in enumerate(first.inputs)
            if place and is_symbolic(place.storage.spec)
        }
        for position, value in values.items():
            locations[:, position, 1] += value.ctypes.data
        launches: list[Launch] = []
        kept = packs, values
        while (number := len(launches)) < len(self._sites):
            own, start = sized_call(self._sites[number].received, sizes) if number else call, perf_counter()
            with blamed_on(chosen.entry):
                launch = chosen.entry.kernel.reshape(own, packs.prepared[number], chosen.record, context)  # type: ignore[arg-type]
            seconds, works = perf_counter() - start, list[Any]()
            if not isinstance(launch, NativeLaunch):
                works.append(Executable(own, chosen.entry, launch, context))
            elif not number and packs.moved is not None and _is_shareable(launch, packs.moved, choice):
                works += Tape.of(launch, context.threads, count, locations, packs.moved)
            else:
                works += Tape.of(launch, context.threads, count, locations[number : number + 1])
            routine = launch.routine if isinstance(launch, NativeLaunch) else ""
            launches += [
                Launch(self._sites[n], choice, work, routine, packs.seconds[n] + seconds / len(works), kept)
                for n, work in enumerate(works, number)
            ]
        return launches

    def _packed(self, call: Call, choice: Choice, sizes: Sizes) -> _Packs:
        chosen = choice.chosen
        assert chosen.record
        with blamed_on(chosen.entry):
            packing = chosen.entry.kernel.packing(call, chosen.record, self._planner.context_of(chosen))
        if (chosen.id, packing) not in self._packs:
            packs: list[tuple[Any, float]] = []
            for site in self._sites:
                own = sized_call(site.received, sizes) if packs else call
                constants = (
                    place and place.spec.value is not None and place.storage.known for place in site.inputs
                )
                weights = site.apply.operation.key, *(value.key if value else None for value in constants)
                packs.append(self._planner.pack(own, chosen, packing, weights))
            prepared, seconds = map(list, zip(*packs))
            self._packs[chosen.id, packing] = _Packs(prepared, seconds, _moves(prepared))
        return self._packs[chosen.id, packing]


def known_array(place: Place, sizes: Sizes) -> Array:
    """The whole of the known value that `place` lies in."""
    array = sized_spec(place.storage.spec, sizes).value
    assert array is not None
    return array


def _place_key(place: Place) -> Hashable:
    whole = place.storage.spec
    computed = place.storage.known.key if place.storage.known and is_symbolic(whole) else None
    return place.spec.strided, place.offset, computed, place.storage.buffer is None


def _start(place: Place | None) -> Location:
    if place is None or is_symbolic(place.storage.spec):
        return ABSOLUTE, 0
    if place.storage.buffer is not None:
        return place.storage.buffer, 0
    assert place.storage.spec.value is not None
    return ABSOLUTE, place.storage.spec.value.ctypes.data


def _moves(packs: list[Any]) -> dict[int, Array] | None:
    parts = [pack if isinstance(pack, tuple) else (pack,) for pack in packs]
    moved = {}
    for first, *others in zip(*parts):
        if not all(_corresponds(first, other) for other in others):
            return None
        if isinstance(first, np.ndarray):
            moved[id(first)] = np.array([array.ctypes.data for array in (first, *others)])
    return moved if len(set(map(len, parts))) == 1 else None


def _corresponds(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return (a.shape, a.strides, a.dtype) == (b.shape, b.strides, b.dtype)
    return a is b or (isinstance(a, int | float | str) and type(a) is type(b) and a == b)


def _is_shareable(launch: NativeLaunch, moved: Mapping[int, Array], choice: Choice) -> bool:
    """A delegate may have passed a part of its pack, which could not be told from any other array."""
    passed = (id(argument) for step in launch.steps for argument in step.arguments)
    return choice.chosen.entry.kernel.shares_launches and (not moved or moved.keys() <= set(passed))
