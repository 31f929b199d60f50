"""A plan: the kernel calls of one stage of a graph at exact sizes, as plain data.

A plan says what to run, and `execution/` runs it. It refers to no model, runtime or trace. Kernels appear by
their ids, and tensors as numbered buffers and constants, so it holds no tensor's address.

The buffers of a run are numbered in this order:

- 0, the workspace that native steps share;
- the stage's inputs;
- the fresh buffers, which each run allocates because it hands them over as results;
- the slots, which hold all other tensors and are reused from run to run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelbay.errors import KernelbayError, at_node
from kernelbay.kernels.ids import KernelId
from kernelbay.ops.call import Call
from kernelbay.tensors import Array, Spec


class Origin(NamedTuple):
    """Which part of the model a kernel call stands for. Errors are worded from it."""

    op: str
    nodes: tuple[str, ...]

    def blamed(self, error: KernelbayError | MemoryError) -> KernelbayError:
        """The same error, with the names of the nodes."""
        return at_node(error, self.op, " + ".join(self.nodes))


class Location(NamedTuple):
    """The memory that a tensor lies in: one of the run's buffers, or one of its group's constants."""

    is_constant: bool
    number: int


class Member(NamedTuple):
    """What sets one call of a group apart from the others."""

    position: int
    """In the plan's running order."""
    origin: Origin
    locations: tuple[Location | None, ...]
    """Of its inputs and then of its outputs. None stands for an input that is absent."""


@dataclass(frozen=True, eq=False)
class Pack:
    """What a kernel's `prepare` made of a call's constants, and the time that it took."""

    prepared: Any
    seconds: float


@dataclass(frozen=True, eq=False)
class CallGroup:
    """Kernel calls that share one launch, because they differ only in their buffers and their weights.

    Plans for different sizes share a group whose own sizes are the same in both.
    """

    kernel: KernelId
    call: Call
    """The first member's call, as its kernel receives it."""
    launch: Any
    """What the kernel's `reshape` returned for the first member."""
    reshape_seconds: float
    offsets: tuple[int, ...]
    """Where each input and output begins within its location, in bytes."""
    members: tuple[Member, ...]
    constants: tuple[Array, ...]
    packs: tuple[Pack, ...]
    """One for each member."""
    packed_arrays: tuple[tuple[Array, ...], ...] = ()
    """For each array of the first pack that the launch reads: that array, and its like in each other pack."""


class Transfer(NamedTuple):
    """A copy of a tensor to a device."""

    tensor: str
    device: str


class BufferCopy(NamedTuple):
    """The bytes that a transfer moves."""

    buffer: int
    size: int
    transfer: Transfer


class Placement(NamedTuple):
    """What a plan needs to run on two devices. Each buffer has a twin on the one that is not the host."""

    copies_before: tuple[tuple[BufferCopy, ...], ...]
    """For each call."""
    copies_after: tuple[BufferCopy, ...]
    """These bring the results back to the host."""
    twin_sizes: Mapping[int, int]
    """In bytes, by the buffer's number."""


@dataclass(frozen=True, eq=False)
class Plan:
    """It never changes, so threads share it."""

    groups: tuple[CallGroup, ...]
    call_count: int
    fresh: tuple[Spec, ...]
    slot_offsets: tuple[int, ...]
    """Where each slot begins in the memory that holds them all, in bytes."""
    slots_size: int
    computed_results: Mapping[str, int]
    """The number of the fresh buffer that holds each."""
    constant_results: Mapping[str, Array]
    placement: Placement | None
    """None for a model that runs on the host alone."""
