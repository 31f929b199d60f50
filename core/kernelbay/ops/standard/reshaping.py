"""Operators that keep the elements in their order and change, or tell, the shape."""

from collections.abc import Iterator
from math import prod

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, flag, operator, static
from kernelbay.ops.shapes import integers, normal_axes
from kernelbay.tensors import EVERY, Spec

_DATA = Input("data", EVERY)
_INT64 = np.dtype(np.int64)


def _any_shape() -> Iterator[Case]:
    return (Case(shape) for shape in [(), (0, 3), (1,), (2, 3, 11)])


@operator("Identity", [Input("input", EVERY)], cases=_any_shape)
def identity(x: Spec) -> Spec:
    """The input, unchanged."""
    return x


def _reshape_cases() -> Iterator[Case]:
    yield from (Case((2, 3, 4), shape) for shape in ([24], [4, 6], [0, -1], [-1, 0, 2, 2], [1, 2, 12, 1]))
    yield Case((1, 1), [])
    yield Case((), [1, -1])
    yield Case((0, 3), [-1, 6])
    yield Case((0, 3), [3, 0], allowzero=1)


@operator("Reshape", [_DATA, static("shape")], attributes={"allowzero": flag(0)}, cases=_reshape_cases)
def reshape(data: Spec, shape: Spec, *, allowzero: int) -> Spec:
    """The same elements in another shape. A size of -1 is worked out, and 0 keeps the input's size."""
    result = list(integers(shape, "shape"))
    unknown = None
    # The axis of the -1, `unknown`, counts as 1 until the product of the others is known.
    for axis, size in enumerate(result):
        if size > 0 or (allowzero and size == 0):
            continue
        if size == 0:
            if axis >= data.ndim:
                raise ShapeError(f"the 0 at position {axis} has no size to keep")
            result[axis] = data.shape[axis]
        elif size == -1 and unknown is None:
            result[axis], unknown = 1, axis
        else:
            raise ShapeError("shape may have one -1, and no other negative size")
    have = data.size
    known = prod(result)
    if unknown is None:
        if known != have:
            raise ShapeError(f"{have} elements do not fill a shape of {known}")
    elif known == 0:
        raise ShapeError("-1 cannot be worked out beside a size of 0")
    elif have % known != 0:
        raise ShapeError(f"{have} elements are not a multiple of {known}")
    else:
        result[unknown] = have // known
    return Spec(tuple(result), data.dtype)


@operator(
    "Flatten",
    [Input("input", EVERY)],
    attributes={"axis": Attribute("int", 1)},
    cases=lambda: [*(Case((2, 3, 4), axis=axis) for axis in (0, 1, 3, -1)), Case((0, 3)), Case((), axis=0)],
)
def flatten(x: Spec, *, axis: int) -> Spec:
    """A matrix whose rows are the axes before `axis`, and whose columns are the others."""
    if not -x.ndim <= axis <= x.ndim:
        raise ShapeError(f"axis {axis} is outside [{-x.ndim}, {x.ndim}]")
    return Spec((prod(x.shape[:axis]), prod(x.shape[axis:])), x.dtype)


@operator(
    "Squeeze",
    [_DATA, static("axes", optional=True)],
    cases=lambda: [
        *(Case((1, 3, 1, 2), axes) for axes in (None, [0], [-2, 0])),
        Case((1,)),
        Case((0, 1), [1]),
    ],
)
def squeeze(data: Spec, axes: Spec | None) -> Spec:
    """Without the given axes of size 1; by default without all of them."""
    if axes is None:
        return Spec(tuple(size for size in data.shape if size != 1), data.dtype)
    dropped = normal_axes(integers(axes, "axes"), data.ndim)
    for axis in dropped:
        if data.shape[axis] != 1:
            raise ShapeError(f"axis {axis} has size {data.shape[axis]}, not 1")
    return Spec(tuple(size for axis, size in enumerate(data.shape) if axis not in dropped), data.dtype)


@operator(
    "Unsqueeze",
    [_DATA, static("axes")],
    cases=lambda: [*(Case((3, 2), axes) for axes in ([0], [-1], [3, 1])), Case((), [0]), Case((0,), [1])],
)
def unsqueeze(data: Spec, axes: Spec) -> Spec:
    """With axes of size 1 added at the given positions of the result."""
    added = integers(axes, "axes")
    shape = list(data.shape)
    for axis in sorted(normal_axes(added, data.ndim + len(added))):
        shape.insert(axis, 1)
    return Spec(tuple(shape), data.dtype)


def _shape_cases() -> Iterator[Case]:
    yield from _any_shape()
    yield from (Case((2, 3, 4), start=start, end=end) for start, end in [(1, None), (-9, -1), (2, 1), (0, 9)])


@operator(
    "Shape",
    [_DATA],
    attributes={"start": Attribute("int", 0), "end": Attribute("int", None)},
    cases=_shape_cases,
)
def shape_of(data: Spec, *, start: int, end: int | None) -> Spec:
    """The sizes of the axes from `start` up to `end`."""
    return Spec((len(data.shape[start:end]),), _INT64)


@operator("Size", [_DATA], cases=_any_shape)
def size_of(data: Spec) -> Spec:
    """The number of elements."""
    return Spec((), _INT64)
