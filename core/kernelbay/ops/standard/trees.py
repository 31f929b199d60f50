"""Tree ensembles. `ops/ml/forest.py` says what their attributes mean."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, operator
from kernelbay.ops.ml.forest import AGGREGATES, Forest, features_read, forest_scoring, too_few_features
from kernelbay.ops.ml.scoring import POST_TRANSFORM, TRANSFORMS
from kernelbay.ops.ml.tables import DOMAIN, FEATURE_DTYPES, Attributes, rows_and_features, tables
from kernelbay.tensors import Spec

_NODES = tables(
    "nodes_treeids",
    "nodes_nodeids",
    "nodes_modes",
    "nodes_featureids",
    "nodes_values",
    "nodes_values_as_tensor",
    "nodes_truenodeids",
    "nodes_falsenodeids",
    "nodes_missing_value_tracks_true",
    "nodes_hitrates",
    "nodes_hitrates_as_tensor",
    "base_values",
    "base_values_as_tensor",
)
# Narrow, so that integer features meet the examples' thresholds and sets.
_ROWS = Random((21, 5), -2, 2)
_ONE_ROW, _NO_ROWS = Random((1, 4), -2, 2), (0, 4)


def _checked_rows(x: Spec, attributes: Attributes) -> int:
    rows, features = rows_and_features(x)
    needed = features_read(attributes)
    if features < needed:
        raise ShapeError(too_few_features(needed, features))
    return rows


def _regressor_cases() -> Iterator[Case]:
    from kernelbay.ops.ml.examples import by_identifier

    yield from (Case(x, n_targets=1, **by_identifier("target", 11, 1)) for x in (_ROWS, _ONE_ROW, _NO_ROWS))
    yield Case(Random((4,), -2, 2), n_targets=1, post_transform="LOGISTIC", **by_identifier("target", 3, 1))
    for aggregate in AGGREGATES:
        trees = by_identifier("target", 9, targets=3)
        yield Case(_ROWS, n_targets=3, aggregate_function=aggregate, base_values=[1, -2, 0.5], **trees)
    yield Case(_ROWS, n_targets=9, **by_identifier("target", 5, targets=9, votes_per_leaf=9))
    yield Case(_ROWS, n_targets=40, **by_identifier("target", 5, targets=40, votes_per_leaf=2))


@operator(
    "TreeEnsembleRegressor",
    [Input("X", FEATURE_DTYPES)],
    domain=DOMAIN,
    attributes={
        "n_targets": Attribute("int", None),
        "aggregate_function": Attribute("str", "SUM", AGGREGATES),
        "post_transform": POST_TRANSFORM,
        **_NODES,
        **tables(
            "target_treeids", "target_nodeids", "target_ids", "target_weights", "target_weights_as_tensor"
        ),
    },
    validate=partial(Forest.of, "TreeEnsembleRegressor"),
    family="reduction",
    cases=_regressor_cases,
)
def tree_ensemble_regressor(x: Spec, **attributes: Any) -> list[Spec]:
    """For each row and target, the combined weights of the leaves that the row reaches."""
    return forest_scoring("TreeEnsembleRegressor", attributes).outputs(_checked_rows(x, attributes))


def _classifier_cases() -> Iterator[Case]:
    from kernelbay.ops.ml.examples import by_identifier

    two: dict[str, Any] = {"classlabels_int64s": [-4, 9]}
    three: dict[str, Any] = {"classlabels_int64s": [30, 10, 20]}
    shares, margins = by_identifier("class", 10, 1, weights=(0, 0.1)), by_identifier("class", 10, 1)
    yield from (Case(x, **two, **shares) for x in (_ROWS, _ONE_ROW, _NO_ROWS))
    yield Case(_ROWS, **two, **margins)
    yield Case(_ROWS, post_transform="LOGISTIC", base_values=[0.25], **two, **margins)
    for transform in TRANSFORMS:
        yield Case(
            _ROWS, post_transform=transform, **three, **by_identifier("class", 4, 3, weights=(0.01, 0.2))
        )
    yield Case(_ROWS, base_values=[0.5, 0, -1], **three, **by_identifier("class", 9, 3, votes_per_leaf=3))
    yield Case(_ROWS, outputs=1, **two, **by_identifier("class", 3, 2))
    yield Case(_ROWS, classlabels_strings=["no", "yes"], **shares)


@operator(
    "TreeEnsembleClassifier",
    [Input("X", FEATURE_DTYPES)],
    domain=DOMAIN,
    attributes={
        "classlabels_int64s": Attribute("ints", None),
        "classlabels_strings": Attribute("strs", None),
        "post_transform": POST_TRANSFORM,
        **_NODES,
        **tables("class_treeids", "class_nodeids", "class_ids", "class_weights", "class_weights_as_tensor"),
    },
    validate=partial(Forest.of, "TreeEnsembleClassifier"),
    outputs=2,
    family="reduction",
    cases=_classifier_cases,
)
def tree_ensemble_classifier(x: Spec, **attributes: Any) -> list[Spec]:
    """Each row's class and its scores, from the weights of the leaves that the row reaches."""
    return forest_scoring("TreeEnsembleClassifier", attributes).outputs(_checked_rows(x, attributes))


def _ensemble_cases() -> Iterator[Case]:
    from kernelbay.ops.ml.examples import by_position

    yield from (Case(x, **by_position(11, 1)) for x in (_ROWS, _ONE_ROW, _NO_ROWS))
    for aggregate in range(len(AGGREGATES)):
        yield Case(_ROWS, aggregate_function=aggregate, **by_position(5, 3))
    for transform in range(1, len(TRANSFORMS)):
        yield Case(_ROWS, aggregate_function=0, post_transform=transform, **by_position(4, 2))


@operator(
    "TreeEnsemble",
    [Input("X", ("float32", "float64", "float16"))],
    domain=DOMAIN,
    attributes={
        "n_targets": Attribute("int", None),
        "aggregate_function": Attribute("int", 1, tuple(range(len(AGGREGATES)))),
        "post_transform": Attribute("int", 0, tuple(range(len(TRANSFORMS)))),
        **tables(
            "tree_roots",
            "nodes_modes",
            "nodes_featureids",
            "nodes_splits",
            "nodes_truenodeids",
            "nodes_trueleafs",
            "nodes_falsenodeids",
            "nodes_falseleafs",
            "nodes_missing_value_tracks_true",
            "nodes_hitrates",
            "membership_values",
            "leaf_targetids",
            "leaf_weights",
        ),
    },
    validate=partial(Forest.of, "TreeEnsemble"),
    family="reduction",
    cases=_ensemble_cases,
)
def tree_ensemble(x: Spec, **attributes: Any) -> list[Spec]:
    """As TreeEnsembleRegressor, in the input's precision and with tests of membership in a set."""
    return forest_scoring("TreeEnsemble", attributes).outputs(_checked_rows(x, attributes), x.dtype)
