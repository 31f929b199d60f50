"""Sampling images at given positions, and choosing among boxes."""

from itertools import product
from math import ceil

import numpy as np

from kernelbay import ArgumentError, Array
from kernelbay.ops import cubic_weights
from kernelbay_ref.bounds import check_indices, saturated
from kernelbay_ref.common import reference

Tap = tuple[Array, Array, Array]
"""Along one axis: an index for each point, its weight, and whether it counts."""


def _grid_taps(points: Array, size: int, mode: str, padding: str, align_corners: int) -> list[Tap]:
    at = (points + 1) / 2 * (size - 1) if align_corners else ((points + 1) * size - 1) / 2
    at = np.clip(at, -(2.0**40), 2.0**40)  # far outside any image, and still an integer
    offsets = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    base = np.rint(at) if mode == "nearest" else np.floor(at)
    taps = []
    for offset in offsets:
        distance = np.abs(at - base - offset)
        weight = cubic_weights(distance, -0.75) if mode == "cubic" else 1 - distance
        index = np.nan_to_num(base).astype(np.int64) + offset
        if padding == "reflection":  # about the centres of the end elements, or about their outer edges
            mirror = 2 * size - 2 if align_corners else 2 * size - 1
            index %= max(mirror, 1) if align_corners else 2 * size
            index = np.minimum(index, mirror - index)
        inside = np.clip(index, 0, size - 1)
        taps.append((inside, weight, (index == inside) | (padding != "zeros")))
    return taps


@reference("GridSample")
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Array:
    coordinates = np.moveaxis(grid, -1, 0)[::-1]
    axes = [_grid_taps(*axis, mode, padding_mode, align_corners) for axis in zip(coordinates, x.shape[2:])]
    image, batch = np.moveaxis(x, 1, -1), np.arange(len(x)).reshape(len(x), *[1] * len(axes))
    zero = np.array("" if x.dtype.hasobject else 0, x.dtype)
    y = zero
    for corner in product(*axes):
        indices, weights, counted = zip(*corner)
        values = np.where(np.all(counted, axis=0)[..., None], image[batch, *indices], zero)
        y = values if mode == "nearest" else y + values * np.prod(weights, axis=0)[..., None]
    y = np.moveaxis(y, -1, 1)
    return saturated(y, x.dtype) if y.dtype != x.dtype and x.dtype.kind in "iu" else y.astype(x.dtype)


@reference("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    sizes = size.ravel().tolist()[2:]
    axes = [(2 * np.arange(n) - (n - 1)) / max(n - align_corners, 1) for n in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], axis=-1)
    grid: Array = np.einsum("...j,nij->n...i", points.astype(theta.dtype), theta)
    return grid


def _roi_taps(start: float, length: float, bins: int, ratio: int, size: int) -> list[tuple[Array, Array]]:
    """Along one axis, the two neighbours of every sample, and their weights: [bins, samples in a bin]."""
    samples = ratio or max(ceil(length / bins), 0)
    at = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * length / bins
    counted = (at >= -1) & (at <= size)
    at = np.clip(at, 0, size - 1)
    low = at.astype(np.int64)
    return [(low, (1 - at + low) * counted), (np.minimum(low + 1, size - 1), (at - low) * counted)]


@reference("RoiAlign")
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Array:
    check_indices("batch_indices", batch_indices, len(x))
    if not np.isfinite(rois * spatial_scale).all():
        raise ArgumentError("rois and spatial_scale must be finite")
    centred = coordinate_transformation_mode == "half_pixel"
    starts = rois[:, :2] * spatial_scale - 0.5 * centred
    lengths = rois[:, 2:] * spatial_scale - 0.5 * centred - starts
    lengths = lengths if centred else np.maximum(lengths, 1)
    y = np.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for pooled, batch, (left, top), (width, height) in zip(y, batch_indices, starts, lengths):
        rows = _roi_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns = _roi_taps(left, width, output_width, sampling_ratio, x.shape[3])
        corners = [
            x[batch][:, row[..., None, None], column] * np.multiply.outer(down, across).astype(x.dtype)
            for (row, down), (column, across) in product(rows, columns)
        ]
        if corners[0].size:
            # ONNX's tests take the maximum over the weighted neighbours, not over their sums.
            pooled[...] = np.max(corners, (0, 3, 5)) if mode == "max" else np.sum(corners, 0).mean((2, 4))
    return y


def _survivors(low: Array, high: Array, order: Array, limit: int, threshold: float) -> list[int]:
    areas = (high - low).prod(axis=1)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, rest = order[0], order[1:]
        shared = np.maximum(np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest]), 0).prod(1)
        order = rest[~(shared / (areas[best] + areas[rest] - shared) > threshold)]
        kept.append(best)
    return kept


@reference("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_boxes: Array | None,
    iou_threshold: Array | None,
    score_threshold: Array | None,
    *,
    center_point_box: int,
) -> Array:
    limit = 0 if max_boxes is None else max_boxes.item()
    threshold = 0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= threshold <= 1:
        raise ArgumentError(f"iou_threshold must lie in [0, 1], got {threshold}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    rows = []
    for batch, label in np.ndindex(scores.shape[:2]):
        score = scores[batch, label]
        passed = (
            np.arange(score.size)
            if score_threshold is None
            else np.flatnonzero(score > score_threshold.item())
        )
        order = passed[np.argsort(-score[passed], kind="stable")]
        rows += [(batch, label, box) for box in _survivors(low[batch], high[batch], order, limit, threshold)]
    return np.array(rows, np.int64).reshape(len(rows), 3)
