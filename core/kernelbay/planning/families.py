"""Taking a schedule's calls through their kernels' life cycle, for one set of sizes.

A model repeats its layers, so the calls are grouped into families that need only one choice and one
`reshape`. A family whose own sizes have not changed since the last plan costs a look-up.
"""

from collections.abc import Hashable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from kernelbay.bounded import remember
from kernelbay.devices.device import HOST
from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate
from kernelbay.errors import KernelbayError
from kernelbay.forks import cached_property
from kernelbay.kernels.function import Decomposition
from kernelbay.kernels.kernel import Kernel
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.limits import check_size
from kernelbay.ops.call import Call
from kernelbay.ops.op import frozen
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.packs import PackRequest
from kernelbay.planning.plan import CallGroup, Location, Member, Pack
from kernelbay.planning.schedule import Region, ScheduledCall, Storage, Traits
from kernelbay.tensors import Array, DType
from kernelbay.tracing.sizes import Size, Sizes
from kernelbay.tracing.specs import is_symbolic, sized_call, sizes_in

_MOST_PACKINGS = 16
"""For each family. A plan holds the packs that it uses, so only finding them again is limited."""


class _FamilyPacks(NamedTuple):
    packs: tuple[Pack, ...]
    """One for each call."""
    arrays: tuple[tuple[Array, ...], ...] | None
    """Each array of the first pack with its like in the others; None if the packs differ in more."""


class _SizedGroups(NamedTuple):
    """They are stored as one, so that a fork or an interrupt cannot pair groups with the wrong sizes."""

    sizes: tuple[int, ...]
    groups: list[CallGroup]


class _Chosen(NamedTuple):
    sizes: tuple[int, ...]
    received: Call
    """The first call, as the winner receives it."""
    winner: Candidate


