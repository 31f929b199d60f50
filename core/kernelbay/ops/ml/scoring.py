"""What trees, linear models and support vector machines all do last: from sums to scores and a label."""

from typing import NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.ops.definition import Attribute
from kernelbay.ops.ml.tables import FLOAT32, TEXT, Attributes, the_one_given
from kernelbay.tensors import Array, DType, Spec

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order by which TreeEnsemble numbers them."""
POST_TRANSFORM = Attribute("str", "NONE", TRANSFORMS)
MOST_COLUMNS = 2**24


class Scoring(NamedTuple):
    """A row's raw scores are its sums, divided by `divisor`, plus `base`. The transform is applied to those.

    The label is chosen from the raw scores as rounded to float32. The weights in a file are rounded so
    themselves, and their exact sum would break ties, such as five votes of 0.1 against a threshold of 0.5.
    """

    base: Array
    """A float64 for each column of sums."""
    transform: str
    """One of `TRANSFORMS`. SOFTMAX_ZERO is a softmax that gives 0 for the scores within 1e-7 of zero."""
    divisor: float = 1.0
    labels: Array | None = None
    """A classifier's classes, as int64 or as text."""
    threshold: float | None = None
    """The second of two classes wins if the last raw score is above this. If None, the highest score wins."""
    pair_total: float | None = None
    """If set, a single raw score `s` stands for the two scores `pair_total - s` and `s`."""

    @property
    def columns(self) -> int:
        """The number of scores in a row of the output."""
        return len(self.base) if self.pair_total is None else 2

    def outputs(self, rows: int, dtype: DType = FLOAT32) -> list[Spec]:
        """Return the specs of the outputs: a classifier's labels and scores, or else the scores alone."""
        scores = Spec((rows, self.columns), dtype)
        return [scores] if self.labels is None else [Spec((rows,), self.labels.dtype), scores]


def class_labels(attributes: Attributes, integer_name: str) -> Array:
    """The classes of a classifier. The operators differ in how they name the list of integers."""
    name = the_one_given(attributes, integer_name, "classlabels_strings")
    try:
        return np.array(attributes[name], np.int64 if name == integer_name else TEXT)
    except OverflowError:
        raise ArgumentError(f"attribute {name!r} takes integers that fit in 64 bits") from None


def scoring_of_pair(base: Array, transform: str, labels: Array, threshold: float, total: float) -> Scoring:
    """Two classes with one sum between them.

    ONNX leaves the scores of such a model open, and exporters rely on ONNX Runtime's: a logistic transform
    takes the sum for a margin, and a softmax leaves it as it is.
    """
    if transform == "LOGISTIC":
        return Scoring(base, transform, labels=labels, threshold=0.0, pair_total=0.0)
    if transform.startswith("SOFTMAX"):
        transform = "NONE"
    return Scoring(base, transform, labels=labels, threshold=threshold, pair_total=total)


def no_base(name: str, columns: int | None) -> Array:
    """Zeros, for as many columns as the attribute `name` says that there are."""
    if columns is None or not 1 <= columns <= MOST_COLUMNS:
        raise ArgumentError(f"attribute {name!r} takes a count from 1 to {MOST_COLUMNS}, got {columns}")
    return np.zeros(columns)
