"""What a kernel hands to a machine: steps whose arguments stand for the call's tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kernelbay.ops import Shape, Tensor

OUTPUT = -1
"""A pointer's `tensor` counts the call's inputs, the launch's own status if any, and then the outputs."""
STATUS = -2


@dataclass(frozen=True)
class Pointer:
    """Becomes a typed address when the step is bound to tensors."""

    tensor: int
    dtype: str
    offset: int = 0

    def address(self, tensors: Sequence[Tensor]) -> int:
        return int(tensors[self.tensor].address + self.offset * np.dtype(self.dtype).itemsize)


class Axes(NamedTuple):
    """Some axes of a tensor, read as one in row-major order. Strides count elements."""

    sizes: Shape = (1,)
    strides: Shape = (0,)

    @classmethod
    def merged(cls, sizes: Sequence[int], strides: Sequence[int]) -> "Axes":
        """As few axes as will do, since each one past the first costs a division."""
        axes: list[tuple[int, int]] = []
        for size, stride in zip(sizes, strides):
            if axes and axes[-1][1] == size * stride:
                axes[-1] = axes[-1][0] * size, stride
            elif size != 1:
                axes.append((size, stride))
        return cls(*zip(*axes)) if prod(sizes) else cls((0,))


class View(NamedTuple):
    """Any tensor as a batch of matrices. Routines that need only rows or columns ignore the rest."""

    data: Any
    batch: Axes = Axes()
    rows: Axes = Axes()
    columns: Axes = Axes()

    @classmethod
    def of(
        cls,
        data: Pointer,
        shape: Shape,
        strides: Shape,
        batch: Sequence[int] = (),
        rows: Sequence[int] = (),
        columns: Sequence[int] | None = None,
    ) -> "View":
        """Each group is a list of axes. By default, the columns are all the others."""
        if columns is None:
            columns = [axis for axis in range(len(shape)) if axis not in (*batch, *rows)]
        groups = (batch, rows, columns)
        return cls(data, *(Axes.merged([shape[a] for a in g], [strides[a] for a in g]) for g in groups))


class Image(NamedTuple):
    """A tensor [batch, channels, ...] under a sliding window. Tuples have an entry per spatial axis."""

    data: Any
    batch_stride: int
    channel_stride: int
    strides: Shape
    sizes: Shape
    output: Shape
    steps: Shape
    dilations: Shape
    pads_begin: Shape
    pads_end: Shape


class Epilogue(NamedTuple):
    """activation(alpha · product + beta · bias + residual). A term that is absent is never read."""

    alpha: float
    beta: float
    bias: View
    residual: View
    first: float
    second: float
    """The activation's parameters."""


class Step(NamedTuple):
    """One run of a routine on a grid. With no `threads`, it is a library's call, given the stream first."""

    routine: Callable[..., None]
    blocks: int
    threads: int
    arguments: tuple[Any, ...]


class Launch(NamedTuple):
    steps: Sequence[Step]
    error: Callable[[int], Exception] | None = None
    """For steps that check the data. A fault sets the two words at `STATUS` to 1 and this argument."""


def resolved(argument: Any, resolve: Callable[[Pointer], Any]) -> Any:
    """`argument` with each pointer in it replaced."""
    if isinstance(argument, Pointer):
        return resolve(argument)
    if not isinstance(argument, tuple) or isinstance(argument, Axes):
        return argument
    return getattr(type(argument), "_make", tuple)(resolved(item, resolve) for item in argument)
