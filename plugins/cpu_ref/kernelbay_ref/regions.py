"""Convolution and pooling over regions of an image that other inputs decide."""

from itertools import product
from math import ceil, copysign, floor, prod
from typing import Any

import numpy as np

from kernelbay import ArgumentError, Array
from kernelbay.ops import Shape, sliding_window
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference


def _interpolated(images: Array, points: list[Array]) -> Array:
    """`images` [N, groups, ..., channels] at points, given as one array [N, groups, count] for each axis.

    The result is [N, groups, count, channels]. Everything outside an image counts as zero.
    """
    neighbours = []
    for along, size in zip(points, images.shape[2:-1]):
        along = np.clip(along, -2, size + 1)  # further out it is zero too, and might not fit an integer
        below = np.floor(along)
        index = np.nan_to_num(below).astype(np.int64)
        neighbours.append([(index, 1 - (along - below), size), (index + 1, along - below, size)])
    batch, group = np.indices((*images.shape[:2], 1))[:2]
    total = np.zeros((*points[0].shape, images.shape[-1]))
    for corner in product(*neighbours):
        inside = np.all([(index >= 0) & (index < size) for index, _, size in corner], axis=0)
        weight = np.prod([weight for _, weight, _ in corner], axis=0)
        values = images[batch, group, *(np.clip(index, 0, size - 1) for index, _, size in corner)]
        total += np.where(inside[..., None], values, 0) * weight[..., None]
    return total


@reference("DeformConv")
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None,
    mask: Array | None,
    *,
    group: int,
    offset_group: int,
    **attributes: Any,
) -> Array:
    batch, channels, *sizes = x.shape
    window = sliding_window(sizes, w.shape[2:], attributes)
    taps, pixels = prod(window.kernel), prod(window.output)
    images = np.moveaxis(x.reshape(batch, offset_group, channels // offset_group, *sizes), 2, -1)
    offsets = offset.reshape(batch, offset_group, taps, len(sizes), pixels).astype(np.float64)
    filters = w.reshape(group, len(w) // group, channels // group, taps)
    outputs = np.indices(window.output).reshape(len(sizes), pixels)
    y = np.zeros((batch, group, len(w) // group, pixels))
    for number, tap in enumerate(np.ndindex(window.kernel)):
        points = []
        for axis, (stride, dilation, pad) in enumerate(
            zip(window.strides, window.dilations, window.pads_begin)
        ):
            points.append(outputs[axis] * stride + tap[axis] * dilation - pad + offsets[:, :, number, axis])
        sampled = _interpolated(images, points)
        if mask is not None:
            sampled *= mask.reshape(batch, offset_group, taps, pixels, 1)[:, :, number]
        y += filters[..., number] @ sampled.swapaxes(2, 3).reshape(batch, group, channels // group, pixels)
    y = y.reshape(batch, len(w), pixels)
    if bias is not None:
        y += bias[:, None]
    return y.reshape(batch, len(w), *window.output).astype(x.dtype)


def _bins(first: float, last: float, count: int, size: int) -> list[slice]:
    """Along one axis of `size`, the bins of a box that includes both its ends. Neighbours may overlap."""
    start, end = (int(edge + copysign(0.5, edge)) for edge in (first, last))  # halves round away from zero
    # The specification is silent on the bins' edges. These are ONNX Runtime's, with their float32 rounding.
    width = np.float32(max(end - start + 1, 1)) / np.float32(count)
    bins = []
    for number in range(count):
        low = start + floor(np.float32(number) * width)
        high = start + ceil(np.float32(number + 1) * width)
        bins.append(slice(min(max(low, 0), size), min(max(high, 0), size)))
    return bins


@reference("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Shape, spatial_scale: float) -> Array:
    corners = rois[:, 1:] * spatial_scale
    if not np.isfinite(rois).all() or not (np.abs(corners) < 2**31).all():
        raise ArgumentError("rois and spatial_scale must be finite, and give coordinates below 2**31")
    check_indices("the first column of rois", rois[:, 0], len(x))
    y = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for pooled, image, (left, top, right, bottom) in zip(y, rois[:, 0].astype(np.int64), corners.tolist()):
        rows = _bins(top, bottom, pooled_shape[0], x.shape[2])
        columns = _bins(left, right, pooled_shape[1], x.shape[3])
        for row, column in np.ndindex(pooled_shape):
            region = x[image, :, rows[row], columns[column]]
            if region.size:  # a bin outside the image stays zero
                pooled[:, row, column] = region.max(axis=(1, 2))
    return y