class Family:
    """Calls that differ only in their buffers and their weights."""

    def __init__(self, context: PlanningContext, calls: Sequence[tuple[int, ScheduledCall]]) -> None:
        """`calls` come with their positions in the schedule."""
        self._context = context
        self._calls = [call for _, call in calls]
        self.packed_weights = context.packs
        self.first = self._calls[0]
        self._received = self.first.received
        self._is_copied = _has_other_strides(self.first.offered, self._received)
        self._variables = _variables(self.first)
        self._constant_numbers: dict[Storage, int] = {}
        self._members = tuple(self._member(position, call) for position, call in calls)
        self._weights_keys = [_weights_key(call) for call in self._calls]
        self._packs: dict[Hashable, _FamilyPacks] = {}
        self._last: _SizedGroups | None = None
        self._first_choice: _Chosen | None = None

    @property
    def is_new(self) -> bool:
        """Whether it has been part of no plan yet."""
        return self._last is None

    def first_packs(self, sizes: Sizes) -> list[PackRequest]:
        """What the family's first plan will have to pack on the host. `groups` reports any error."""
        try:
            chosen = self._first_choice = self._choose(sizes)
            if chosen is None:
                return []
            entry = chosen.winner.entry
            if entry.place.device != HOST.name or type(entry.kernel).prepare is Kernel.prepare:
                return []
            return list(self._pack_requests(chosen.received, chosen.winner, sizes))
        except (KernelbayError, MemoryError):
            return []

    def rehearse(self, sizes: Sizes) -> None:
        """After `first_packs`, make a launch and drop it, so that the kernel's routines get compiled."""
        chosen = self._first_choice
        if chosen is None or not chosen.winner.entry.kernel.compiles_in_reshape:
            return
        request = next(self._pack_requests(chosen.received, chosen.winner, sizes))
        pack = self.packed_weights.pack(request)
        assert chosen.winner.record is not None, "a winner has settings"
        chosen.winner.entry.kernel.reshape(request.call, pack.prepared, chosen.winner.record, request.context)

    def groups(self, sizes: Sizes) -> list[CallGroup] | None:
        """The calls at these sizes, or None if these call for a kernel that the schedule does not suit."""
        own_sizes = sizes.of(self._variables)
        if self._last is None or own_sizes != self._last.sizes:
            try:
                chosen = self._first_choice
                self._first_choice = None
                if chosen is None or chosen.sizes != own_sizes:
                    chosen = self._choose(sizes)
                if chosen is None:
                    return None
                self._last = _SizedGroups(own_sizes, self._reshaped(chosen.received, chosen.winner, sizes))
            except (KernelbayError, MemoryError) as error:
                raise self.first.origin.blamed(error) from error.__cause__
        return self._last.groups

    def _choose(self, sizes: Sizes) -> _Chosen | None:
        offered = sized_call(self.first.offered, sizes)
        for output in offered.outputs:
            check_size(output, "the result")
        winner = self._context.chooser.required_winner(offered, self.first.pin)
        if Traits.of(winner.entry.kernel) != self.first.traits:
            return None
        received = sized_call(self._received, sizes) if self._is_copied else offered
        return _Chosen(sizes.of(self._variables), received, winner)

    def new_groups(self, sizes: Sizes) -> list[CallGroup] | None:
        """As `groups`, but the kernel is always asked, and nothing is kept."""
        chosen = self._choose(sizes)
        return None if chosen is None else self._reshaped(chosen.received, chosen.winner, sizes)

    @property
    def depends_on_sizes(self) -> bool:
        return bool(self._variables)

    @cached_property
    def shape_constants(self) -> dict[int, DType]:
        """The dtype of each of its groups' constants that follows from the sizes, by its number."""
        numbers = self._constant_numbers.items()
        return {number: storage.spec.dtype for storage, number in numbers if is_symbolic(storage.spec)}

    @cached_property
    def can_be_recorded(self) -> bool:
        """Whether each kernel that may be asked takes recorded sizes, and packs no value made of them."""
        has_shape_input = any(spec and is_symbolic(spec) for spec in self._received.inputs)
        for entry in self._context.chooser.entries(self.first.offered):
            if entry.is_reference or isinstance(entry.kernel, Decomposition):
                continue
            packs_shapes = has_shape_input and type(entry.kernel).prepare is not Kernel.prepare
            if packs_shapes or not entry.kernel.takes_recorded_sizes:
                return False
        return True

    def _member(self, position: int, call: ScheduledCall) -> Member:
        locations = [self._location(region) if region else None for region in call.inputs + call.outputs]
        return Member(position, call.origin, tuple(locations))

    def _location(self, region: Region) -> Location:
        storage = region.storage
        if storage.buffer is not None:
            return Location(is_constant=False, number=storage.buffer)
        number = self._constant_numbers.setdefault(storage, len(self._constant_numbers))
        return Location(is_constant=True, number=number)

    def _reshaped(self, first_call: Call, winner: Candidate, sizes: Sizes) -> list[CallGroup]:
        """One group of all the calls if they can share the first one's launch, and else a group for each."""
        assert winner.record is not None, "a winner has settings"
        entry = winner.entry
        context = self._context.chooser.dispatcher.context(entry.place.device)
        packs, packed_arrays = self._packed(first_call, winner, sizes)
        constants = tuple([_array_of(storage, sizes) for storage in self._constant_numbers])
        offsets = sizes.of(
            [region.offset if region else 0 for region in self.first.inputs + self.first.outputs]
        )
        groups = []
        for index, scheduled in enumerate(self._calls):
            call = first_call if index == 0 else sized_call(scheduled.received, sizes)
            start = perf_counter()
            with blamed_on(entry):
                launch = entry.kernel.reshape(call, packs[index].prepared, winner.record, context)
            seconds = perf_counter() - start
            is_shared = index == 0 and entry.kernel.shares_launches and _can_share(launch, packed_arrays)
            served = slice(None) if is_shared else slice(index, index + 1)
            group = CallGroup(
                kernel=entry.kernel_id,
                call=call,
                launch=launch,
                reshape_seconds=seconds,
                offsets=offsets,
                members=self._members[served],
                constants=constants,
                packs=packs[served],
                packed_arrays=(packed_arrays or ()) if is_shared else (),
            )
            groups.append(group)
            if is_shared:
                break
        return groups

    def _packed(self, first_call: Call, winner: Candidate, sizes: Sizes) -> _FamilyPacks:
        requests = self._pack_requests(first_call, winner, sizes)
        first = next(requests)
        key = (winner.entry.kernel, first.packing, first.weights)
        if key in self._packs:
            return self._packs[key]
        packs = [self.packed_weights.pack(request) for request in (first, *requests)]
        family_packs = _FamilyPacks(tuple(packs), _corresponding_arrays(packs))
        return remember(self._packs, key, family_packs, _MOST_PACKINGS)

    def _pack_requests(self, first_call: Call, winner: Candidate, sizes: Sizes) -> Iterator[PackRequest]:
        """One for each call. They are made lazily, since the first tells whether the packs are known."""
        assert winner.record is not None, "a winner has settings"
        context = self._context.chooser.dispatcher.context(winner.entry.place.device)
        with blamed_on(winner.entry):
            packing = winner.entry.kernel.packing(first_call, winner.record, context)
        changing = self._changing_values(first_call, winner.entry.kernel)
        for scheduled, weights in zip(self._calls, self._weights_keys):
            call = first_call if scheduled is self.first else sized_call(scheduled.received, sizes)
            yield PackRequest(call, winner, context, packing=packing, weights=(weights, changing))

    def _changing_values(self, first_call: Call, kernel: Kernel) -> Hashable:
        """The static inputs that follow from the sizes. A kernel may pack them, as it does constants."""
        if type(kernel).prepare is Kernel.prepare:
            return ()
        values = []
        for traced, sized in zip(self._received.inputs, first_call.inputs):
            if traced is not None and sized is not None and is_symbolic(traced):
                values.append(frozen(sized.value))
        return tuple(values)


