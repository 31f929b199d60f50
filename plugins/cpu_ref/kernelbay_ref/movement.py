"""Operators that copy elements to places that the shapes and attributes decide."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, pad_widths, slice_ranges, split_sizes
from kernelbay_ref.common import listed, reference


@reference("Transpose", widen=False)
def transpose(x: Array, *, perm: Shape | None) -> Array:
    return x.transpose(perm)


@reference("Concat", widen=False)
def concat(*inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, axis)


@reference("Split", widen=False)
def split(x: Array, sizes: Array | None, *, axis: int, num_outputs: int | None, outputs: int) -> list[Array]:
    lengths = split_sizes(x.shape[axis], None if sizes is None else listed(sizes), outputs)
    return np.split(x, np.cumsum(lengths)[:-1], axis)


@reference("Slice", widen=False)
def sliced(x: Array, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Array:
    if x.ndim == 0:
        return x
    listed_axes = None if axes is None else listed(axes)
    listed_steps = None if steps is None else listed(steps)
    ranges = slice_ranges(x.shape, listed(starts), listed(ends), listed_axes, listed_steps)
    # Python cannot name the stop of a backward slice that ends at 0, so the elements are counted instead.
    onwards = x[tuple(slice(start, None, step) for start, _, step in ranges)]
    return onwards[tuple(slice(count) for _, count, _ in ranges)]


@reference("Expand", widen=False)
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, listed(shape)))


@reference("Tile", widen=False)
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, listed(repeats))


def _zero(x: Array) -> Array:
    return np.array("", object) if x.dtype.hasobject else np.zeros((), x.dtype)


def _padded(x: Array, widths: list[tuple[int, int]], mode: Any, value: Array) -> Array:
    """Pad each axis by (before, after). A negative width removes elements."""
    if not widths:
        return x
    kept = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)]
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        return np.pad(kept, added, mode)
    y = np.full([before + size + after for size, (before, after) in zip(x.shape, widths)], value)
    y[tuple(slice(before, before + size) for size, (before, _) in zip(kept.shape, added))] = kept
    return y


@reference("Pad", widen=False)
def pad(x: Array, pads: Array, value: Array | None, axes: Array | None, *, mode: str) -> Array:
    widths = pad_widths(x.ndim, listed(pads), None if axes is None else listed(axes))
    return _padded(x, widths, mode, _zero(x) if value is None else value.reshape(()))


@reference("CenterCropPad", widen=False)
def center_crop_pad(x: Array, shape: Array, *, axes: Shape | None) -> Array:
    widths = [(0, 0)] * x.ndim
    for axis, size in zip(axes or range(x.ndim), listed(shape)):
        growth = size - x.shape[axis]
        widths[axis] = (int(growth / 2), growth - int(growth / 2))  # The odd element is at the end.
    return _padded(x, widths, "constant", _zero(x))


@reference("Trilu", widen=False)
def trilu(x: Array, k: Array | None, *, upper: int) -> Array:
    diagonals = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    edge = 0 if k is None else k.item()
    return np.where(diagonals >= edge if upper else diagonals <= edge, x, _zero(x))


@reference("DepthToSpace", widen=False)
def depth_to_space(x: Array, *, blocksize: int, mode: str) -> Array:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = np.moveaxis(x.reshape(batch, blocksize, blocksize, channels, height, width), 3, 1)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(batch, channels, height * blocksize, width * blocksize)


@reference("SpaceToDepth", widen=False)
def space_to_depth(x: Array, *, blocksize: int, mode: str) -> Array:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, height, width)
