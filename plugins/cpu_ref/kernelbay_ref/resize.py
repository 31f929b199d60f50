"""Resize, one axis at a time. The core works out which elements each output blends."""

from functools import reduce
from typing import Any

import numpy as np

from kernelbay import Array, Spec
from kernelbay.ops import AxisSampling, resize_samplings
from kernelbay_ref.bounds import saturated
from kernelbay_ref.common import along_axis, reference


def _known(values: Array | None) -> Spec | None:
    return None if values is None else Spec.of(values, known=True)


def _blended(x: Array, sampling: AxisSampling) -> Array:
    """Give each output along one axis the weighted sum of its taps."""
    weights = sampling.weights.astype(x.dtype if x.dtype.kind == "f" else np.float64)
    terms = (
        x.take(indices, sampling.axis) * along_axis(factors, sampling.axis, x.ndim)
        for indices, factors in zip(sampling.indices.T, weights.T)
    )
    return reduce(np.add, terms)


@reference("Resize")
def resize(
    x: Array, roi: Array | None, scales: Array | None, sizes: Array | None, **attributes: Any
) -> Array:
    samplings = resize_samplings(Spec.of(x), _known(roi), _known(scales), _known(sizes), attributes)
    y = x
    for sampling in samplings:
        if attributes["mode"] == "nearest":
            y = y.take(sampling.indices[:, 0], sampling.axis)
        else:
            y = _blended(y, sampling)
    for sampling in samplings:
        if sampling.outside.any():
            np.moveaxis(y, sampling.axis, 0)[sampling.outside] = attributes["extrapolation_value"]
    if x.dtype.kind in "iu" and y.dtype != x.dtype:
        return saturated(np.rint(y), x.dtype)
    return y.astype(x.dtype, copy=False)
