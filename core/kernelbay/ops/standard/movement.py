"""Operators that copy elements to places that the shapes and attributes decide."""

from collections.abc import Iterator

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, flag, operator, static
from kernelbay.ops.shapes import (
    broadcast,
    integers,
    normal_axes,
    normal_axis,
    pad_widths,
    require_scalar,
    sizes,
    slice_ranges,
    split_sizes,
    with_size,
)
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
    yield Case((3,), axis=0)
    yield Case((3,), (0,), (18,), axis=-1)
    yield Case((0, 2), (0, 3), axis=1)
    yield Case((2, 3, 4), (1, 3, 4), axis=0)
    yield Case((2, 3, 4), (2, 1, 4), (2, 5, 4), axis=1)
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
    yield Case((6,), [2, 4])
    yield Case((3, 7, 2), [1, 0, 6], axis=1)
    yield Case((2, 5), [5], axis=-1)
    yield Case((2, 18), axis=-1, num_outputs=3)
    yield Case((7, 2), num_outputs=4)
    yield Case((0,), [0, 0])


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
    if num_outputs is not None and outputs is not None and num_outputs != outputs:
        raise ArgumentError(f"num_outputs is {num_outputs}, but {outputs} outputs were asked for")
    lengths = split_sizes(x.shape[axis], integers(parts, "split") if parts else None, outputs or num_outputs)
    return [Spec(with_size(x.shape, axis, length), x.dtype) for length in lengths]


def _slice_cases() -> Iterator[Case]:
    far = 2**63 - 1
    bounds = [(1, 8, 1), (-4, far, 1), (0, -1, 3), (5, 2, 1), (-1, -far, -1), (far, 2, -2), (-far, 99, 1)]
    for start, end, step in [*bounds, (2, 9, far)]:
        yield from (Case((9, 2, 19), [start], [end], [axis], [step]) for axis in (0, -1))
    yield Case((4, 5, 6), [1, 2], [3, 5])
    yield Case((4, 5, 6), [5, 0], [0, 4], [2, 0], [-2, 2])
    yield Case((0, 3), [-1], [-far], [0], [-1])
    yield Case((0, 3), [1], [3], [1])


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
    yield Case((), [2, 3])
    yield Case((19,), [3, 1])


@operator("Expand", [_INPUT, static("shape")], cases=_expand_cases)
def expand(x: Spec, shape: Spec) -> Spec:
    """The input broadcast against a shape."""
    return Spec(broadcast(x.shape, sizes(shape, "shape")), x.dtype)


@operator(
    "Tile",
    [_INPUT, static("repeats")],
    cases=lambda: [
        *(Case((2, 3), repeats) for repeats in ([1, 1], [2, 7], [0, 2])),
        Case((), []),
        Case((0,), [3]),
    ],
)
def tile(x: Spec, repeats: Spec) -> Spec:
    """The whole input, repeated along each axis."""
    counts = sizes(repeats, "repeats")
    if len(counts) != x.ndim:
        raise ShapeError(f"repeats needs {x.ndim} entries, one for each axis")
    return Spec(tuple(size * count for size, count in zip(x.shape, counts)), x.dtype)


_PAD_MODES = ("constant", "reflect", "edge", "wrap")


def _pad_cases() -> Iterator[Case]:
    for mode in _PAD_MODES:
        yield from (Case((3, 4), pads, mode=mode) for pads in ([0, 0, 0, 0], [1, 2, 2, 0], [-1, 1, 1, -1]))
        yield Case((2, 3, 19), [2, 1], None, [-1], mode=mode)
        yield Case((0, 3), [0, 1, 0, 1], mode=mode)
    yield Case((1, 2, 3, 4), [0, 0, 1, 1, 0, 0, 1, 2], ())
    yield Case((0, 2), [1, 0, 1, 0])
    yield Case((), [])
    yield Case((4,), [-2, -2])
    yield Case((3,), [-4, 2], ())
    yield Case((2, 3), [0, 5, 0, -4])


