"""A schedule: kernel calls in order, with a region of memory for every tensor. Its sizes are symbolic."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelbay.kernels.kernel import Kernel
from kernelbay.ops.call import Call
from kernelbay.planning.plan import Origin
from kernelbay.tensors import PLAIN, Array, Spec
from kernelbay.tracing.sizes import Size, Sizes
from kernelbay.tracing.specs import sized_spec


@dataclass(eq=False)
class Storage:
    """A block of memory: a known value, a buffer that the run is given or returns, or a slot."""

    spec: Spec
    """Of the tensor that it was made for. Views may look at it in other ways."""
    key: Hashable = None
    """For a known value: equal for those with the same contents."""
    buffer: int | None = None
    """Its number among the buffers of a run. A known value has none."""
    last_use: int = 0
    """The position of the last call that reads or writes it."""

    @property
    def is_known(self) -> bool:
        return self.key is not None

    def array(self, sizes: Sizes) -> Array:
        """The known value. It may be worked out from the sizes, as a shape is."""
        array = sized_spec(self.spec, sizes).value
        assert array is not None, "only a known value has an array"
        return array


class Region(NamedTuple):
    """A tensor within a storage."""

    storage: Storage
    spec: Spec
    offset: int | Size = 0
    """In bytes."""


class Traits(NamedTuple):
    """All that a schedule assumes of a kernel. Another kernel with the same traits can take its place."""

    layout: str
    laid_out: tuple[int, ...]
    follows_layout: bool
    takes_slices: bool
    contiguous: bool
    contiguous_rows: tuple[int, ...]
    in_place: bool
    appends: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, kernel: Kernel) -> "Traits":
        return cls(
            layout=kernel.layout,
            laid_out=tuple(kernel.laid_out),
            follows_layout=kernel.follows_layout,
            takes_slices=kernel.takes_slices,
            contiguous=kernel.contiguous,
            contiguous_rows=tuple(kernel.contiguous_rows),
            in_place=kernel.in_place,
            appends=tuple(kernel.appends),
        )

    def wanted_layout(self, position: int) -> str | None:
        """The layout that an input must have, or None if any strides will do."""
        if self.layout != PLAIN and position in self.laid_out:
            return self.layout
        return PLAIN if self.contiguous else None


class ScheduledCall(NamedTuple):
    """One call of a kernel."""

    origin: Origin
    operation_key: Hashable
    """Equal for calls with the same operator and attributes."""
    offered: Call
    """As dispatch sees it, before any input is copied into another layout."""
    inputs: tuple[Region | None, ...]
    outputs: tuple[Region, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    traits: Traits
    pin: str | None
    kind: Hashable
    """Calls of one kind get the same choice of kernel."""
    fused_from: tuple[Call, ...]
    """The calls that a rule made this one out of."""
    is_copy: bool
    """Whether the scheduler added it, only to copy a tensor into another layout or into a Concat's result."""

    @property
    def received(self) -> Call:
        """The call as its kernel gets it."""
        return self.offered._replace(
            inputs=tuple([region.spec if region else None for region in self.inputs]),
            outputs=tuple([region.spec for region in self.outputs]),
        )

    def regions(self) -> Iterator[Region]:
        """Those of the inputs that are present, and of the outputs."""
        return filter(None, self.inputs + self.outputs)


class Schedule(NamedTuple):
    calls: list[ScheduledCall]
    fresh: list[Spec]
    """The arrays that each run makes, to hand them over."""
    results: dict[str, Region]
    grown: dict[str, Region]
    """The other results: a stream's caches, each at the beginning of the input that is its buffer."""
    first_slot: int
    """The number of the first buffer after the inputs and the fresh ones."""
