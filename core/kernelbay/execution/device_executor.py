"""Running a plan on two devices. Each buffer has a twin on the other, and is copied when it is read there."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from kernelbay.devices.device import CACHE_LINE, HOST
from kernelbay.dispatch.blame import blame
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.execution.arenas import Arenas
from kernelbay.execution.binding import BoundCall
from kernelbay.execution.device_memory import DeviceConstant, DeviceMemory
from kernelbay.execution.executor import Executor, FunctionSegment, with_stops
from kernelbay.execution.segments import Buffers, Segment, host_segments
from kernelbay.execution.stopping import stop_if_asked
from kernelbay.execution.watching import Watcher
from kernelbay.forks import cached_property
from kernelbay.kernels.delegates import BoundLaunch, Delegate
from kernelbay.kernels.kernel import Context
from kernelbay.planning.plan import BufferCopy, Plan
from kernelbay.planning.steps import PlannedStep
from kernelbay.plugins.registry import Registry
from kernelbay.tensors import Array, Spec, Tensor, round_up

_ALIGNMENT = 4 * CACHE_LINE
_BYTE = np.dtype(np.uint8)
_FIRST_INPUT = 1
"""The number of its buffer."""


class DeviceExecutor(Executor):
    """Neighbouring calls on the device become one call of their backend's "sequence" delegate."""

    def __init__(
        self,
        plan: Plan,
        calls: Sequence[BoundCall],
        context: Context,
        arenas: Arenas,
        *,
        memory: DeviceMemory,
        registry: Registry,
    ) -> None:
        assert plan.placement is not None
        self._placement = plan.placement
        self._memory = memory
        self._registry = registry
        self._twins = _Twins(memory, plan.placement.twin_sizes, calls)
        super().__init__(plan, calls, context, arenas)

    def run_on_device(self, inputs: Sequence[Array], on_device: Sequence[Tensor | None]) -> dict[str, Any]:
        """As `run`, but the results that the device computes stay there.

        Where `on_device` has a dense tensor, that is the input, and its array in `inputs` is not filled in.
        """
        given = {
            _FIRST_INPUT + number: tensor for number, tensor in enumerate(on_device) if tensor is not None
        }
        device = self._memory.context.device
        for buffer in self._used_on_host.intersection(given):
            device.read(given[buffer], inputs[buffer - _FIRST_INPUT])
        first_fresh = _FIRST_INPUT + len(inputs)
        kept = {}
        for buffer, _, _ in self._placement.copies_after:
            spec = self.plan.fresh[buffer - first_fresh]
            if buffer not in self._used_on_host:
                kept[buffer] = device.empty(spec.shape, spec.dtype)
        with self._memory.lock.held():
            self._twins.outside = given | kept
            try:
                results = self._run_locked(inputs, self._segments)
            finally:
                self._twins.outside = {}
        return results | {name: kept[buffer] for name, buffer in self._computed_results if buffer in kept}

    @cached_property
    def _used_on_host(self) -> set[int]:
        """The buffers that calls on the host touch."""
        locations = [
            location for call in self.calls if _is_on_host(call) for location in call.member.locations
        ]
        return {location.number for location in locations if location and not location.is_constant}

    def _run_segments(self, inputs: Sequence[Array], segments: Sequence[Segment]) -> dict[str, Array]:
        with self._memory.lock.held():
            return self._run_locked(inputs, segments)

    def _run_locked(self, inputs: Sequence[Array], segments: Sequence[Segment]) -> dict[str, Array]:
        try:
            self._twins.allocate()
        except MemoryError as error:
            raise self._out_of_memory(error) from error
        return super()._run_segments(inputs, segments)

    def _make_segments(self) -> list[Segment]:
        segments: list[Segment] = []
        for is_on_host, grouped in groupby(self.calls, _is_on_host):
            neighbours = list(grouped)
            # All the copies for neighbours on one device can come first, since none reads their results.
            copies = [copy for call in neighbours for copy in self._copies_before(call)]
            segments.append(FunctionSegment(partial(self._twins.copy, copies)))
            if is_on_host:
                segments += self._host_segments(neighbours)
                continue
            for backend, own in groupby(neighbours, lambda call: call.entry.backend):
                segments.append(_DeviceSegment(list(own), self._twins, self._sequence_delegate(backend)))
        segments.append(FunctionSegment(partial(self._twins.copy, self._placement.copies_after)))
        return segments

    def _copies_before(self, call: BoundCall) -> Sequence[BufferCopy]:
        return self._placement.copies_before[call.member.position]

    def _sequence_delegate(self, backend: str) -> Delegate | None:
        """Only a backend's own delegate understands its launches."""
        offered = self._registry.backend(backend).offer.delegates
        matching = self._memory.context.delegates.matching("sequence")
        return next((delegate for delegate in matching if delegate in offered), None)

    @cached_property
    def _single_segments(self) -> list[Segment]:
        return [
            host_segments([call], self.context)[0]
            if _is_on_host(call)
            else _DeviceSegment([call], self._twins, delegate=None)
            for call in self.calls
        ]

    @cached_property
    def _stoppable_segments(self) -> list[Segment]:
        return with_stops(self._segments)

    def _watch_all(self, steps: Sequence[PlannedStep], watcher: Watcher, buffers: Buffers) -> None:
        for position, (call, step) in enumerate(zip(self.calls, steps)):
            stop_if_asked()
            self._twins.copy(self._copies_before(call), buffers)
            if _is_on_host(call):
                self._watch_on_host(position, step, watcher, buffers)
            else:
                launch = self._twins.bind(call)
                watcher(step, launch.inputs, partial(_run_alone, call, launch))
        self._twins.copy(self._placement.copies_after, buffers)


