"""Where a plan on two devices copies its tensors: before the first call on a device that reads them."""

from collections.abc import Iterable, Sequence

from kernelbay.devices.device import HOST
from kernelbay.planning.plan import BufferCopy, CallGroup, Placement, Transfer
from kernelbay.planning.schedule import Region, Schedule, Storage
from kernelbay.tracing.sizes import Sizes
from kernelbay.tracing.specs import sized_spec


def place(schedule: Schedule, groups: Sequence[CallGroup], sizes: Sizes) -> Placement:
    """Constants are left out, since they go to the device once and stay there."""
    devices = {member.position: group.kernel.device for group in groups for member in group.members}
    holders: dict[Storage, set[str]] = {}  # The devices that have a storage's current contents.

    def copies_to(device: str, tensors: Iterable[tuple[str, Region | None]]) -> tuple[BufferCopy, ...]:
        copies = []
        for name, region in tensors:
            if region is None or region.storage.buffer is None:
                continue
            storage = region.storage
            if device not in holders.setdefault(storage, {HOST.name}):
                holders[storage].add(device)
                size = sized_spec(storage.spec, sizes).nbytes
                copies.append(BufferCopy(region.storage.buffer, size, Transfer(name, device)))
        return tuple(copies)

    copies_before = []
    twin_sizes: dict[int, int] = {}
    for position, call in enumerate(schedule.calls):
        copies_before.append(copies_to(devices[position], zip(call.input_names, call.inputs)))
        for output in call.outputs:
            holders[output.storage] = {devices[position]}
        for region in call.regions():
            buffer = region.storage.buffer
            if buffer is not None:
                size = sized_spec(region.storage.spec, sizes).nbytes
                twin_sizes[buffer] = max(twin_sizes.get(buffer, 0), size)
    return Placement(
        copies_before=tuple(copies_before),
        copies_after=copies_to(HOST.name, schedule.results.items()),
        twin_sizes=twin_sizes,
    )
