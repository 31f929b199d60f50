"""Softmax and its kin."""

import numpy as np

from kernelbay import Array
from kernelbay_ref.common import reference


@reference("Softmax")
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, np.float64, keepdims=True).astype(x.dtype)


@reference("LogSoftmax")
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    # The peak's own 1 stays out of the sum, where it would swamp terms that log1p can keep.
    peaks = shifted == 0
    others = np.exp(shifted).sum(axis, np.float64, keepdims=True, where=~peaks)
    further_peaks = np.count_nonzero(peaks, axis, keepdims=True) - 1
    return shifted - np.log1p(others + further_peaks).astype(x.dtype)


@reference("Hardmax")
def hardmax(x: Array, *, axis: int) -> Array:
    y = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y
