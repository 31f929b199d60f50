"""Resize."""

from typing import Any

import numpy as np

from kernelbay import Array, Spec
from kernelbay.ops import resize_samplings
from kernelbay_ref.bounds import saturated
from kernelbay_ref.common import reference


@reference("Resize")
def resize(
    x: Array, roi: Array | None, scales: Array | None, sizes: Array | None, **attributes: Any
) -> Array:
    given = [None if values is None else Spec.of(values, known=True) for values in (roi, scales, sizes)]
    samplings = resize_samplings(Spec.of(x), given[0], given[1], given[2], attributes)
    y = x
    for axis, _, indices, weights, _ in samplings:
        if attributes["mode"] == "nearest":
            y = y.take(indices[:, 0], axis)
        else:
            along = (len(weights), *[1] * (x.ndim - axis - 1))
            factors = weights.astype(x.dtype if x.dtype.kind == "f" else np.float64)
            terms = (y.take(tap, axis) * factor.reshape(along) for tap, factor in zip(indices.T, factors.T))
            y = sum(terms, next(terms))
    for sampling in samplings:
        if sampling.outside.any():
            np.moveaxis(y, sampling.axis, 0)[sampling.outside] = attributes["extrapolation_value"]
    return (
        saturated(np.rint(y), x.dtype)
        if y.dtype != x.dtype and x.dtype.kind in "iu"
        else y.astype(x.dtype, copy=False)
    )
