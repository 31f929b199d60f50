"""From a rewritten dataflow to a schedule.

An operator that only looks at its input in another way becomes a view. A kernel that wants another layout
than its input has is preceded by a copy.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelbay.errors import KernelbayError
from kernelbay.ops.views import VIEW_OPERATORS, views_of
from kernelbay.planning.caches import CacheBuffer, extension
from kernelbay.planning.concats import (
    NO_CONCATS,
    InPlaceConcats,
    Part,
    can_write,
    find_in_place_concats,
    slice_of,
)
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.fusion_policy import FusionPolicy
from kernelbay.planning.plan import Origin
from kernelbay.planning.rule_set import CONCAT_IN_PLACE, VIEWS
from kernelbay.planning.schedule import Region, Schedule, ScheduledCall, Storage, Traits
from kernelbay.tensors import CHANNELS_LAST, PLAIN, Spec
from kernelbay.tracing.dataflow import Apply, Dataflow, Value
from kernelbay.tracing.sizes import HINTS
from kernelbay.tracing.specs import call_key, sized_call


def make_schedule(
    context: PlanningContext, policy: FusionPolicy, flow: Dataflow, caches: Mapping[str, CacheBuffer]
) -> Schedule:
    """The storages of intermediate tensors have no buffer yet; `assign_slots` gives them one."""
    if context.chooser.accelerator is not None:  # Its caches would have to stay on the device.
        caches = {}
    scheduler = _Scheduler(context, policy, flow, NO_CONCATS, caches)
    # A buffer is copied between devices whole, so calls on two of them could not fill one together.
    if context.rules.is_on(CONCAT_IN_PLACE) and context.chooser.accelerator is None:
        # A Concat's layout follows from its inputs', so it is known only after a first pass.
        concats = find_in_place_concats(scheduler.concats, scheduler.regions, scheduler.writers)
        if concats.layouts:
            with suppress(_CannotWriteSlice):
                scheduler = _Scheduler(context, policy, flow, concats, caches)
    results = {
        name: scheduler.result(value) for name, value in flow.outputs.items() if name not in scheduler.grown
    }
    return Schedule(
        scheduler.calls, scheduler.fresh, results, scheduler.grown, first_slot=scheduler.next_buffer
    )


class _Cache(NamedTuple):
    result_name: str
    buffer: Value
    axis: int


class _CannotWriteSlice(Exception):
    """The kernel that would copy an input into a Concat's result can write only whole tensors."""