@operator(
    "Pad",
    [_DATA, static("pads"), Input("constant_value", EVERY, optional=True), static("axes", optional=True)],
    attributes={"mode": Attribute("str", "constant", _PAD_MODES)},
    cases=_pad_cases,
    upgrade=lambda op, opset: op.renaming(value="constant_value") if opset < 11 else op,
)
def pad(data: Spec, pads: Spec, value: Spec | None, axes: Spec | None, *, mode: str) -> Spec:
    """Elements added before and after each axis. Negative pads remove elements, before any are added."""
    require_scalar(value, "constant_value")
    widths = pad_widths(data.ndim, integers(pads, "pads"), integers(axes, "axes") if axes else None)
    for axis, (size, (before, after)) in enumerate(zip(data.shape, widths)):
        if before + size + after < 0:
            raise ShapeError(f"pads remove more than the {size} elements of axis {axis}")
        if mode != "constant" and max(before, after) > 0 and size + min(before, after, 0) <= 0:
            raise ShapeError(f"axis {axis} has no element for mode {mode!r} to repeat")
    return Spec(tuple(before + size + after for size, (before, after) in zip(data.shape, widths)), data.dtype)


@operator(
    "CenterCropPad",
    [Input("input_data", EVERY), static("shape")],
    attributes={"axes": Attribute("ints", None)},
    cases=lambda: [Case((5, 4), [2, 7]), Case((5, 4, 3), [6, 1], axes=[-1, 0]), Case((0, 3), [2, 0])],
)
def center_crop_pad(x: Spec, shape: Spec, *, axes: Shape | None) -> Spec:
    """The input, centred in the given sizes: cropped where it is larger, padded with zeros where smaller."""
    wanted = sizes(shape, "shape")
    chosen = range(x.ndim) if axes is None else normal_axes(axes, x.ndim)
    if len(wanted) != len(chosen):
        raise ShapeError(f"shape needs {len(chosen)} entries, one for each axis")
    changes = dict(zip(chosen, wanted))
    return Spec(tuple(changes.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)


def _trilu_cases() -> Iterator[Case]:
    yield from (Case((2, 4, 5), k, upper=upper) for k in (None, 1, -2, 9, -9) for upper in (0, 1))
    yield Case((1, 1))
    yield Case((19, 17), upper=0)
    yield Case((0, 3))


@operator("Trilu", [_INPUT, static("k", optional=True)], attributes={"upper": flag(1)}, cases=_trilu_cases)
def trilu(x: Spec, k: Spec | None, *, upper: int) -> Spec:
    """Each matrix's upper or lower triangle, from the diagonal k, with zeros elsewhere."""
    require_scalar(k, "k")
    if x.ndim < 2:
        raise ShapeError("input needs at least two axes")
    return x


_BLOCKS = {"blocksize": Attribute("int"), "mode": Attribute("str", "DCR", ("DCR", "CRD"))}


def _block_cases(*shape: int) -> list[Case]:
    return [Case(shape, blocksize=size, mode=mode) for size in (1, 2, 3) for mode in ("DCR", "CRD")]


def _images(x: Spec, blocksize: int) -> Shape:
    if blocksize < 1:
        raise ArgumentError(f"blocksize must be positive, got {blocksize}")
    if x.ndim != 4:
        raise ShapeError("input needs four axes: batch, channels, height and width")
    return x.shape


@operator("DepthToSpace", [_INPUT], attributes=_BLOCKS, cases=lambda: _block_cases(2, 72, 2, 3))
def depth_to_space(x: Spec, *, blocksize: int, mode: str) -> Spec:
    """Channels spread out into square blocks of pixels."""
    batch, channels, height, width = _images(x, blocksize)
    if channels % blocksize**2 != 0:
        raise ShapeError(f"the channels must be a multiple of {blocksize**2}")
    return Spec((batch, channels // blocksize**2, height * blocksize, width * blocksize), x.dtype)


@operator("SpaceToDepth", [_INPUT], attributes=_BLOCKS, cases=lambda: _block_cases(2, 3, 6, 12))
def space_to_depth(x: Spec, *, blocksize: int, mode: str) -> Spec:
    """Square blocks of pixels gathered into channels."""
    batch, channels, height, width = _images(x, blocksize)
    if height % blocksize != 0 or width % blocksize != 0:
        raise ShapeError(f"the height and width must be multiples of {blocksize}")
    return Spec((batch, channels * blocksize**2, height // blocksize, width // blocksize), x.dtype)
