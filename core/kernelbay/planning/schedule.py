"""From a rewritten dataflow to a list of kernel calls, with a place in memory for every tensor.

An operator that only looks at its input in another way becomes a view. A kernel that wants another layout
than its input has is preceded by a copy. All of it holds for a whole bucket of shapes.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelbay.errors import KernelbayError, at_node
from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.call import Call
from kernelbay.ops.views import VIEW_OPERATORS, views_of
from kernelbay.planning.arena import Slot, Slots
from kernelbay.planning.judge import Judge
from kernelbay.planning.planner import VIEWS, Planner
from kernelbay.plugins.backend import REFERENCE
from kernelbay.tensors import CHANNELS_LAST, PLAIN, Spec
from kernelbay.tracing.dataflow import Apply, Dataflow, Value
from kernelbay.tracing.sizes import HINTS
from kernelbay.tracing.specs import call_key, sized_call


@dataclass(eq=False)
class Storage:
    """A block of memory: a known value, a buffer that the run is given or returns, or a slot of the arena."""

    spec: Spec
    known: Value | None = None
    buffer: int | None = None
    """Its number among the buffers of a replay."""
    last_use: int = 0


class Place(NamedTuple):
    storage: Storage
    spec: Spec
    offset: Any = 0
    """In bytes."""


class Traits(NamedTuple):
    """All that a schedule assumes of a kernel. Another kernel with the same traits can take its place."""

    layout: str
    laid_out: tuple[int, ...]
    follows_layout: bool
    contiguous: bool
    in_place: bool

    @classmethod
    def of(cls, kernel: Kernel) -> "Traits":
        return cls(
            kernel.layout, tuple(kernel.laid_out), kernel.follows_layout, kernel.contiguous, kernel.in_place
        )

    def wanted_layout(self, position: int) -> str | None:
        if self.layout != PLAIN and position in self.laid_out:
            return self.layout
        return PLAIN if self.contiguous else None


class Site(NamedTuple):
    """One call of a kernel."""

    apply: Apply
    offered: Call
    """As dispatch sees it, before any copies."""
    inputs: list[Place | None]
    outputs: list[Place]
    traits: Traits
    pin: str | None
    kind: Hashable
    """Sites of one kind get the same choice."""

    @property
    def received(self) -> Call:
        inputs = tuple([place and place.spec for place in self.inputs])
        return self.offered._replace(inputs=inputs, outputs=tuple([place.spec for place in self.outputs]))

    def blamed(self, error: KernelbayError) -> KernelbayError:
        return at_node(error, self.offered.name, " + ".join(self.apply.nodes))


class Schedule:
    """Buffer 0 is the arena's start. The inputs follow, then `fresh`, and then the slots."""

    def __init__(self, planner: Planner, judge: Judge, flow: Dataflow) -> None:
        self.sites: list[Site] = []
        self.slots = Slots()
        self.fresh: list[Spec] = []
        """The arrays that each run makes, to hand them over."""
        self.results: dict[str, Place] = {}
        self._planner, self._judge = planner, judge
        self._traits: dict[Hashable, Traits] = {}
        self._copies: dict[tuple[Value, str], Place] = {}
        self._places = {
            value: Place(Storage(value.spec, buffer=number), value.spec._replace(value=None))
            for number, value in enumerate(flow.inputs.values(), 1)
            if value.key is None
        }
        self._first_fresh = 1 + len(flow.inputs)
        for apply in flow.in_order():
            if not self._add_views(apply):
                self._places.update(zip(apply.outputs, self._add_site(apply, self._inputs(apply))))
        for name, value in flow.outputs.items():
            self.results[name] = self._result(value)
        self._assign_slots()

    def _place(self, value: Value) -> Place:
        if value not in self._places:
            self._places[value] = Place(Storage(value.spec, known=value), value.spec)
        return self._places[value]

    def _inputs(self, apply: Apply) -> list[Place | None]:
        return [self._place(value) if value else None for value in apply.inputs]

    def _add_views(self, apply: Apply) -> bool:
        if apply.op not in VIEW_OPERATORS or VIEWS in self._planner.disabled or self._judge.is_claimed(apply):
            return False
        inputs = self._inputs(apply)
        source = inputs[0]
        assert source
        if source.storage.known and source.storage.spec.strided:
            return False
        windows = views_of(apply.bound._replace(inputs=tuple(place and place.spec for place in inputs)))
        for value, (offset, spec) in zip(apply.outputs, windows or ()):
            self._places[value] = Place(source.storage, spec, source.offset + offset * spec.dtype.itemsize)
        return windows is not None

    def _add_site(self, apply: Apply, inputs: list[Place | None], layout: str | None = None) -> list[Place]:
        offered = apply.bound._replace(inputs=tuple([place and place.spec for place in inputs]))
        pin = self._planner.pin(apply.outputs[0].name, offered)
        kind = (apply.operation.key, call_key(offered), pin, self._weights_that_matter(apply))
        if kind not in self._traits:
            try:
                chosen = self._planner.choose(sized_call(offered, HINTS), pin).chosen
            except KernelbayError as error:
                raise at_node(error, offered.name, " + ".join(apply.nodes)) from None
            self._traits[kind] = Traits.of(chosen.entry.kernel)
        traits = self._traits[kind]
        for position, value in enumerate(apply.inputs if layout is None else ()):
            if value and (wanted := traits.wanted_layout(position)):
                inputs[position] = self._in_layout(value, wanted, apply)
        layout = layout or (_followed_layout(inputs, offered) if traits.follows_layout else traits.layout)
        specs = [spec.in_layout(layout) for spec in offered.outputs]
        outputs = [Place(Storage(spec), spec) for spec in specs]
        for place in filter(None, [*inputs, *outputs]):
            place.storage.last_use = len(self.sites)
        self.sites.append(Site(apply, offered, inputs, outputs, traits, pin, kind))
        return outputs

    def _weights_that_matter(self, apply: Apply) -> Hashable:
        """Nodes that differ only in their weights are of one kind, unless a kernel may look at those."""
        entries = self._planner.dispatcher.registry.entries(apply.bound.definition, apply.bound.dtype)
        if all(
            entry.kernel.shares_launches
            or entry.backend == REFERENCE
            or entry.place.device not in self._planner.devices
            for entry in entries
        ):
            return None
        return tuple(value and value.key for value in apply.inputs)

    def _in_layout(self, value: Value, layout: str, user: Apply) -> Place:
        place = self._place(value)
        if place.spec.is_channels_last if layout == CHANNELS_LAST else not place.spec.strided:
            return place
        if value.constant is not None:
            return self._place(self._planner.constants.in_layout(value, layout))
        if (value, layout) not in self._copies:
            self._copies[value, layout] = self._copy(value, layout, user.nodes)
        return self._copies[value, layout]

    def _copy(self, value: Value, layout: str, nodes: tuple[str, ...]) -> Place:
        operation = self._planner.dispatcher.registry.catalog.resolve("Identity")
        copy = Value(Spec(value.shape, value.dtype), f"{value.name}#{layout}")
        apply = Apply(operation, operation.bind([copy.spec]), [value], [copy], (), nodes)
        return self._add_site(apply, self._inputs(apply), layout)[0]

    def _result(self, value: Value) -> Place:
        """Memory that is the whole of the value: the arena's would not outlive the run."""
        place = self._place(value)
        storage = place.storage
        if place.spec is storage.spec and storage.known:
            return place
        taken = storage.known or storage.buffer is not None
        if taken or place.spec.strided or place.offset != 0 or place.spec.nbytes != storage.spec.nbytes:
            view = value.producer
            if view and view.op in VIEW_OPERATORS and len(view.outputs) == 1:  # so that errors name it
                (place,) = self._add_site(view, self._inputs(view), PLAIN)
            else:
                place = self._copy(value, PLAIN, view.nodes if view else (value.name,))
        place.storage.buffer = self._first_fresh + len(self.fresh)
        self.fresh.append(place.spec)
        return place

    def _assign_slots(self) -> None:
        first_slot = self._first_fresh + len(self.fresh)
        held: dict[Storage, Slot] = {}
        for number, site in enumerate(self.sites):
            for place in site.outputs:
                if place.storage.buffer is None:
                    spent = _overwritable(site, number, held) if place is site.outputs[0] else None
                    held[place.storage] = held.pop(spent) if spent else self.slots.take(place.spec.nbytes)
                    place.storage.buffer = first_slot + held[place.storage].number
            touched = dict.fromkeys(place.storage for place in filter(None, [*site.inputs, *site.outputs]))
            self.slots.give_back(held.pop(s) for s in touched if s in held and s.last_use == number)


