"""A launch: the plain data that a kernel makes of a call, and that a machine carries out.

A launch is a list of steps. A step's arguments hold no addresses. They hold pointers that stand for the
call's tensors, so one launch serves every call with the same shapes and strides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, Tensor

Function: TypeAlias = Callable[..., None]
"""A function that every thread of a grid runs."""

Data: TypeAlias = Any
"""A `Pointer` in a launch. Once the step is bound, it is an address, which a routine indexes as an array."""

# A step is bound to a list of tensors: the launch's own three, the call's inputs, and the call's outputs.
STATUS = 0
"""The slot of the words in which steps report faults in the data."""
SCRATCH = 1
"""The slot of the memory in which one step leaves something for the next."""
TABLE = 2
"""The slot of the launch's table."""
OUTPUT = -1
"""The slot of a call's only output."""

STATUS_WORDS = 2
"""Each check has two words of int64: 1 if it has failed, and the value at fault."""

_INNER_AXES = 3


def input_slot(position: int) -> int:
    return TABLE + 1 + position


def output_slot(position: int, outputs: int) -> int:
    """Return the slot of the output at `position`, in a call that has this many outputs."""
    return position - outputs


@dataclass(frozen=True)
class Pointer:
    """A pointer names a place in one of the call's tensors, and the type in which a routine reads it."""

    slot: int
    dtype: str
    offset: int = 0
    """The distance from the tensor's first element, in elements."""

    @property
    def byte_offset(self) -> int:
        return self.offset * np.dtype(self.dtype).itemsize

    def address(self, tensors: Sequence[Tensor]) -> int:
        return int(tensors[self.slot].address + self.byte_offset)


class Axes(NamedTuple):
    """Some axes of a tensor, which a routine counts through as if they were one, in row-major order.

    The tuples of inner axes are filled up to one length. So a routine's types, and with them its compiled
    code, stay the same when a new shape merges its axes in another way. Strides are in elements.
    """

    outer_size: int
    outer_stride: int
    inner_sizes: Shape
    """The innermost comes first. A size of 0 ends the list."""
    inner_strides: Shape

    @classmethod
    def merged(cls, sizes: Sequence[int], strides: Sequence[int]) -> "Axes":
        """Describe the same elements with as few axes as will do, since each extra one costs a division."""
        kept_sizes: list[int] = []
        kept_strides: list[int] = []
        for size, stride in zip(sizes, strides):
            if kept_sizes and kept_strides[-1] == size * stride:
                kept_sizes[-1] *= size
                kept_strides[-1] = stride
            elif size != 1:
                kept_sizes.append(size)
                kept_strides.append(stride)
        if not kept_sizes or 0 in sizes:
            kept_sizes = [prod(sizes)]
            kept_strides = [0]
        unused = [0] * (_INNER_AXES + 1 - len(kept_sizes))
        return cls(
            outer_size=kept_sizes[0],
            outer_stride=kept_strides[0],
            inner_sizes=(*reversed(kept_sizes[1:]), *unused),
            inner_strides=(*reversed(kept_strides[1:]), *unused),
        )

    @property
    def length(self) -> int:
        return self.outer_size * prod(size for size in self.inner_sizes if size)

    @property
    def is_single(self) -> bool:
        """Whether one axis describes them all."""
        return self.inner_sizes[0] == 0

    @property
    def innermost_stride(self) -> int:
        return self.outer_stride if self.is_single else self.inner_strides[0]


class Flat(NamedTuple):
    """A tensor as one run of elements."""

    data: Data
    axes: Axes

    @classmethod
    def of(cls, data: Pointer, shape: Shape, strides: Shape) -> "Flat":
        return cls(data=data, axes=Axes.merged(shape, strides))


class View(NamedTuple):
    """A view shows any tensor as a batch of matrices. Some routines read only its rows or its columns."""

    data: Data
    batch: Axes
    rows: Axes
    columns: Axes

    @classmethod
    def of(
        cls,
        data: Pointer,
        shape: Shape,
        strides: Shape,
        *,
        batch: Sequence[int] = (),
        rows: Sequence[int] = (),
    ) -> "View":
        """Group a tensor's axes. Those that are not listed in `batch` or `rows` make up the columns."""

        def merged(axes: Sequence[int]) -> Axes:
            return Axes.merged([shape[axis] for axis in axes], [strides[axis] for axis in axes])

        columns = [axis for axis in range(len(shape)) if axis not in batch and axis not in rows]
        return cls(data=data, batch=merged(batch), rows=merged(rows), columns=merged(columns))