class _Twins:
    """The device's side of one plan: where each buffer's twin lies in the arena, and the constants."""

    def __init__(self, memory: DeviceMemory, sizes: Mapping[int, int], calls: Sequence[BoundCall]) -> None:
        self.context = memory.context
        self.arena: Tensor | None = None
        self.outside: Mapping[int, Tensor] = {}
        """For one run, the caller's tensors on the device that take the place of buffers on the host."""
        self._views: dict[tuple[int, int], Tensor] = {}
        """The twins' bytes in the arena, by buffer and size."""
        self._memory = memory
        self._device = memory.context.device
        self._offsets: dict[int, int] = {}
        self._size = 0
        for buffer, size in sizes.items():
            self._offsets[buffer] = self._size
            self._size += round_up(size, _ALIGNMENT)
        self._constants: dict[int, DeviceConstant] = {}
        """By the host array's `id`."""
        with memory.lock.held():
            for call in calls:
                if not _is_on_host(call):
                    self._upload_constants(call)

    def allocate(self) -> None:
        """Another plan of the model may have made the arena grow, and so move."""
        arena = self._memory.arena(self._size)
        if arena is not self.arena:
            self._views = {}
            self.arena = arena

    def copy(self, copies: Sequence[BufferCopy], buffers: Buffers) -> None:
        for buffer, size, transfer in copies:
            twin = self._views.get((buffer, size))
            if twin is None:
                twin = self._device.view(self.arena, self._offsets[buffer], Spec((size,), _BYTE))
                self._views[buffer, size] = twin
            leaves_twin = transfer.device == HOST.name
            if buffer in self.outside:
                outside = self._device.view(self.outside[buffer], 0, Spec((size,), _BYTE))
                if leaves_twin:
                    self._device.copy(twin, outside)
                else:
                    self._device.copy(outside, twin)
                continue
            on_host = buffers[buffer].reshape(-1).view(_BYTE)[:size]
            if leaves_twin:
                self._device.read(twin, on_host)
            else:
                self._device.write(on_host, twin)

    def bind(self, call: BoundCall) -> BoundLaunch:
        """The call's launch with its tensors on the device. They are valid until the arena moves."""
        group = call.group
        tensors: list[Tensor | None] = []
        specs = group.call.inputs + group.call.outputs
        for position, (spec, location, offset) in enumerate(zip(specs, call.member.locations, group.offsets)):
            if spec is None or location is None:
                tensors.append(None)
            elif _is_static(call, position):
                tensors.append(spec.value)
            elif location.is_constant:
                constant = self._constants[id(group.constants[location.number])]
                tensors.append(self._device.view(constant.memory, offset, spec))
            else:
                tensors.append(self._device.view(self.arena, self._offsets[location.number] + offset, spec))
        input_count = len(group.call.inputs)
        return BoundLaunch(group.launch, inputs=tensors[:input_count], outputs=tensors[input_count:])

    def _upload_constants(self, call: BoundCall) -> None:
        for position, location in enumerate(call.member.locations):
            if location is not None and location.is_constant and not _is_static(call, position):
                array = call.group.constants[location.number]
                try:
                    self._constants[id(array)] = self._memory.constant(array)
                except MemoryError as error:
                    raise call.member.origin.blamed(error) from error


class _DeviceSegment:
    """Runs neighbouring calls of one backend on the device: through its delegate, or else one by one."""

    def __init__(self, calls: Sequence[BoundCall], twins: _Twins, delegate: Delegate | None) -> None:
        self.calls = calls
        self._twins = twins
        self._delegate = delegate
        self._arena: Tensor | None = None
        """The one that `_launches` and `_replay` are bound to."""
        self._launches: list[BoundLaunch] = []
        self._replay: Callable[[], tuple[int, Exception] | None] | None = None

    def run(self, buffers: Buffers) -> None:
        if self._arena is not self._twins.arena:
            self._launches = [self._twins.bind(call) for call in self.calls]
            if self._delegate is not None:
                self._replay = self._delegate.factory(self._twins.context, self._launches)
            self._arena = self._twins.arena
        if self._replay is None:
            for call, launch in zip(self.calls, self._launches):
                _run_alone(call, launch)
        elif failure := self._replay():
            index, error = failure
            call = self.calls[index]
            raise call.member.origin.blamed(blame(call.entry, error))


def _is_on_host(call: BoundCall) -> bool:
    return call.entry.place.device == HOST.name


def _is_static(call: BoundCall, position: int) -> bool:
    """Whether the operand is an input that decides shapes, which kernels get as a host array."""
    received = call.group.call
    return position < len(received.inputs) and received.definition.input_at(position).role == "static"


def _run_alone(call: BoundCall, launch: BoundLaunch) -> Sequence[Tensor]:
    assert isinstance(call.work, Executable)
    try:
        call.work.write(launch.inputs, launch.outputs)
    except (KernelbayError, MemoryError) as error:
        raise call.member.origin.blamed(error) from error.__cause__
    return launch.outputs