class _Scheduler:
    """Schedules all of a dataflow's calls as it is made."""

    def __init__(
        self,
        context: PlanningContext,
        policy: FusionPolicy,
        flow: Dataflow,
        in_place: InPlaceConcats,
        caches: Mapping[str, CacheBuffer],
    ) -> None:
        self.calls: list[ScheduledCall] = []
        self.fresh: list[Spec] = []
        self.next_buffer = 1 + len(flow.inputs)
        self.regions: dict[Value, Region] = {}
        self.writers: dict[Value, Traits] = {}
        """The traits of the kernel that writes each value as its first output."""
        self.concats: dict[Apply, str] = {}
        """The Concats that could be done without, and the layout of each one's result."""
        self.grown: dict[str, Region] = {}
        """The results that extend a cache in its own buffer."""
        self._caches = {
            flow.outputs[name]: _Cache(name, flow.inputs[buffer.name], buffer.axis)
            for name, buffer in caches.items()
            if name in flow.outputs and buffer.name in flow.inputs
        }
        self._context = context
        self._policy = policy
        self._in_place = in_place
        self._traits: dict[Hashable, Traits] = {}
        self._copies: dict[tuple[Value, str], Region] = {}
        self._concat_results: dict[Apply, Region] = {}
        self._written_in_place: set[Value] = set()
        for buffer, value in enumerate(flow.inputs.values(), start=1):
            if value.key is None:  # An input that is a shape was traced as a known value.
                self.regions[value] = Region(Storage(value.spec, buffer=buffer), value.spec)
        for apply in flow.in_order():
            self.regions.update(zip(apply.outputs, self._add(apply)))

    def _add(self, apply: Apply) -> list[Region]:
        if apply in self._in_place.layouts:
            return [self._complete_concat(apply)]
        if views := self._views(apply):
            return views
        if apply.op == "Concat" and (grown := self._append_to_cache(apply)):
            return [grown]
        outputs = self._add_call(apply)
        self.writers[apply.outputs[0]] = self.calls[-1].traits
        if (
            apply.op == "Concat"
            and self._policy.has_fast_kernel(apply)
            and not self._policy.is_claimed(apply)
        ):
            self.concats[apply] = CHANNELS_LAST if outputs[0].spec.strided else PLAIN
        return outputs

    def _extended_cache(self, past: Region | None, present: Value) -> Region | None:
        """The region for a result in its cache's buffer, if `past` is that cache and there is room."""
        cache = self._caches.get(present)
        if cache is None or past is None or past.storage is not self.regions[cache.buffer].storage:
            return None
        return extension(past, present.spec, cache.axis)

    def _append_to_cache(self, concat: Apply) -> Region | None:
        """Do a Concat that begins with a cache by copying its other inputs there, if that is possible."""
        (present,) = concat.outputs
        whole = self._extended_cache(self._input_regions(concat)[0], present)
        if whole is None or self._policy.is_claimed(concat):
            return None
        calls_before = len(self.calls)
        try:
            for position, value in enumerate(concat.inputs[1:], start=1):
                assert value is not None
                copy = self._copy_of(value, f"{present.name}#part{position}", concat.nodes)
                self._add_call(copy, target=slice_of(whole, Part(concat, position)))
        except _CannotWriteSlice:
            del self.calls[calls_before:]
            return None
        self.grown[self._caches[present].result_name] = whole
        return whole

    def _concat_result(self, concat: Apply) -> Region:
        """The region of a Concat that is done without. It may itself be a slice of a later one's."""
        # A loop and not a recursion, since a densely connected network nests dozens.
        nested = [concat]
        while nested[-1] not in self._concat_results:
            outer = self._in_place.parts.get(nested[-1].outputs[0])
            if outer is None:
                spec = nested[-1].outputs[0].spec.in_layout(self._in_place.layouts[nested[-1]])
                self._concat_results[nested[-1]] = Region(Storage(spec), spec)
            else:
                nested.append(outer.concat)
        for inner in reversed(nested[:-1]):
            part = self._in_place.parts[inner.outputs[0]]
            self._concat_results[inner] = slice_of(self._concat_results[part.concat], part)
            self._written_in_place.add(inner.outputs[0])
        return self._concat_results[concat]

    def _complete_concat(self, concat: Apply) -> Region:
        """Copy in the inputs that were not written in place."""
        whole = self._concat_result(concat)
        for position, value in enumerate(concat.inputs):
            assert value is not None
            part = Part(concat, position)
            if value not in self._written_in_place or self._in_place.parts[value] != part:
                copy = self._copy_of(value, f"{concat.outputs[0].name}#part{position}", concat.nodes)
                self._add_call(copy, target=slice_of(whole, part))
        return whole

    def _place_in_concat(self, value: Value, traits: Traits) -> Region | None:
        """The slice that a call's first output is to be written into, if there is one that it can write."""
        part = self._in_place.parts.get(value)
        if part is None:
            return None
        region = slice_of(self._concat_result(part.concat), part)
        if not can_write(traits, region.spec):
            return None
        self._written_in_place.add(value)
        return region

    def result(self, value: Value) -> Region:
        """A region that outlives the run and is the whole of its storage, so that it can be handed over."""
        region = self._region(value)
        storage = region.storage
        if storage.is_known and region.spec is storage.spec:
            return region
        is_taken = storage.is_known or storage.buffer is not None
        if is_taken or region.spec.strided or region.offset != 0 or region.spec.nbytes != storage.spec.nbytes:
            producer = value.producer
            if producer is None:
                region = self._copy(value, PLAIN, (value.name,))
            elif producer.op in VIEW_OPERATORS and len(producer.outputs) == 1:
                # The view's own kernel makes the copy, so that errors and profiles name its operator.
                (region,) = self._add_call(producer, layout=PLAIN)
            else:
                region = self._copy(value, PLAIN, producer.nodes)
        region.storage.buffer = self.next_buffer
        self.next_buffer += 1
        self.fresh.append(region.spec)
        return region

    def _region(self, value: Value) -> Region:
        """A value that no call has produced is a known one."""
        if value not in self.regions:
            self.regions[value] = Region(Storage(value.spec, key=value.key), value.spec)
        return self.regions[value]

    def _input_regions(self, apply: Apply) -> list[Region | None]:
        return [self._region(value) if value else None for value in apply.inputs]

    def _views(self, apply: Apply) -> list[Region] | None:
        """The outputs as regions of the input's storage, or None if a kernel has to run."""
        if apply.op not in VIEW_OPERATORS or not self._context.rules.is_on(VIEWS):
            return None
        if self._policy.is_claimed(apply):
            return None
        inputs = self._input_regions(apply)
        source = inputs[0]
        assert source is not None
        if source.storage.is_known and source.storage.spec.strided:
            return None
        views = views_of(apply.bound._replace(inputs=_specs(inputs)))
        if views is None:
            return None
        return [
            Region(source.storage, spec, source.offset + offset * spec.dtype.itemsize)
            for offset, spec in views
        ]

    def _add_call(
        self, apply: Apply, layout: str | None = None, target: Region | None = None
    ) -> list[Region]:
        """Schedule a kernel call, and give its outputs.

        With `layout` or `target`, the call is a copy into that layout or region, and reads its inputs as they
        are.
        """
        chooser = self._context.chooser
        origin = Origin(apply.bound.name, apply.nodes)
        inputs = self._input_regions(apply)
        offered = apply.bound._replace(inputs=_specs(inputs))
        pin = chooser.pins.for_apply(apply)
        kind = (apply.operation.key, call_key(offered), pin, self._weights_that_matter(apply))
        if kind not in self._traits:
            try:
                winner = chooser.required_winner(sized_call(offered, HINTS), pin)
            except KernelbayError as error:
                raise origin.blamed(error) from None
            self._traits[kind] = Traits.of(winner.entry.kernel)
        traits = self._traits[kind]

        if layout is None and target is None:
            for position, value in enumerate(apply.inputs):
                wanted = traits.wanted_layout(position)
                if position in traits.contiguous_rows and _has_gaps_in_rows(inputs[position]):
                    wanted = PLAIN
                if value is not None and wanted is not None:
                    inputs[position] = self._in_layout(value, wanted, traits, apply)
            if traits.follows_layout:
                layout = _followed_layout(inputs, rank=offered.outputs[0].ndim)
            target = self._place_in_concat(apply.outputs[0], traits)
        output_specs = [spec.in_layout(layout or traits.layout) for spec in offered.outputs]
        outputs = [Region(Storage(spec), spec) for spec in output_specs]
        if target is not None:
            if not can_write(traits, target.spec):
                raise _CannotWriteSlice
            outputs[0] = target
        for past_position, position in traits.appends:
            if position < len(outputs) and target is None:
                past, present = apply.inputs[past_position], apply.outputs[position]
                # Such a kernel may write over the padding in its past, which another reader would see.
                is_only_reader = past is not None and len(past.users) == 1 and not past.exported
                if is_only_reader and (grown := self._extended_cache(inputs[past_position], present)):
                    outputs[position] = self.grown[self._caches[present].result_name] = grown

        call = ScheduledCall(
            origin=origin,
            operation_key=apply.operation.key,
            offered=offered,
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            input_names=tuple([value.name if value else "" for value in apply.inputs]),
            output_names=tuple([value.name for value in apply.outputs]),
            traits=traits,
            pin=pin,
            kind=kind,
            fused_from=tuple([member.call for member in apply.replaced]),
            is_copy=not apply.position,
        )
        for region in call.regions():
            region.storage.last_use = len(self.calls)
        self.calls.append(call)
        return outputs

    def _weights_that_matter(self, apply: Apply) -> Hashable:
        """Calls that differ only in their weights are of one kind, unless a kernel may look at those."""
        entries = self._context.chooser.entries(apply.bound)
        if all(entry.kernel.shares_launches or entry.is_reference for entry in entries):
            return None
        return tuple(value.key if value else None for value in apply.inputs)

    def _in_layout(self, value: Value, layout: str, traits: Traits, reader: Apply) -> Region:
        """The value as the reader's kernel can take it, copied if need be."""
        region = self._region(value)
        if layout == PLAIN:
            is_suitable = not region.spec.strided
        elif traits.takes_slices and value.constant is None:
            is_suitable = region.spec.is_slice_of_channels
        else:
            is_suitable = region.spec.is_channels_last
        if is_suitable:
            return region
        if value.constant is not None:
            return self._region(self._context.constants.in_layout(value, layout))
        if (value, layout) not in self._copies:
            self._copies[value, layout] = self._copy(value, layout, reader.nodes)
        return self._copies[value, layout]

    def _copy(self, value: Value, layout: str, nodes: tuple[str, ...]) -> Region:
        (region,) = self._add_call(self._copy_of(value, f"{value.name}#{layout}", nodes), layout)
        return region

    def _copy_of(self, value: Value, name: str, nodes: tuple[str, ...]) -> Apply:
        """An Identity that is in no dataflow."""
        operation = self._context.catalog.resolve("Identity")
        copy = Value(Spec(value.shape, value.dtype), name=name)
        bound = operation.bind([copy.spec])
        return Apply(operation, bound, inputs=[value], outputs=[copy], position=(), nodes=nodes)


def _specs(regions: Sequence[Region | None]) -> tuple[Spec | None, ...]:
    return tuple([region.spec if region else None for region in regions])


def _has_gaps_in_rows(region: Region | None) -> bool:
    if region is None or not region.spec.strided:
        return False
    return region.spec.shape[-1] != 1 and region.spec.strides[-1] != 1


def _followed_layout(inputs: Sequence[Region | None], rank: int) -> str:
    """Channels last stays so, which keeps the operators between two convolutions free of copies."""
    for region in filter(None, inputs):
        # A view with other axes, as in a shuffle of channels, is judged by the tensor that it looks at.
        spec = region.spec if region.spec.ndim == rank else region.storage.spec
        if spec.ndim == rank and spec.strided and _has_channels_innermost(spec):
            return CHANNELS_LAST
    return PLAIN


def _has_channels_innermost(spec: Spec) -> bool:
    """Whether the channels are innermost and the other axes in order. A slice of the channels counts."""
    if spec.ndim < 2 or spec.strides[1] != 1:
        return False
    strides = [stride for axis, stride in enumerate(spec.strides) if axis != 1 and spec.shape[axis] != 1]
    return spec.ndim > 2 and all(outer > inner for outer, inner in zip(strides, [*strides[1:], 1]))
