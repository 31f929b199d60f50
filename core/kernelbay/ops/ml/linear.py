"""Linear models and support vector machines, from their operators' attributes."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.ops.ml.scoring import Scoring, class_labels, no_base, scoring_of_pair
from kernelbay.ops.ml.tables import Attributes, floats, integers, require_length
from kernelbay.tensors import Array


class LinearModel(NamedTuple):
    """A row's sums are its products with the rows of `weights`. The intercepts are the scoring's base."""

    weights: Array
    """float32 [sums, features]"""
    scoring: Scoring

    @classmethod
    def of(cls, operator: str, attributes: Attributes) -> "LinearModel":
        """For LinearRegressor and LinearClassifier. Raises an `ArgumentError` if the lists do not fit."""
        intercepts, transform = floats(attributes, "intercepts"), attributes["post_transform"]
        if operator == "LinearRegressor":
            scoring = Scoring(no_base("targets", attributes["targets"]), transform)
        else:
            labels = class_labels(attributes, "classlabels_ints")
            if len(labels) == 2 and len(intercepts) == 1:
                scoring = scoring_of_pair(np.zeros(1), transform, labels, threshold=0.0, total=1.0)
            else:
                scoring = Scoring(np.zeros(len(labels)), transform, labels=labels)
        if len(intercepts):
            require_length("intercepts", intercepts, len(scoring.base), "one for each target or class")
            scoring = scoring._replace(base=intercepts.astype(np.float64))
        return cls(_matrix(attributes, "coefficients", len(scoring.base)), scoring)

    @property
    def features(self) -> int:
        """The number of features in a row of the input."""
        return int(self.weights.shape[1])


@dataclass(frozen=True, eq=False)
class SupportVectorMachine:
    """A row is compared with each support vector by a kernel function, and those values are weighed.

    A regressor makes one decision value of them. A classifier makes one for each pair of classes (i, j) with
    i < j, in order, from class i's vectors with row j - 1 of the coefficients and class j's with row i.
    A positive decision is a vote for i, any other is a vote for j, and the first class with the most wins.
    """

    kernel: str
    """LINEAR, POLY, RBF or SIGMOID."""
    gamma: float
    offset: float
    degree: float
    vectors: Array
    """float32 [vectors, features]"""
    coefficients: Array
    """float32 [classes - 1, vectors], or one row for a regressor."""
    intercepts: Array
    """One for each decision."""
    class_starts: Array | None
    """Where each class's vectors start, and where the last ends. None for a regressor."""
    calibration: Array | None
    """[2, pairs]: A and B of the probability 1 / (1 + exp(A · decision + B)) that a pair's first class wins.

    With them the raw scores are the classes' probabilities, and without them the decisions.
    """
    signs_only: bool
    """A one-class model gives 1 for a positive decision, and -1 for any other."""
    scoring: Scoring

    # The pairs' probabilities are coupled by an iteration. These are the settings of LIBSVM, which trains
    # such models. A more exact answer would differ from its own in the third digit.
    LEAST_PROBABILITY: ClassVar[float] = 1e-7
    COUPLING_ROUNDS: ClassVar[int] = 100
    COUPLING_TOLERANCE: ClassVar[float] = 0.005
    """It is divided by the number of classes."""

    @classmethod
    def of(cls, operator: str, attributes: Attributes) -> "SupportVectorMachine | LinearModel":
        """For SVMRegressor and SVMClassifier. One with no support vectors is a linear model."""
        if operator == "SVMRegressor":
            return _regressor(attributes)
        return _classifier(attributes)

    @property
    def features(self) -> int:
        """The number of features in a row of the input."""
        return int(self.vectors.shape[1])


