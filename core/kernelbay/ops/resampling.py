"""Resize's arithmetic: its output's shape, and the input elements that each output blends."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.shapes import normal_axes
from kernelbay.tensors import Array, Shape, Spec


class AxisSampling(NamedTuple):
    """Along `axis`, output `i` is the sum over `t` of `weights[i, t] * input[indices[i, t]]`."""

    axis: int
    coordinates: Array
    """float64 [outputs]: where each output lies in the input."""
    indices: Array
    """int64 [outputs, taps], all inside the input. Nearest has one tap, linear two and cubic four, or
    more under `antialias`."""
    weights: Array
    """float64 [outputs, taps]."""
    outside: Array
    """bool [outputs]: those that take `extrapolation_value`, whatever the other axes say."""


class _Axis(NamedTuple):
    """How one axis is resized: from `size` elements to `output`."""

    axis: int
    size: int
    output: int
    scale: tuple[float, int]
    """A fraction, so that a coordinate that lies exactly on or between elements comes out so."""
    crop: tuple[float, float]
    """The part of the axis that is read, from 0 for its first element to 1 for its last."""


def resized_shape(
    x: Spec, roi: Spec | None, scales: Spec | None, sizes: Spec | None, attributes: Mapping[str, Any]
) -> Shape:
    """Check a Resize, and give its output's shape."""
    outputs = {entry.axis: entry.output for entry in _axes(x, roi, scales, sizes, attributes)}
    return tuple(outputs.get(axis, size) for axis, size in enumerate(x.shape))


def resize_samplings(
    x: Spec, roi: Spec | None, scales: Spec | None, sizes: Spec | None, attributes: Mapping[str, Any]
) -> list[AxisSampling]:
    """One entry for each axis that a Resize changes, in the order of the axes. They apply one by one."""
    return [
        _sampling(entry, attributes, rounded=bool(_values(scales)))
        for entry in sorted(_axes(x, roi, scales, sizes, attributes))
        if entry.scale[0] != entry.scale[1] or entry.crop != (0, 1)
    ]


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' cubic convolution filter, at a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance >= 2, 0, np.where(distance > 1, far, near))


def _values(given: Spec | None) -> list[Any]:
    """Opset 11 has no way to leave an input out, so an empty one counts as absent."""
    return given.tolist() if given else []


def _axes(
    x: Spec, roi: Spec | None, scales: Spec | None, sizes: Spec | None, attributes: Mapping[str, Any]
) -> list[_Axis]:
    """Check a Resize's inputs, and describe each axis that it names."""
    axes = normal_axes(attributes["axes"] or range(x.ndim), x.ndim)
    lengths = [x.shape[axis] for axis in axes]
    factors = _values(scales)
    wanted = _values(sizes)
    if bool(factors) == bool(wanted):
        raise ArgumentError("exactly one of scales and sizes must be given")
    if len(factors or wanted) != len(axes):
        raise ShapeError(f"{'scales' if factors else 'sizes'} needs {len(axes)} entries, one for each axis")
    if not all(0 < factor < np.inf for factor in factors):
        raise ArgumentError("scales must be positive and finite")
    if any(size < 0 or (length == 0 and size > 0) for size, length in zip(wanted, lengths)):
        raise ShapeError("sizes must not be negative, nor fill an empty axis")
    if factors:
        outputs = [_scaled(length, factor) for length, factor in zip(lengths, factors)]
        fractions = [(factor, 1) for factor in factors]
    else:
        outputs, fractions = _fitted(lengths, wanted, attributes["keep_aspect_ratio_policy"])
    crops = [(0.0, 1.0)] * len(axes)
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize" and (box := _values(roi)):
        if len(box) != 2 * len(axes) or not all(abs(edge) < 2**20 for edge in box):
            raise ShapeError(f"roi needs {len(axes)} starts and then {len(axes)} ends, as fractions of X")
        crops = list(zip(box, box[len(axes) :]))
    return list(map(_Axis, axes, lengths, outputs, fractions, crops))


def _scaled(length: int, scale: float) -> int:
    """length · scale, rounded down."""
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 1024:
        return length * numerator // denominator
    # 0.7 is stored as 0.69999999. A product rounded to float32 makes 7 of 10, as the model's author meant.
    return int(np.float32(int(length) * scale))


