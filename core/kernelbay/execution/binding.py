"""Binding a plan's calls to this process: ids become kernels, and constants become addresses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.kernels.tape import ABSOLUTE, Tape, address_in_memory
from kernelbay.planning.plan import CallGroup, Member, Plan
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import Array


class BoundCall(NamedTuple):
    """One call of a plan, ready to be given buffers."""

    group: CallGroup
    member: Member
    entry: Entry
    work: Tape | Executable
    """A tape for a native launch, and an executable for one that runs in Python."""


class Binder:
    """Binds the plans of one model. A group that several plans share is bound once."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._works: WeakKeyDictionary[CallGroup, Sequence[Tape | Executable]] = WeakKeyDictionary()

    def bind(self, plan: Plan) -> list[BoundCall]:
        """The plan's calls in running order."""
        calls = {}
        for group in plan.groups:
            entry = self._dispatcher.registry.entry_of(group.kernel)
            works = self._works.get(group)
            if works is None:
                works = self._works[group] = self._bind_group(group, entry)
            for member, work in zip(group.members, works):
                calls[member.position] = BoundCall(group, member, entry, work)
        return [calls[position] for position in range(plan.call_count)]

    def _bind_group(self, group: CallGroup, entry: Entry) -> Sequence[Tape | Executable]:
        context = self._dispatcher.context(entry.place.device)
        try:
            if isinstance(group.launch, NativeLaunch):
                return tapes_of(group, context.threads)
            return [Executable(group.call, entry, group.launch, context)]
        except KernelbayError as error:
            raise group.members[0].origin.blamed(error) from error.__cause__


def tapes_of(
    group: CallGroup, threads: int, address_of: Callable[[Array], int] = address_in_memory
) -> list[Tape]:
    """A tape for each member. It holds addresses, so it is valid only while the group lives."""
    words: list[int] = []
    for member in group.members:
        for location, offset in zip(member.locations, group.offsets):
            if location is None:
                words += (ABSOLUTE, 0)
            elif location.is_constant:
                words += (ABSOLUTE, address_of(group.constants[location.number]) + offset)
            else:
                words += (location.number, offset)
    locations = np.array(words, np.int64).reshape(len(group.members), len(group.offsets), 2)
    moved = {id(alike[0]): np.array([address_of(array) for array in alike]) for alike in group.packed_arrays}
    return Tape.of(group.launch, threads, len(group.call.inputs), locations, moved, address_of)