def _regressor(attributes: Attributes) -> SupportVectorMachine | LinearModel:
    count, rho, transform = attributes["n_supports"], floats(attributes, "rho"), attributes["post_transform"]
    require_length("rho", rho, 1, "the intercept")
    if count < 0:
        raise ArgumentError(f"attribute 'n_supports' takes a count, got {count}")
    if count == 0 and not attributes["one_class"]:
        return LinearModel(_matrix(attributes, "coefficients", 1), Scoring(rho.astype(np.float64), transform))
    if count == 0:  # a linear model's weights serve as its one support vector
        kernel, vectors = "LINEAR", _matrix(attributes, "coefficients", 1)
        coefficients = np.ones(1, np.float32)
    else:
        kernel, vectors = attributes["kernel_type"], _matrix(attributes, "support_vectors", count)
        coefficients = floats(attributes, "coefficients")
        require_length("coefficients", coefficients, count, "one for each support vector")
    gamma, offset, degree = _kernel_parameters(attributes)
    return SupportVectorMachine(
        kernel=kernel,
        gamma=gamma,
        offset=offset,
        degree=degree,
        vectors=vectors,
        coefficients=coefficients[None],
        intercepts=rho,
        class_starts=None,
        calibration=None,
        signs_only=bool(attributes["one_class"]),
        scoring=Scoring(np.zeros(1), transform),
    )


def _classifier(attributes: Attributes) -> SupportVectorMachine | LinearModel:
    labels, transform = class_labels(attributes, "classlabels_ints"), attributes["post_transform"]
    classes, counts, rho = len(labels), integers(attributes, "vectors_per_class"), floats(attributes, "rho")
    if counts.min(initial=0) < 0:
        raise ArgumentError(f"attribute 'vectors_per_class' takes counts, got {counts.min()}")
    total = sum(counts.tolist())  # Python's integers do not overflow
    if total == 0:
        if len(rho) != 1:
            require_length("rho", rho, classes, "one for each class, or one for all")
        base = np.zeros(classes) + rho
        return LinearModel(
            _matrix(attributes, "coefficients", classes), Scoring(base, transform, labels=labels)
        )
    if classes < 2:
        raise ArgumentError("needs at least two classes, got one")
    pairs, coefficients = classes * (classes - 1) // 2, floats(attributes, "coefficients")
    require_length("vectors_per_class", counts, classes, "one for each class")
    require_length("rho", rho, pairs, "one for each pair of classes")
    require_length("coefficients", coefficients, (classes - 1) * total, "classes - 1 for each support vector")
    slopes, shifts = floats(attributes, "prob_a"), floats(attributes, "prob_b")
    if len(slopes) or len(shifts):
        require_length("prob_a", slopes, pairs, "one for each pair of classes")
        require_length("prob_b", shifts, pairs, "one for each pair of classes")
        scoring = Scoring(np.zeros(classes), transform, labels=labels)
    elif classes == 2:
        scoring = scoring_of_pair(np.zeros(1), transform, labels, threshold=0.0, total=0.0)
    else:
        scoring = Scoring(np.zeros(pairs), transform, labels=labels)
    gamma, offset, degree = _kernel_parameters(attributes)
    return SupportVectorMachine(
        kernel=attributes["kernel_type"],
        gamma=gamma,
        offset=offset,
        degree=degree,
        vectors=_matrix(attributes, "support_vectors", total),
        coefficients=coefficients.reshape(classes - 1, total),
        intercepts=rho,
        class_starts=np.concatenate([[0], np.cumsum(counts)]),
        calibration=np.stack([slopes, shifts]) if len(slopes) else None,
        signs_only=False,
        scoring=scoring,
    )


def _kernel_parameters(attributes: Attributes) -> list[float]:
    given = floats(attributes, "kernel_params")
    if len(given) == 0:
        return [0.0, 0.0, 0.0]
    require_length("kernel_params", given, 3, "gamma, coef0 and degree")
    return [float(parameter) for parameter in given]


def _matrix(attributes: Attributes, name: str, rows: int) -> Array:
    table = floats(attributes, name)
    if len(table) == 0 or len(table) % rows:
        raise ArgumentError(
            f"attribute {name!r} has {len(table)} entries, which do not make {rows} equal rows"
        )
    return table.reshape(rows, -1)
