"""From the sums of a tree ensemble, a linear model or a support vector machine to its outputs."""

import numpy as np

from kernelbay import Array
from kernelbay.ops import DType, Scoring


def outputs_of(sums: Array, scoring: Scoring, dtype: DType, winners: Array | None = None) -> list[Array]:
    """The labels, if it is a classifier, and the scores. `winners` are classes that were chosen otherwise."""
    raw = sums / scoring.divisor + scoring.base
    scores = raw if scoring.pair_total is None else np.hstack([scoring.pair_total - raw, raw])
    scores = _transformed(scores, scoring.transform).astype(dtype)
    if scoring.labels is None:
        return [scores]
    if winners is None:
        winners = _winners(raw.astype(np.float32), scoring.threshold)
    return [scoring.labels[winners], scores]


def _winners(raw: Array, threshold: float | None) -> Array:
    winners: Array = raw.argmax(axis=1) if threshold is None else (raw[:, -1] > threshold).astype(np.int64)
    return winners


def _transformed(scores: Array, transform: str) -> Array:
    if transform == "LOGISTIC":
        return logistic(scores)
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "SOFTMAX_ZERO":
        return _softmax(np.where(abs(scores) <= 1e-7, -np.inf, scores))
    return _softmax(scores) if transform == "SOFTMAX" else scores


def logistic(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares: Array = powers / powers.sum(axis=1, keepdims=True)
    return shares


def _probit(probabilities: Array) -> Array:
    """The quantiles of the normal distribution."""
    from statistics import NormalDist

    quantiles = np.select([probabilities == 0, probabilities == 1], [-np.inf, np.inf], np.nan)
    inside = (probabilities > 0) & (probabilities < 1)
    quantiles[inside] = list(map(NormalDist().inv_cdf, probabilities[inside].tolist()))
    return quantiles
