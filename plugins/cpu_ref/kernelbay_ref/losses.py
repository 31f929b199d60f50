"""Classification losses."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference


def _loss(
    x: Array, labels: Array, weights: Array | None, name: str, ignore_index: int | None, reduction: str
) -> Array:
    counted = labels != ignore_index
    classes = labels[counted]
    check_indices(name, classes, x.shape[1])
    weight = np.ones(classes.shape, x.dtype) if weights is None else weights[classes]
    losses = np.zeros(labels.shape, x.dtype)
    losses[counted] = -weight * np.moveaxis(x, 1, -1)[*np.nonzero(counted), classes]
    if reduction == "none":
        return losses
    return np.asarray(losses.sum() / (weight.sum() if reduction == "mean" else 1))


@reference("NegativeLogLikelihoodLoss")
def negative_log_likelihood(x: Array, target: Array, weight: Array | None, **attributes: Any) -> Array:
    return _loss(x, target, weight, "target", **attributes)


@reference("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Array, labels: Array, weights: Array | None, **attributes: Any
) -> list[Array]:
    shifted = scores - scores.max(1, keepdims=True, initial=-np.inf)
    # The peak's own 1 stays out of the sum, where it would round a confident prediction's small loss to 0.
    peaks = shifted == 0
    others = np.exp(shifted).sum(1, keepdims=True, where=~peaks) + (
        peaks.sum(1, scores.dtype, keepdims=True) - 1
    )
    log_probabilities = shifted - np.log1p(others)
    return [_loss(log_probabilities, labels, weights, "labels", **attributes), log_probabilities]