def _fitted(lengths: list[int], sizes: list[int], policy: str) -> tuple[list[int], list[tuple[float, int]]]:
    """The output's sizes and the scales, as fractions, that `keep_aspect_ratio_policy` makes of `sizes`."""
    if policy == "stretch":
        return sizes, list(zip(sizes, lengths))
    if any(length == 0 for length in lengths):
        raise ShapeError("keep_aspect_ratio_policy cannot apply to an empty axis")
    # All axes share one scale: the least of theirs for "not_larger", and else the greatest.
    numerator = sizes[0]
    denominator = lengths[0]
    for size, length in zip(sizes, lengths):
        is_less = size * denominator < numerator * length
        if is_less == (policy == "not_larger"):
            numerator = size
            denominator = length
    rounded = [(2 * numerator * length + denominator) // (2 * denominator) for length in lengths]
    return rounded, [(numerator, denominator)] * len(sizes)


def _coordinates(entry: _Axis, mode: str, rounded: bool) -> Array:
    """Where each output lies in the input. `rounded` says that the scale was given as a float."""
    size = entry.size
    output = entry.output
    numerator, denominator = entry.scale
    start, end = entry.crop
    positions = np.arange(output, dtype=np.float64)
    if output == 0:
        return positions
    if mode in ("align_corners", "tf_crop_and_resize"):
        if output == 1 and mode == "tf_crop_and_resize":
            return positions + (start + end) / 2 * (size - 1)
        return start * (size - 1) + positions * (end - start) * (size - 1) / max(output - 1, 1)
    if mode == "pytorch_half_pixel" and output == 1:
        return positions
    source: Array = (positions + (0 if mode == "asymmetric" else 0.5)) * denominator / numerator
    if mode == "half_pixel_symmetric":
        source += (size - output * denominator / numerator) / 2
    if rounded:  # a scale has float32's precision: 3 / 0.6 is 5, though 0.6 is stored as 0.60000002
        halves = np.rint(2 * source) / 2
        source = np.where(np.abs(source - halves) <= source * 2**-24, halves, source)
    return source if mode in ("asymmetric", "tf_half_pixel_for_nn") else source - 0.5


def _nearest(coordinates: Array, mode: str, shrinks: bool) -> Array:
    """The coordinates rounded as `nearest_mode` asks. Preferring the floor at a tie is ceil(x - 1/2)."""
    rounds_up = shrinks if mode == "simple" else mode in ("ceil", "round_prefer_floor")
    shift = 0.5 if mode.startswith("round") else 0
    nearest: Array = np.ceil(coordinates - shift) if rounds_up else np.floor(coordinates + shift)
    return nearest


def _sampling(entry: _Axis, attributes: Mapping[str, Any], *, rounded: bool) -> AxisSampling:
    mode = attributes["mode"]
    transformation = attributes["coordinate_transformation_mode"]
    coordinates = _coordinates(entry, transformation, rounded)
    numerator, denominator = entry.scale
    if mode == "nearest":
        taps = _nearest(coordinates, attributes["nearest_mode"], numerator < denominator)[:, None]
        weights = np.ones_like(taps)
    else:
        # Antialiasing widens the filter by as much as the axis shrinks.
        stretch = max(1, denominator / numerator) if attributes["antialias"] and entry.output else 1
        reach = int(np.ceil(stretch * (2 if mode == "cubic" else 1)))
        taps = np.floor(coordinates)[:, None] + np.arange(1 - reach, reach + 1)
        distance = np.abs(taps - coordinates[:, None]) / stretch
        if mode == "cubic":
            weights = cubic_weights(distance, attributes["cubic_coeff_a"])
        else:
            weights = np.maximum(1 - distance, 0)
        if attributes["exclude_outside"]:
            weights[(taps < 0) | (taps >= entry.size)] = 0
        totals = weights.sum(axis=1, keepdims=True)
        weights /= np.where(totals == 0, 1, totals)
    if transformation == "tf_crop_and_resize":
        outside = (coordinates < 0) | (coordinates > entry.size - 1)
    else:
        outside = np.zeros(coordinates.shape, bool)
    indices = np.clip(taps, 0, entry.size - 1).astype(np.int64)
    return AxisSampling(entry.axis, coordinates, indices, weights, outside)
