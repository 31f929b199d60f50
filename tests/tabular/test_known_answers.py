"""Small models with known answers, of kinds on which runtimes have been wrong."""

from statistics import NormalDist

import numpy as np
import pytest

import kernelbay
from kernelbay import Op
from onnx_helpers import parse
from tabular_helpers import CLASSIFIER, ENSEMBLE, ML, REGRESSOR, assert_same, results, text

F = np.float32
BOTH_SIDES = F([[0], [1]])


def sigmoid(x):
    return F(1 / (1 + np.exp(-np.array(x))))


COIN_TOSSES = {
    "kernel_params": [0.0] * 3,
    "classlabels_ints": [0, 1, 2],
    "vectors_per_class": [1, 1, 1],
    "support_vectors": [0.0] * 3,
    "coefficients": [0.0] * 6,
    "rho": [0.0] * 3,
    "prob_a": [0.0] * 3,
    "prob_b": [0.0] * 3,
}
BOTH_CLASSES = {
    "class_treeids": [0] * 4,
    "class_nodeids": [1, 1, 2, 2],
    "class_ids": [0, 1, 0, 1],
    "class_weights": [0.25, 0.75, 0.875, 0.125],
}
NOT_EQUAL = {"nodes_modes": ["BRANCH_NEQ", "LEAF", "LEAF"]}

# The operator, its attributes, the input and the outputs.
CASES = {
    "a missing value takes the false branch": ("TreeEnsembleRegressor", REGRESSOR, F([[np.nan]]), [F([[2]])]),
    "a missing value does so at BRANCH_NEQ too": (
        "TreeEnsembleRegressor",
        REGRESSOR | NOT_EQUAL,
        F([[np.nan], [3]]),
        [F([[2], [-1]])],
    ),
    "base values as a tensor": (
        "TreeEnsembleRegressor",
        REGRESSOR | {"base_values_as_tensor": F([100])},
        BOTH_SIDES,
        [F([[99], [102]])],
    ),
    "float64 is not rounded before it is compared": (
        "TreeEnsembleRegressor",
        REGRESSOR,
        np.array([[0.5], [0.5 + 1e-12]]),
        [F([[-1], [2]])],
    ),
    "one target gets its logistic transform": (
        "TreeEnsemble",
        ENSEMBLE | {"post_transform": 2},
        BOTH_SIDES,
        [sigmoid([[-1], [2]])],
    ),
    "probit is exact": (
        "TreeEnsembleRegressor",
        REGRESSOR | {"post_transform": "PROBIT", "target_weights": [0.0, 0.9921875]},
        BOTH_SIDES,
        [F([[-np.inf], [NormalDist().inv_cdf(0.9921875)]])],
    ),
    "a margin's label is its sign": (
        "TreeEnsembleClassifier",
        CLASSIFIER,
        BOTH_SIDES,
        [np.array([5, 7]), F([[2, -2], [-0.25, 0.25]])],
    ),
    "a positive margin is no probability": (
        "TreeEnsembleClassifier",
        CLASSIFIER | {"class_weights": [0.25, 1.0], "post_transform": "LOGISTIC"},
        BOTH_SIDES,
        [np.array([7, 7]), sigmoid([[-0.25, 0.25], [-1, 1]])],
    ),
    "a probability wins above a half": (
        "TreeEnsembleClassifier",
        CLASSIFIER | {"class_weights": [0.5, 0.75]},
        BOTH_SIDES,
        [np.array([5, 7]), F([[0.5, 0.5], [0.25, 0.75]])],
    ),
    "the higher of two weighted classes wins": (
        "TreeEnsembleClassifier",
        CLASSIFIER | BOTH_CLASSES,
        BOTH_SIDES,
        [np.array([7, 5]), F([[0.25, 0.75], [0.875, 0.125]])],
    ),
    "no intercepts": ("LinearRegressor", {"coefficients": [1.0, 2.0]}, F([[1, 2]]), [F([[5]])]),
    "three classes of coin tosses": (
        "SVMClassifier",
        COIN_TOSSES,
        F([[0]]),
        [np.array([2]), F([[1 / 3] * 3])],
    ),
    "the greatest element is not the largest": (
        "Normalizer",
        {"norm": "MAX"},
        F([[-4, 2], [-1, 0]]),
        [F([[-2, 1], [-1, 0]])],
    ),
    "squares do not overflow": ("Normalizer", {"norm": "L2"}, F([[3e30, -4e30]]), [F([[0.6, -0.8]])]),
    "integers are scaled as floats": (
        "Scaler",
        {"offset": [2.0], "scale": [0.25]},
        np.array([[1], [5]]),
        [F([[-0.25], [0.75]])],
    ),
    "the last of equal keys counts": (
        "LabelEncoder",
        {"keys_floats": [1.0, np.nan, 1.0, 0.0], "values_int64s": [3, 4, 5, 6]},
        F([1, -np.nan, -0.0, 2]),
        [np.array([5, 4, 6, -1])],
    ),
    "a NaN is of no category": (
        "OneHotEncoder",
        {"cats_int64s": [0, 1]},
        F([np.nan, 1.5, np.inf]),
        [F([[0, 0], [0, 1], [0, 0]])],
    ),
}


