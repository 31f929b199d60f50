"""The arithmetic of int8: the scale of each channel of an activation, and the levels of the weights.

A product is the same if a channel of its input is divided by a number and that channel's weights are
multiplied by it. So an outlier, which is a channel far larger than the rest, can be moved into the weights.
Moving all of it would only give the weights the same trouble. So the two share it, in the logarithm: with
even shares, a channel whose effect on the result is a hundredth of the largest keeps a tenth of the levels on
both sides.

A convolution's input gets scales that are fixed by calibration, so that its producer can write bytes at once.
A matrix product's input is only evened out here, and each row finds its own range when the model runs.
"""

from collections.abc import Sequence
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from kernelbay.ops.integer_winograd import FILTER_TRANSFORM, POINT_DIVISOR
from kernelbay.quantization.layers import Layer
from kernelbay.quantization.ranges import ChannelStatistics
from kernelbay.tensors import Array

_LEVELS = 255
# The share of the outliers that stays in the activation. An image's fixed range must hold its rare peaks, so
# it has fewer levels to spare. These shares gave the least error on ResNet-50 and on MiniLM.
_SHARE_OF_IMAGE = 0.3
_SHARE_OF_ROW = 0.5
_ENOUGH_VALUES = 10_000
# A channel that was quiet on the samples may not stay so, and gets room for this share of a typical effect.
_LEAST_EFFECT = 0.5
# Weights that count for less than this, beside the largest, have died in training.
_LEAST_IMPORTANCE = 1e-12
# Scales within these bounds keep their products and reciprocals finite and normal in float32.
_SMALLEST_SCALE = 1e-25
_LARGEST_SCALE = 1e25


class ActivationScales(NamedTuple):
    """x is about (level - zero) · scale + offset, with a scale and an offset for each channel."""

    scale: Array
    zero: int
    offset: Array


class QuantizedWeights(NamedTuple):
    levels: Array
    """In int8, and in the shape that ScaledConv or ScaledMatMul takes."""
    scale: Array
    """One for each filter."""
    bias: Array


def channel_importance(readers: Sequence[Layer]) -> Array:
    """The size of each input channel's weights, over all the layers that read one tensor."""
    squares = np.zeros(readers[0].channels)
    for layer in readers:
        by_filter = np.square(layer.weights, dtype=np.float64).sum(axis=3)
        lengths = by_filter.sum(axis=2, keepdims=True)
        # Each filter has a scale of its own, so only the proportions within it count. But those that are
        # far shorter than the rest should have no say.
        least = max(float(np.median(lengths)) / 100, np.finfo(np.float64).tiny)
        squares += (by_filter / np.maximum(lengths, least)).mean(axis=1).ravel()
    importance = np.sqrt(squares)
    largest = importance.max()
    return np.maximum(importance / largest, _LEAST_IMPORTANCE) if largest else np.ones_like(importance)


def fixed_scales(seen: ChannelStatistics, importance: Array) -> ActivationScales:
    """Scales under which no channel's range is clipped. There is one zero point, since padding needs one."""
    zero = 0
    sizes = seen.high
    if seen.low.any():
        candidates = np.arange(1, _LEVELS)[:, None]
        steps = np.maximum(seen.high / (_LEVELS - candidates), -seen.low / candidates)
        best = int(np.square(steps * importance).sum(axis=1).argmin())
        zero = int(candidates[best, 0])
        sizes = steps[best] * _LEVELS
    # The greatest of n normal values grows as the root of log n, so a range from few values is stretched.
    headroom = sqrt(max(log(_ENOUGH_VALUES) / log(seen.count + 1), 1))
    scale = _balanced(sizes, importance, _SHARE_OF_IMAGE) * (headroom / _LEVELS)
    return ActivationScales(scale=_in_bounds(scale), zero=zero, offset=np.zeros(len(scale), np.float32))


def row_scales(seen: ChannelStatistics, importance: Array) -> ActivationScales:
    """Scales that even out the channels of a row, about their means."""
    scale = _balanced(seen.deviation, importance, _SHARE_OF_ROW)
    return ActivationScales(scale=_in_bounds(scale), zero=0, offset=seen.mean.astype(np.float32))


def _balanced(sizes: Array, importance: Array, share: float) -> Array:
    """For each channel, a size that is at least its own, and that shares its outliers with the weights."""
    effects = sizes * importance
    if not effects.any():
        return 1 / importance
    effects = np.maximum(effects, _LEAST_EFFECT * np.median(effects[effects > 0]))
    balanced: Array = effects * (effects.max() / effects) ** share / importance
    return balanced


def _in_bounds(scale: Array) -> Array:
    return np.clip(scale, _SMALLEST_SCALE, _LARGEST_SCALE).astype(np.float32)


def quantized_weights(layer: Layer, source: ActivationScales, mean: Array, largest: int) -> QuantizedWeights:
    """The weights for an input with these scales, as levels within ±`largest`, with a scale for each filter.

    The bias makes up for what rounding the weights does to an input of this `mean`.
    """
    by_channel = source.scale.reshape(len(layer.weights), 1, -1, 1)
    steps, scale = _rounded(layer.weights * by_channel, largest)
    got = _summed(steps, (mean - source.offset) / source.scale) * scale
    levels = steps.reshape(layer.shape) if layer.is_convolution else steps[0, :, :, 0].T
    return QuantizedWeights(
        levels=levels.astype(np.int8, order="C"), scale=scale, bias=_bias(layer, mean, got)
    )


def winograd_weights(layer: Layer, source: ActivationScales, mean: Array, largest: int) -> QuantizedWeights:
    """As `quantized_weights`, for ScaledWinogradConv."""
    filters = layer.weights * (POINT_DIVISOR * source.scale[:, None])
    points = np.einsum("gfct,pt->gfcp", filters, np.kron(FILTER_TRANSFORM, FILTER_TRANSFORM))
    steps, scale = _rounded(points, largest)
    square = steps.reshape(*layer.shape[:2], 4, 4)
    # Where all pixels are alike, one point is their value and the others are 0.
    got = _summed(square[None, :, :, 1, 1:2], mean / source.scale) * scale
    return QuantizedWeights(levels=square.astype(np.int8), scale=scale, bias=_bias(layer, mean, got))


def _rounded(weights: Array, largest: int) -> tuple[Array, Array]:
    """Whole numbers within ±`largest` in the place of `weights`, and the scale of each filter."""
    peaks = np.maximum(weights.max(axis=(2, 3), keepdims=True), -weights.min(axis=(2, 3), keepdims=True))
    scale = np.maximum(peaks / largest, np.finfo(np.float32).tiny)
    weights /= scale
    return np.rint(weights, out=weights), scale.ravel()


def _bias(layer: Layer, mean: Array, got: Array) -> Array:
    """The bias that gives the right result for the mean input, on which the levels alone give `got`."""
    missing = _summed(layer.weights, mean) - got
    bias: Array = (missing if layer.bias is None else missing + layer.bias).astype(np.float32)
    return bias


def _summed(weights: Array, pixel: Array) -> Array:
    """Each filter's result, on an input that has this pixel everywhere."""
    by_group = pixel.reshape(len(weights), -1)
    result: Array = np.einsum("gfct,gc->gf", weights, by_group, dtype=np.float64).ravel()
    return result