def _followed_layout(inputs: list[Place | None], call: Call) -> str:
    """Channels last stays so, which keeps the operators between two convolutions free of copies."""
    rank = call.outputs[0].ndim
    # A view with other axes, as in a shuffle of channels, is judged by the tensor that it looks at.
    seen = (place.spec if place.spec.ndim == rank else place.storage.spec for place in inputs if place)
    specs = [spec for spec in seen if spec.ndim == rank and spec.strided]
    return CHANNELS_LAST if any(spec.strides[1:2] == (1,) and _descends(spec) for spec in specs) else PLAIN


def _descends(spec: Spec) -> bool:
    """Whether the channels are innermost and the other axes are in order, as in a slice of the channels."""
    steps = [step for axis, step in enumerate(spec.strides) if axis != 1 and spec.shape[axis] != 1]
    return spec.ndim > 2 and all(outer > inner for outer, inner in zip(steps, [*steps[1:], 1]))


def _overwritable(site: Site, number: int, held: dict[Storage, Slot]) -> Storage | None:
    """An input that ends here, and that the kernel reads element by element as it writes the output."""
    output = site.outputs[0].spec
    inputs = list(filter(None, site.inputs)) if site.traits.in_place else []
    for storage in (place.storage for place in inputs):
        if storage in held and storage.last_use == number:
            views = [place for place in inputs if place.storage is storage]
            if all(view.offset == 0 and view.spec[:3] == output[:3] for view in views):
                return storage
    return None
