"""A launch: the plain data that a kernel makes of a call, and that a machine carries out.

A launch is a list of steps. A step's arguments hold no addresses. They hold pointers that stand for the
call's tensors, so one launch serves every call with the same shapes and strides.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelbay.ops import Shape, Tensor

Routine: TypeAlias = Callable[..., None]
"""A function that every thread of a grid runs."""

Data: TypeAlias = Any
"""A `Pointer` in a launch. Once the step is bound, it is an address, which a routine indexes as an array."""

# A step is bound to a list of tensors: the call's inputs, the launch's status, and the call's outputs.
# An input's slot in that list is its position. The other slots are counted from the end.
OUTPUT = -1
"""The slot of a call's only output."""
STATUS = -2
"""The slot of the status, in a call with one output."""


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

    def address(self, tensors: Sequence[Tensor]) -> int:
        return int(tensors[self.slot].address + self.offset * np.dtype(self.dtype).itemsize)


class Axes(NamedTuple):
    """Some axes of a tensor, which a routine counts through as if they were one, in row-major order."""

    sizes: Shape = (1,)
    strides: Shape = (0,)
    """The strides, in elements."""

    @classmethod
    def merged(cls, sizes: Sequence[int], strides: Sequence[int]) -> "Axes":
        """Describe the same elements with as few axes as will do, since each extra one costs a division."""
        if 0 in sizes:
            return cls(sizes=(0,))
        kept_sizes: list[int] = []
        kept_strides: list[int] = []
        for size, stride in zip(sizes, strides):
            if kept_sizes and kept_strides[-1] == size * stride:
                kept_sizes[-1] *= size
                kept_strides[-1] = stride
            elif size != 1:
                kept_sizes.append(size)
                kept_strides.append(stride)
        if not kept_sizes:
            return cls()
        return cls(sizes=tuple(kept_sizes), strides=tuple(kept_strides))

    @property
    def length(self) -> int:
        return prod(self.sizes)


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


class Step:
    """A step is one run of a routine on a grid.

    It takes the routine's arguments by name, and keeps them in the order of the routine's parameters.
    """

    def __init__(self, routine: Routine, grid: Grid, /, **arguments: Argument) -> None:
        self.routine = routine
        self.grid = grid
        self.arguments: tuple[Argument, ...] = inspect.signature(routine).bind(**arguments).args


class LibraryCall(NamedTuple):
    """A step that the host runs to queue a library's own GPU code: `function(stream, **arguments)`."""

    function: Callable[..., None]
    arguments: dict[str, Argument]

    def bind(self, stream: int, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """Return a function that makes the call with the addresses of these tensors."""
        arguments = {name: with_addresses(value, tensors) for name, value in self.arguments.items()}
        return lambda: self.function(stream, **arguments)


class Launch(NamedTuple):
    """The steps that compute one call, in order."""

    steps: Sequence[Step | LibraryCall]
    error: Callable[[int], Exception] | None = None
    """Makes the exception for a fault in the data, such as an index out of range. A step reports one by
    setting the two words at `STATUS` to 1 and to the value at fault, which this function is given."""


def replace_pointers(argument: Argument, replacement: Callable[[Pointer], object]) -> Any:
    """Return a copy of `argument`, in which `replacement(pointer)` stands for each pointer."""
    if isinstance(argument, Pointer):
        return replacement(argument)
    if isinstance(argument, View | Image | EpilogueArguments):
        fields = {name: replace_pointers(value, replacement) for name, value in argument._asdict().items()}
        return argument._replace(**fields)
    if type(argument) is tuple:
        return tuple(replace_pointers(item, replacement) for item in argument)
    return argument


def with_addresses(argument: Argument, tensors: Sequence[Tensor]) -> Any:
    """Return a copy of `argument`, in which each pointer has become its address in `tensors`."""
    return replace_pointers(argument, lambda pointer: pointer.address(tensors))
