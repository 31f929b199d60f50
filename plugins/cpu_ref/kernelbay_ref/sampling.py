"""Sampling images at given positions, and choosing among boxes."""

from itertools import product
from math import ceil
from typing import NamedTuple

import numpy as np

from kernelbay import ArgumentError, Array
from kernelbay.ops import cubic_weights
from kernelbay_ref.bounds import check_indices, saturated
from kernelbay_ref.common import along_axis, listed, reference


class _Tap(NamedTuple):
    """A tap is one of the neighbours that each point has along one axis."""

    indices: Array
    weights: Array
    is_counted: Array


def _reflected(indices: Array, size: int, align_corners: int) -> Array:
    """Mirror indices about the centres of the end elements, or else about their outer edges."""
    if align_corners:
        period = max(2 * size - 2, 1)
        indices = indices % period
        return np.minimum(indices, period - indices)
    indices = indices % (2 * size)
    return np.minimum(indices, 2 * size - 1 - indices)


def _grid_taps(points: Array, size: int, mode: str, padding: str, align_corners: int) -> list[_Tap]:
    at = (points + 1) / 2 * (size - 1) if align_corners else ((points + 1) * size - 1) / 2
    at = np.clip(at, -(2.0**40), 2.0**40)  # That is far outside any image, and still fits an integer.
    offsets = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    base = np.rint(at) if mode == "nearest" else np.floor(at)
    taps = []
    for offset in offsets:
        distance = np.abs(at - base - offset)
        weights = cubic_weights(distance, -0.75) if mode == "cubic" else 1 - distance
        indices = np.nan_to_num(base).astype(np.int64) + offset
        if padding == "reflection":
            indices = _reflected(indices, size, align_corners)
        inside = np.clip(indices, 0, size - 1)
        taps.append(_Tap(inside, weights, is_counted=(indices == inside) | (padding != "zeros")))
    return taps


@reference("GridSample")
def grid_sample(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int) -> Array:
    if x.dtype in (np.float64, np.complex128):  # A narrower grid must not round the weights.
        grid = grid.astype(np.float64, copy=False)
    coordinates = np.moveaxis(grid, -1, 0)[::-1]  # A grid names the innermost axis first.
    taps_by_axis = [
        _grid_taps(points, size, mode, padding_mode, align_corners)
        for points, size in zip(coordinates, x.shape[2:])
    ]
    image = np.moveaxis(x, 1, -1)
    batch = along_axis(np.arange(len(x)), 0, grid.ndim - 1)
    zero = np.array("" if x.dtype.hasobject else 0, x.dtype)
    y = zero
    for corner in product(*taps_by_axis):
        place = (batch, *(tap.indices for tap in corner))
        is_counted = np.all([tap.is_counted for tap in corner], axis=0)
        values = np.where(is_counted[..., None], image[place], zero)
        if mode == "nearest":
            y = values
        else:
            y = y + values * np.prod([tap.weights for tap in corner], axis=0)[..., None]
    y = np.moveaxis(y, -1, 1)
    if x.dtype.kind in "iu" and y.dtype != x.dtype:
        return saturated(y, x.dtype)
    return y.astype(x.dtype)


@reference("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    sizes = listed(size)[2:]
    axes = [(2 * np.arange(n) - (n - 1)) / max(n - align_corners, 1) for n in sizes]
    coordinates = np.meshgrid(*axes, indexing="ij")[::-1]  # A grid names the innermost axis first.
    homogeneous = np.stack([*coordinates, np.ones(sizes)], axis=-1)
    return np.einsum("...j,nij->n...i", homogeneous.astype(theta.dtype), theta)


def _roi_samples(start: float, length: float, bins: int, ratio: int, size: int) -> tuple[Array, float]:
    """Return where the samples lie along an axis, as [bins, samples], and how many a bin has in all.

    A box may be far larger than the image. Its samples are then over half a pixel apart, and those outside
    all count as 0. So only the ones that can lie inside are listed, with a few to spare at each end.
    """
    count = float(ratio or max(ceil(length / bins), 0))
    listed = int(count if ratio else min(count, 2 * size + 8))
    bin_numbers = np.arange(bins)[:, None]
    skipped = np.zeros((bins, 1))
    if listed < count:
        before_image = ((-1 - float(start)) * bins / float(length) - bin_numbers) * count
        skipped = np.clip(np.floor(before_image) - 2, 0, count - listed)
    return start + (bin_numbers + (skipped + np.arange(listed) + 0.5) / count) * length / bins, count


def _roi_taps(at: Array, size: int) -> list[tuple[Array, Array]]:
    """Return each sample's two neighbours along an axis, with their weights."""
    is_counted = (at >= -1) & (at <= size)
    at = np.clip(at, 0, size - 1)
    low = at.astype(np.int64)
    high = np.minimum(low + 1, size - 1)
    return [(low, np.where(is_counted, 1 - at + low, 0)), (high, np.where(is_counted, at - low, 0))]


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
    is_centred = coordinate_transformation_mode == "half_pixel"
    edges = rois * spatial_scale - (0.5 if is_centred else 0.0)
    starts = edges[:, :2]
    lengths = edges[:, 2:] - starts
    if not is_centred:
        lengths = np.maximum(lengths, 1)
    y = np.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for pooled, batch, (left, top), (width, height) in zip(y, batch_indices, starts, lengths):
        down_at, samples_down = _roi_samples(top, height, output_height, sampling_ratio, x.shape[2])
        across_at, samples_across = _roi_samples(left, width, output_width, sampling_ratio, x.shape[3])
        if not samples_down or not samples_across:
            continue
        columns = _roi_taps(across_at, x.shape[3])
        for number, at in enumerate(down_at):  # One row of bins at a time takes less memory.
            corners = [
                x[batch][:, row[:, None, None], column] * np.multiply.outer(down, across).astype(x.dtype)
                for (row, down), (column, across) in product(_roi_taps(at, x.shape[2]), columns)
            ]
            if mode == "max":
                # ONNX's tests take the maximum over the weighted neighbours, not over their sums.
                pooled[:, number] = np.max(corners, (0, 2, 4))
            else:
                pooled[:, number] = np.sum(corners, (0, 2, 4), np.float64) / samples_down / samples_across
    return y


def _survivors(low: Array, high: Array, order: Array, limit: int, threshold: float) -> list[int]:
    """Take boxes in `order`, and drop those that overlap one already taken by more than the threshold."""
    areas = (high - low).prod(axis=1)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, rest = order[0], order[1:]
        overlap = np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])
        intersection = np.maximum(overlap, 0).prod(axis=1)
        union = areas[best] + areas[rest] - intersection
        order = rest[~(intersection / union > threshold)]  # Empty boxes give NaN, and stay.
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
        passed = np.arange(score.size)
        if score_threshold is not None:
            passed = passed[score > score_threshold.item()]
        order = passed[np.argsort(-score[passed], kind="stable")]
        rows += [(batch, label, box) for box in _survivors(low[batch], high[batch], order, limit, threshold)]
    return np.array(rows, np.int64).reshape(len(rows), 3)
