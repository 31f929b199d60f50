"""Linear models and support vector machines. `ops/ml/linear.py` says what their attributes mean."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, operator
from kernelbay.ops.ml.linear import LinearModel, SupportVectorMachine
from kernelbay.ops.ml.scoring import POST_TRANSFORM
from kernelbay.ops.ml.tables import DOMAIN, FEATURE_DTYPES, rows_and_features, tables
from kernelbay.tensors import Spec

_X = [Input("X", FEATURE_DTYPES)]
_LABELS = {"classlabels_ints": Attribute("ints", None), "classlabels_strings": Attribute("strs", None)}
_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
_MACHINE = {
    "kernel_type": Attribute("str", "LINEAR", _KERNELS),
    "post_transform": POST_TRANSFORM,
    **tables("kernel_params", "support_vectors", "coefficients", "rho"),
}


def _outputs(x: Spec, model: LinearModel | SupportVectorMachine) -> list[Spec]:
    rows, features = rows_and_features(x)
    if features != model.features:
        raise ShapeError(f"the model takes {model.features} features")
    return model.scoring.outputs(rows)


def _rows(features: int, rows: int = 11) -> Random:
    return Random((rows, features), -2, 2)


def _numbers(count: int) -> list[float]:
    numbers: list[float] = np.random.default_rng(count).uniform(-1, 1, count).tolist()
    return numbers


def _weights(sums: int, features: int) -> dict[str, Any]:
    return {"coefficients": _numbers(sums * features), "intercepts": _numbers(sums)}


def _linear_regressor_cases() -> Iterator[Case]:
    yield from (Case(x, **_weights(1, 3)) for x in (_rows(3), _rows(3, 1), _rows(3, 0), Random((3,), -2, 2)))
    yield Case(_rows(2), coefficients=[1.0, 2.0])
    for targets, features in ((2, 16), (3, 37), (21, 5), (35, 70)):
        yield Case(_rows(features), targets=targets, **_weights(targets, features))
    yield Case(_rows(1), post_transform="PROBIT", coefficients=[0.2], intercepts=[0.5])


@operator(
    "LinearRegressor",
    _X,
    domain=DOMAIN,
    attributes={
        "targets": Attribute("int", 1),
        "post_transform": POST_TRANSFORM,
        **tables("coefficients", "intercepts"),
    },
    validate=partial(LinearModel.of, "LinearRegressor"),
    family="product",
    cases=_linear_regressor_cases,
)
def linear_regressor(x: Spec, **attributes: Any) -> list[Spec]:
    """For each row and target, a weighted sum of the features."""
    return _outputs(x, LinearModel.of("LinearRegressor", attributes))


def _linear_classifier_cases() -> Iterator[Case]:
    for transform in ("NONE", "LOGISTIC", "SOFTMAX"):
        yield Case(_rows(5), classlabels_ints=[7, 3], post_transform=transform, **_weights(1, 5))
        yield Case(_rows(19), classlabels_ints=[50, 10, 30], post_transform=transform, **_weights(3, 19))
    yield Case(_rows(5, 1), outputs=1, classlabels_ints=[0, 10], **_weights(2, 5))
    yield Case(_rows(5), classlabels_strings=["no", "yes"], **_weights(2, 5))


@operator(
    "LinearClassifier",
    _X,
    domain=DOMAIN,
    attributes={
        **_LABELS,
        "multi_class": flag(0),  # it only records how the model was trained
        "post_transform": POST_TRANSFORM,
        **tables("coefficients", "intercepts"),
    },
    validate=partial(LinearModel.of, "LinearClassifier"),
    outputs=2,
    family="product",
    cases=_linear_classifier_cases,
)
def linear_classifier(x: Spec, **attributes: Any) -> list[Spec]:
    """Each row's class and its scores, from a weighted sum of the features for each class."""
    return _outputs(x, LinearModel.of("LinearClassifier", attributes))


def _machine(kernel: str, vectors: int, features: int, classes: int = 2) -> dict[str, Any]:
    return {
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3],
        "support_vectors": _numbers(vectors * features),
        "coefficients": _numbers((classes - 1) * vectors),
        "rho": _numbers(classes * (classes - 1) // 2),
    }


def _svm_regressor_cases() -> Iterator[Case]:
    yield from (Case(_rows(3), n_supports=19, **_machine(kernel, 19, 3)) for kernel in _KERNELS)
    yield from (Case(_rows(5, rows), n_supports=32, **_machine("RBF", 32, 5)) for rows in (0, 1))
    yield Case(_rows(3), n_supports=7, one_class=1, **_machine("RBF", 7, 3))
    yield from (Case(_rows(3), one_class=one, coefficients=_numbers(3), rho=[0.3]) for one in (0, 1))


@operator(
    "SVMRegressor",
    _X,
    domain=DOMAIN,
    attributes={**_MACHINE, "n_supports": Attribute("int", 0), "one_class": flag(0)},
    validate=partial(SupportVectorMachine.of, "SVMRegressor"),
    family="product",
    cases=_svm_regressor_cases,
)
def svm_regressor(x: Spec, **attributes: Any) -> list[Spec]:
    """For each row, a weighted sum of its likeness to the support vectors; for one class, that sum's sign."""
    return _outputs(x, SupportVectorMachine.of("SVMRegressor", attributes))


def _svm_classifier_cases() -> Iterator[Case]:
    for counts in ([4, 9], [3, 0, 17, 2]):
        classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
        machine = _machine("RBF", sum(counts), 3, classes)
        machine |= {"vectors_per_class": counts, "classlabels_ints": range(0, 10 * classes, 10)}
        yield Case(_rows(3), **machine)
        yield Case(_rows(3), post_transform="LOGISTIC", **machine)
        yield Case(_rows(3), prob_a=[-2.0] * pairs, prob_b=_numbers(pairs), **machine)
    yield Case(
        _rows(3, 1), outputs=1, vectors_per_class=[1, 2], classlabels_ints=[5, 0], **_machine("POLY", 3, 3)
    )
    yield Case(_rows(3), vectors_per_class=[1, 2], classlabels_strings=["a", "b"], **_machine("LINEAR", 3, 3))
    yield Case(_rows(2), classlabels_ints=[0, 10, 20], coefficients=_numbers(6), rho=[0.5])


@operator(
    "SVMClassifier",
    _X,
    domain=DOMAIN,
    attributes={**_MACHINE, **_LABELS, **tables("vectors_per_class", "prob_a", "prob_b")},
    validate=partial(SupportVectorMachine.of, "SVMClassifier"),
    outputs=2,
    family="product",
    cases=_svm_classifier_cases,
)
def svm_classifier(x: Spec, **attributes: Any) -> list[Spec]:
    """Each row's class, by a vote between each pair of classes, and the decisions or the probabilities."""
    return _outputs(x, SupportVectorMachine.of("SVMClassifier", attributes))