def group_into_families(context: PlanningContext, calls: Sequence[ScheduledCall]) -> list[Family]:
    families: dict[Hashable, list[tuple[int, ScheduledCall]]] = {}
    for position, call in enumerate(calls):
        regions = tuple(_region_key(region) if region else None for region in call.inputs + call.outputs)
        families.setdefault((call.kind, regions), []).append((position, call))
    return [Family(context, members) for members in families.values()]


def _region_key(region: Region) -> Hashable:
    """What must be alike in all the calls of a family. A value that follows from the sizes must be equal."""
    storage = region.storage
    computed = storage.key if is_symbolic(storage.spec) else None
    return region.spec.strided, region.offset, computed, storage.is_known


def _weights_key(call: ScheduledCall) -> Hashable:
    """Equal for calls whose kernel would be given the same attributes and constants."""
    constants = []
    for region in call.inputs:
        is_constant = region is not None and region.spec.value is not None
        constants.append(region.storage.key if region and is_constant else None)
    return call.operation_key, tuple(constants)


def _variables(call: ScheduledCall) -> list[Size]:
    """The symbolic sizes on which the call's launch depends."""
    variables = [size for spec in call.offered.inputs if spec for size in sizes_in(spec)]
    for region in call.regions():
        variables += sizes_in(region.spec)
        variables += sizes_in(region.storage.spec)
        if isinstance(region.offset, Size):
            variables.append(region.offset)
    return list(dict.fromkeys(variables))


def _has_other_strides(offered: Call, received: Call) -> bool:
    # Comparing symbolic strides by value would record a guard, so they are compared by identity.
    pairs = zip(offered.inputs + offered.outputs, received.inputs + received.outputs)
    return any(before and after and before.strided is not after.strided for before, after in pairs)


def _array_of(storage: Storage, sizes: Sizes) -> Array:
    value = storage.spec.value
    return storage.array(sizes) if value is None or is_symbolic(storage.spec) else value


def _corresponding_arrays(packs: Sequence[Pack]) -> tuple[tuple[Array, ...], ...] | None:
    """The packs' arrays side by side, or None unless the packs differ only in those arrays' contents."""
    parts = [pack.prepared if isinstance(pack.prepared, tuple) else (pack.prepared,) for pack in packs]
    if len({len(own) for own in parts}) != 1:
        return None
    arrays = []
    for alike in zip(*parts):
        if not all(_corresponds(alike[0], other) for other in alike[1:]):
            return None
        if isinstance(alike[0], np.ndarray):
            arrays.append(alike)
    return tuple(arrays)


def _corresponds(first: object, other: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(other, np.ndarray):
        return (first.shape, first.strides, first.dtype) == (other.shape, other.strides, other.dtype)
    if first is other:
        return True
    return isinstance(first, int | float | str) and type(first) is type(other) and first == other


def _can_share(launch: object, packed_arrays: Sequence[tuple[Array, ...]] | None) -> bool:
    """Whether putting another pack's arrays in the place of the first's makes the launch serve that pack.

    Each array must be an argument as it is. A delegate may have passed a part of one, which could not be
    told from any other array.
    """
    if not isinstance(launch, NativeLaunch) or packed_arrays is None:
        return False
    if not packed_arrays:
        return True
    passed = {id(argument) for step in launch.steps for argument in step.arguments}
    return all(id(alike[0]) in passed for alike in packed_arrays)