@pytest.mark.parametrize(("op", "attributes", "x", "expected"), CASES.values(), ids=CASES)
def test_in_a_model(runtime, op, attributes, x, expected):
    assert_same(results(runtime, op, x, attributes, len(expected)), expected, 1e-6)


@pytest.mark.parametrize(("op", "attributes", "x", "expected"), CASES.values(), ids=CASES)
def test_as_an_operator(runtime, op, attributes, x, expected):
    got = runtime.run(Op(op, domain=ML, **attributes), [x])
    assert_same(got if isinstance(got, tuple) else [got], expected, 1e-6)


def test_a_tied_forest_gives_the_first_class(runtime):
    """Five votes of 0.1, as float32, are a little over a half."""
    trees = range(10)
    forest = {
        "classlabels_int64s": [0, 1],
        "nodes_treeids": trees,
        "nodes_modes": ["LEAF"] * 10,
        "nodes_values": [0.0] * 10,
        "class_treeids": trees,
        "class_weights": [0.1, 0.0] * 5,
    }
    for name in ("nodeids", "featureids", "truenodeids", "falsenodeids"):
        forest[f"nodes_{name}"] = [0] * 10
    forest["class_nodeids"] = forest["class_ids"] = [0] * 10
    assert results(runtime, "TreeEnsembleClassifier", F([[0]]), forest, 2)[0].tolist() == [0]


def test_category_mapper(ref):
    table = {"cats_strings": ["a", "b"], "cats_int64s": [5, 6]}
    assert results(ref, "CategoryMapper", text(["b", "?"]), table)[0].tolist() == [6, -1]
    assert results(ref, "CategoryMapper", np.array([5, 0]), table)[0].tolist() == ["a", "_Unused"]


def test_text_counts():
    model = parse("""g (string[N] x) => (float[] y) {
        lower = StringNormalizer<case_change_action="LOWER", locale="C">(x)
        tokens = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z]+">(lower)
        y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
            ngram_counts=[0], ngram_indexes=[0, 1], pool_strings=["red", "fox"]>(tokens) }""")
    y = kernelbay.runtime.load(model).run({"x": text(["Red fox red", "fox"])})["y"]
    assert_same([y], [F([[2, 1], [0, 1]])], 0)


def test_lower_case_is_that_of_scikit_learn(ref):
    texts = np.array(["İstanbul", "ΟΔΟΣ"], object)
    lowered = ref.run(Op("StringNormalizer", case_change_action="LOWER"), [texts])
    assert lowered.tolist() == ["i\u0307stanbul", "οδος"]
