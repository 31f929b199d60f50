"""Operators that copy elements to places that the shapes and attributes decide."""

from collections.abc import Iterator

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, operator, static
from kernelbay.ops.shapes import broadcast, integers, normal_axis, sizes, slice_ranges, split_sizes, with_size
from kernelbay.tensors import EVERY, Shape, Spec

_DATA = Input("data", EVERY)
_INPUT = Input("input", EVERY)


def _transpose_cases() -> Iterator[Case]:
    yield from (Case(shape) for shape in [(), (5,), (0, 3), (8, 8), (19, 37), (1, 9), (2, 3, 4)])
    orders = [(0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (2, 0, 3, 1)]
    yield from (Case((2, 9, 3, 17), perm=perm) for perm in orders)
    yield Case((2, 1, 3, 2, 1, 3), perm=(5, 1, 0, 3, 4, 2))


@operator("Transpose", [_DATA], attributes={"perm": Attribute("ints", None)}, cases=_transpose_cases)
def transpose(data: Spec, *, perm: Shape | None) -> Spec:
    """The axes in the order `perm`; by default reversed."""
    if perm is None:
        return Spec(data.shape[::-1], data.dtype)
    if sorted(perm) != list(range(data.ndim)):
        raise ShapeError(f"perm {list(perm)} must name each of {list(range(data.ndim))} once")
    return Spec(tuple(data.shape[axis] for axis in perm), data.dtype)


def _concat_cases() -> Iterator[Case]:
    yield from (Case((3,), axis=0), Case((3,), (0,), (18,), axis=-1), Case((0, 2), (0, 3), axis=1))
    yield from (Case((2, 3, 4), (1, 3, 4), axis=0), Case((2, 3, 4), (2, 1, 4), (2, 5, 4), axis=1))
    yield Case((2, 3, 1), (2, 3, 17), axis=-1)


@operator(
    "Concat",
    [Input("inputs", EVERY, variadic=True)],
    attributes={"axis": Attribute("int")},
    cases=_concat_cases,
)
def concat(first: Spec, *others: Spec, axis: int) -> Spec:
    """The inputs joined along an axis."""
    axis = normal_axis(axis, first.ndim)
    size = first.shape[axis]
    for other in others:
        if other.ndim != first.ndim or with_size(other.shape, axis, 0) != with_size(first.shape, axis, 0):
            raise ShapeError(f"shapes may differ only along axis {axis}")
        size = size + other.shape[axis]
    return Spec(with_size(first.shape, axis, size), first.dtype)


def _split_cases() -> Iterator[Case]:
    yield from (Case((6,), [2, 4]), Case((3, 7, 2), [1, 0, 6], axis=1), Case((2, 5), [5], axis=-1))
    yield from (Case((2, 18), axis=-1, num_outputs=3), Case((7, 2), num_outputs=4), Case((0,), [0, 0]))


@operator(
    "Split",
    [_INPUT, static("split", optional=True)],
    attributes={"axis": Attribute("int", 0), "num_outputs": Attribute("int", None)},
    outputs=None,
    cases=_split_cases,
)
def split(
    x: Spec, parts: Spec | None, *, axis: int, num_outputs: int | None, outputs: int | None
) -> list[Spec]:
    """The input cut along an axis, into the given sizes or into equal parts."""
    axis = normal_axis(axis, x.ndim)
    if None not in (num_outputs, outputs) and num_outputs != outputs:
        raise ArgumentError(f"num_outputs is {num_outputs}, but {outputs} outputs were asked for")
    lengths = split_sizes(x.shape[axis], integers(parts, "split") if parts else None, outputs or num_outputs)
    return [Spec(with_size(x.shape, axis, length), x.dtype) for length in lengths]


def _slice_cases() -> Iterator[Case]:
    far = 2**63 - 1
    bounds = [(1, 8, 1), (-4, far, 1), (0, -1, 3), (5, 2, 1), (-1, -far, -1), (far, 2, -2), (-far, 99, 1)]
    for start, end, step in [*bounds, (2, 9, far)]:
        yield from (Case((9, 2, 19), [start], [end], [axis], [step]) for axis in (0, -1))
    yield from (Case((4, 5, 6), [1, 2], [3, 5]), Case((4, 5, 6), [5, 0], [0, 4], [2, 0], [-2, 2]))
    yield from (Case((0, 3), [-1], [-far], [0], [-1]), Case((0, 3), [1], [3], [1]))


@operator(
    "Slice",
    [_DATA, static("starts"), static("ends"), static("axes", optional=True), static("steps", optional=True)],
    cases=_slice_cases,
)
def sliced(data: Spec, starts: Spec, ends: Spec, axes: Spec | None, steps: Spec | None) -> Spec:
    """data[start:end:step] along the given axes; by default along the first ones."""
    ranges = slice_ranges(
        data.shape,
        integers(starts, "starts"),
        integers(ends, "ends"),
        integers(axes, "axes") if axes else None,
        integers(steps, "steps") if steps else None,
    )
    return Spec(tuple(count for _, count, _ in ranges), data.dtype)


def _expand_cases() -> Iterator[Case]:
    yield from (Case((3, 1), shape) for shape in ([3, 17], [2, 1, 4], [1], [], [0]))
    yield from (Case((), [2, 3]), Case((19,), [3, 1]))


@operator("Expand", [_INPUT, static("shape")], cases=_expand_cases)
def expand(x: Spec, shape: Spec) -> Spec:
    """The input broadcast against a shape."""
    return Spec(broadcast(x.shape, sizes(shape, "shape")), x.dtype)
