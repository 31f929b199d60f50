"""The memory of a run: tensors whose lifetimes do not overlap share a slot."""

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from kernelbay.devices.device import CACHE_LINE
from kernelbay.planning.schedule import Region, Schedule, ScheduledCall, Storage
from kernelbay.tensors import round_up
from kernelbay.tracing.sizes import Size, Sizes, hint

_STAGGER = 5 * CACHE_LINE
"""The gap between slots. Equal tensors side by side would otherwise map to the same cache sets."""

_room = attrgetter("room")


@dataclass(eq=False)
class Slot:
    number: int
    tensor_sizes: set[int | Size] = field(default_factory=set)
    """In bytes, of the tensors that lie in it in turn."""
    room: int = 0
    """The largest of them in the call that was traced."""


def assign_slots(schedule: Schedule) -> list[Slot]:
    """Give each storage of the schedule that has no buffer the number of a slot."""
    slots: list[Slot] = []
    free: list[Slot] = []  # Smallest first.
    held: dict[Storage, Slot] = {}
    for position, call in enumerate(schedule.calls):
        for output in call.outputs:
            if output.storage.buffer is not None:
                continue
            overwritten = _overwritable(call, position, held) if output is call.outputs[0] else None
            slot = held.pop(overwritten) if overwritten else _take(slots, free, output.storage.spec.nbytes)
            held[output.storage] = slot
            output.storage.buffer = schedule.first_slot + slot.number
        for region in call.regions():
            if region.storage in held and region.storage.last_use == position:
                insort(free, held.pop(region.storage), key=_room)
    return slots


def slot_sizes(slots: Sequence[Slot], sizes: Sizes) -> list[int]:
    """The bytes that each slot needs at these sizes."""
    return [max(sizes.of(slot.tensor_sizes)) for slot in slots]


def slot_offsets(sizes: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """Where slots of these sizes begin, and the bytes that they take together."""
    offsets = []
    end = 0
    for size in sizes:
        offsets.append(end)
        end = round_up(end + size + _STAGGER, CACHE_LINE)
    return tuple(offsets), end


def _take(slots: list[Slot], free: list[Slot], size: int | Size) -> Slot:
    """The tightest free slot, or else the largest, enlarged. Among equals, the one freed last is in cache."""
    wanted = hint(size)
    if free:
        tightest = min(bisect_left(free, wanted, key=_room), len(free) - 1)
        last_of_equals = bisect_left(free, free[tightest].room + 1, key=_room) - 1
        slot = free.pop(last_of_equals)
    else:
        slot = Slot(number=len(slots))
        slots.append(slot)
    slot.tensor_sizes.add(size)
    slot.room = max(slot.room, wanted)
    return slot


def _overwritable(call: ScheduledCall, position: int, held: Mapping[Storage, Slot]) -> Storage | None:
    """An input that ends here, and that the kernel reads element by element as it writes its first output."""
    output = call.outputs[0]
    if not call.traits.in_place or output.spec is not output.storage.spec:  # A slice needs more room.
        return None
    inputs = [region for region in call.inputs if region is not None]
    for region in inputs:
        storage = region.storage
        if storage in held and storage.last_use == position:
            views = [other for other in inputs if other.storage is storage]
            if all(_lies_like(view, output) for view in views):
                return storage
    return None


def _lies_like(region: Region, output: Region) -> bool:
    return (
        region.offset == 0
        and region.spec.shape == output.spec.shape
        and region.spec.dtype == output.spec.dtype
        and region.spec.strided == output.spec.strided
    )