class Image(NamedTuple):
    """An image is a tensor [batch, channels, ...] with a window that slides over it.

    Each tuple has an entry for each spatial axis. The tensor's strides are in elements.
    """

    data: Data
    batch_stride: int
    channel_stride: int
    strides: Shape
    sizes: Shape
    output_sizes: Shape
    window_strides: Shape
    """How far the window moves from one output to the next."""
    dilations: Shape
    pads_begin: Shape
    pads_end: Shape


class EpilogueKind(NamedTuple):
    """An epilogue computes activation(alpha · product + beta · bias + residual).

    A routine is compiled for one kind of epilogue, and gets its numbers in `EpilogueArguments`.
    """

    has_bias: bool
    has_residual: bool
    activation: str | None


class EpilogueArguments(NamedTuple):
    """The numbers and tensors of an epilogue. The view of a bias or residual that is absent is never read."""

    alpha: float
    beta: float
    bias: View
    residual: View
    first_parameter: float
    """The activation's parameter: Clip's lower bound, or LeakyRelu's slope."""
    second_parameter: float
    """Clip's upper bound."""


class Instruction(NamedTuple):
    """One operation of an elementwise program. It makes the program's next value."""

    formula: str
    """Its name in `routines.formulas.FORMULAS`."""
    operands: tuple[int, ...]
    """The numbers of the values that it reads. The inputs come first, and then each instruction's result."""
    attributes: tuple[tuple[str, float], ...] = ()


Program: TypeAlias = tuple[Instruction, ...]
"""What an elementwise step computes. The result is its last value, so an empty program copies its input."""

Argument: TypeAlias = int | float | Pointer | tuple[Any, ...]


class Grid(NamedTuple):
    """The threads that run a routine."""

    blocks: int
    threads: int
    """The number of threads in each block."""


class Routine:
    """The name of a factory in `routines`, with the settings for which it is to make a function.

    The name is enough to find compiled code, so making a launch does not load numba.
    """

    def __init__(self, factory: str, /, **settings: object) -> None:
        self.factory = factory
        """The module's name and the factory's, as in "rows.softmax"."""
        self.settings = settings

    def __repr__(self) -> str:
        return f"{self.factory} {self.settings}"


class Step:
    """A step is one run of a routine on a grid. It takes the routine's arguments by name."""

    def __init__(self, routine: Routine, grid: Grid, /, **arguments: Argument) -> None:
        self.routine = routine
        self.grid = grid
        self.arguments = arguments


Queue: TypeAlias = Callable[[Sequence[Tensor]], None]
"""A function that queues a step's work on the machine, given the tensors of all slots."""


class LibraryCall(NamedTuple):
    """A step in which a library queues GPU code of its own."""

    ready: Callable[[int], Queue]
    """Given the stream, it does all that must not happen while a CUDA graph is being captured."""


class Launch(NamedTuple):
    """The steps that compute one call, in order."""

    steps: Sequence[Step | LibraryCall]
    errors: Sequence[Callable[[int], Exception]] = ()
    """For each of its checks on the data, what makes the exception from the value at fault."""
    scratch_bytes: int = 0
    table: Array | None = None
    """Numbers that are too many for a routine's arguments. They are copied to the GPU once."""


def replace_pointers(argument: Argument, replacement: Callable[[Pointer], object]) -> Any:
    """Return a copy of `argument`, in which `replacement(pointer)` stands for each pointer."""
    if isinstance(argument, Pointer):
        return replacement(argument)
    if isinstance(argument, Flat | View | Image | EpilogueArguments):
        fields = {name: replace_pointers(value, replacement) for name, value in argument._asdict().items()}
        return argument._replace(**fields)
    if type(argument) is tuple:
        return tuple(replace_pointers(item, replacement) for item in argument)
    return argument
