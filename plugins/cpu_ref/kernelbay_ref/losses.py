"""Classification losses."""

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference
from kernelbay_ref.softmax import log_softmax


def _loss(
    x: Array, labels: Array, weights: Array | None, name: str, ignore_index: int | None, reduction: str
) -> Array:
    counted = labels != ignore_index
    classes = labels[counted]
    check_indices(name, classes, x.shape[1])
    weight = np.ones(classes.shape, x.dtype) if weights is None else weights[classes]
    losses = np.zeros(labels.shape, x.dtype)
    by_class = np.moveaxis(x, 1, -1)[counted]
    losses[counted] = -weight * by_class[np.arange(len(classes)), classes]
    if reduction == "none":
        return losses
    total = losses.sum(dtype=np.float64)
    if reduction == "mean":
        total /= weight.sum(dtype=np.float64)
    return np.asarray(total, x.dtype)


@reference("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Array, target: Array, weight: Array | None, *, ignore_index: int | None, reduction: str
) -> Array:
    return _loss(x, target, weight, "target", ignore_index, reduction)


@reference("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Array, labels: Array, weights: Array | None, *, ignore_index: int | None, reduction: str
) -> list[Array]:
    log_probabilities = log_softmax(scores, axis=1)
    return [_loss(log_probabilities, labels, weights, "labels", ignore_index, reduction), log_probabilities]
