"""Linear models and support vector machines, in double precision."""

from itertools import combinations

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.ops import LinearModel, SupportVectorMachine
from kernelbay_ref.preprocessing import squared_distances
from kernelbay_ref.scores import logistic, outputs_of
from kernelbay_ref.tables import TableReference

_FLOAT32 = np.dtype(np.float32)


class Linear(TableReference):
    """Weighted sums of the features, or of a kernel function's values."""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> LinearModel | SupportVectorMachine:
        if self.op.startswith("SVM"):
            return SupportVectorMachine.of(self.op, call.attributes)
        return LinearModel.of(self.op, call.attributes)

    def compute(self, model: LinearModel | SupportVectorMachine, x: Array) -> list[Array]:
        rows = np.atleast_2d(x).astype(np.float64)
        if isinstance(model, LinearModel):
            return outputs_of(rows @ model.weights.T, model.scoring, _FLOAT32)
        likeness = _kernel_values(model, rows)
        if model.class_starts is not None:
            return _classified(model, likeness, model.class_starts)
        decisions = likeness @ model.coefficients.T + model.intercepts
        if model.signs_only:
            decisions = np.where(decisions > 0, 1.0, -1.0)
        return outputs_of(decisions, model.scoring, _FLOAT32)


def _kernel_values(machine: SupportVectorMachine, rows: Array) -> Array:
    """[rows, support vectors]"""
    values: Array
    if machine.kernel == "RBF":
        values = np.exp(-machine.gamma * squared_distances(rows, machine.vectors))
    elif machine.kernel == "POLY":
        values = (machine.gamma * (rows @ machine.vectors.T) + machine.offset) ** machine.degree
    elif machine.kernel == "SIGMOID":
        values = np.tanh(machine.gamma * (rows @ machine.vectors.T) + machine.offset)
    else:
        values = rows @ machine.vectors.T
    return values


def _classified(machine: SupportVectorMachine, likeness: Array, starts: Array) -> list[Array]:
    rows, classes = len(likeness), len(starts) - 1
    decisions, votes = np.zeros((rows, len(machine.intercepts))), np.zeros((rows, classes), np.int64)
    for pair, (i, j) in enumerate(combinations(range(classes), 2)):
        of_i, of_j = slice(starts[i], starts[i + 1]), slice(starts[j], starts[j + 1])
        decisions[:, pair] = (
            likeness[:, of_i] @ machine.coefficients[j - 1, of_i]
            + likeness[:, of_j] @ machine.coefficients[i, of_j]
            + machine.intercepts[pair]
        )
        votes[np.arange(rows), np.where(decisions[:, pair] > 0, i, j)] += 1
    if machine.calibration is None:
        return outputs_of(decisions, machine.scoring, _FLOAT32, votes.argmax(axis=1))
    slopes, shifts = machine.calibration
    least = machine.LEAST_PROBABILITY
    first_wins = np.clip(logistic(-(slopes * decisions + shifts)), least, 1 - least)
    beats, (first, second) = np.zeros((rows, classes, classes)), np.triu_indices(classes, 1)
    beats[:, first, second], beats[:, second, first] = first_wins, 1 - first_wins
    return outputs_of(_coupled(beats), machine.scoring, _FLOAT32, votes.argmax(axis=1))


def _coupled(beats: Array) -> Array:
    """The probabilities of the classes, from `beats[row, i, j]`: that of class i winning against class j.

    This is the second method of Wu, Lin and Weng (2004): the p that sums to 1 and has the least pᵀQp, which
    is where all the elements of Qp are equal.
    """
    rows, classes, _ = beats.shape
    q = -beats * beats.transpose(0, 2, 1)
    q[:, range(classes), range(classes)] = (beats**2).sum(axis=1)
    p = np.full((rows, classes), 1 / classes)

    def excess() -> Array:
        slopes: Array = np.einsum("rij,rj->ri", q, p)
        difference: Array = slopes - (p * slopes).sum(axis=1, keepdims=True)
        return difference

    for _ in range(SupportVectorMachine.COUPLING_ROUNDS):
        is_settled = (abs(excess()) < SupportVectorMachine.COUPLING_TOLERANCE / classes).all(axis=1)
        if is_settled.all():
            break
        for i in range(classes):
            change = np.where(is_settled, 0, -excess()[:, i] / q[:, i, i])
            p[:, i] += change
            p /= 1 + change[:, None]
    return p


linear_regressor = Linear("LinearRegressor")
linear_classifier = Linear("LinearClassifier")
svm_regressor = Linear("SVMRegressor")
svm_classifier = Linear("SVMClassifier")
