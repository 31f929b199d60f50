"""Real exports of scikit-learn, LightGBM and XGBoost, against those libraries' own predictions."""

import warnings
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import kernelbay

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ROWS, FEATURES = 300, 6
WORDS = np.array(["red", "green", "blue", "Fox", "hen", "a", "the", "über", "x_1", "42"])


def made(name, **options):
    """An estimator, by its place in its library. The libraries are imported only if these tests run."""
    module, _, kind = name.rpartition(".")
    library = module if module in ("lightgbm", "xgboost") else f"sklearn.{module}"
    estimator = getattr(import_module(library), kind)(**options)
    for option, value in {"random_state": 0, "n_jobs": 1}.items():
        if option in estimator.get_params():
            estimator.set_params(**{option: value})
    return estimator


def pipeline(*steps):
    return import_module("sklearn.pipeline").make_pipeline(
        *(made(step) if isinstance(step, str) else step for step in steps)
    )


def table(dtype, seed, missing=False):
    """Eighths, which every dtype holds exactly, so that no export's rounding moves a row across a split."""
    generator = np.random.default_rng(seed)
    x = np.round(generator.standard_normal((ROWS, FEATURES)) * 16)
    x = (x if np.dtype(dtype).kind == "i" else x / 8).astype(dtype)
    if missing:
        x[generator.random(x.shape) < 0.15] = np.nan
    return x


def targets(x, classes):
    """With no classes, a number."""
    x = np.nan_to_num(x.astype(float), nan=1.0) / np.nanstd(x.astype(float))
    score = (
        x[:, 0] - x[:, 1] * x[:, 2] + np.sin(3 * x[:, 3]) + 0.3 * np.random.default_rng(0).normal(size=len(x))
    )
    return np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score) if classes else score


def exported(estimator, feeds, **options):
    library = type(estimator).__module__.partition(".")[0]
    types = import_module(
        f"{'skl2onnx' if library == 'sklearn' else 'onnxmltools.convert'}.common.data_types"
    )
    kinds = {"float32": "Float", "float64": "Double", "int64": "Int64", "object": "String"}
    inputs = [
        (name, getattr(types, f"{kinds[x.dtype.name]}TensorType")([None, *x.shape[1:]]))
        for name, x in feeds.items()
    ]
    if library == "sklearn":
        return import_module("skl2onnx").convert_sklearn(estimator, initial_types=inputs, **options)
    return getattr(import_module("onnxmltools"), f"convert_{library}")(
        estimator, initial_types=inputs, **options
    )


def outputs_of(model, feeds, is_native=True):
    """The outputs, on which single rows must agree with the batch."""
    with warnings.catch_warnings(action="error", category=kernelbay.KernelbayWarning):
        loaded = kernelbay.Runtime(fallback="warn" if is_native else "allow").load(model)
        outputs = list(loaded.run(feeds).values())
        for row in range(3):
            alone = loaded.run({name: x[row : row + 1] for name, x in feeds.items()})
            for whole, single in zip(outputs, alone.values()):
                if len(whole) == len(next(iter(feeds.values()))):
                    assert single[0] == pytest.approx(whole[row], abs=1e-5)
    return outputs


def assert_predicts(estimator, x, feeds=None, is_native=True, tolerance=2e-5, **options):
    feeds = feeds or {"x": x}
    first, *rest = outputs_of(exported(estimator, feeds, **options), feeds, is_native)
    expected = estimator.predict(x)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(
            first.reshape(expected.shape), expected, atol=tolerance * abs(expected).max()
        )
        return
    assert first.ravel().tolist() == expected.tolist()
    if hasattr(estimator, "predict_proba"):
        scores = rest[0]
        if isinstance(scores, list):
            assert list(scores[0]) == estimator.classes_.tolist()
            scores = [list(row.values()) for row in scores]
        np.testing.assert_allclose(scores, estimator.predict_proba(x), atol=tolerance)


FEW = {"n_estimators": 15}
QUIET = {**FEW, "verbose": -1, "min_child_samples": 5}
ON_ANY_COLUMNS = {
    "forest": partial(made, "ensemble.RandomForestClassifier", n_estimators=16),
    "shallow forest": partial(made, "ensemble.ExtraTreesClassifier", max_depth=4, **FEW),
    "boosting": partial(made, "ensemble.GradientBoostingClassifier", **FEW),
    "logistic": partial(pipeline, "preprocessing.StandardScaler", "linear_model.LogisticRegression"),
    "SVC": lambda: pipeline("preprocessing.StandardScaler", made("svm.SVC", probability=True)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ON_ANY_COLUMNS)
def test_classifiers_of_scikit_learn(name, classes, dtype):
    x = table(dtype, 0)
    estimator = ON_ANY_COLUMNS[name]().fit(x, 10 * targets(x, classes))
    assert_predicts(estimator, table(dtype, 1), is_native=dtype == "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ensemble.RandomForestRegressor", FEW),
        ("ensemble.GradientBoostingRegressor", FEW),
        ("linear_model.Ridge", {}),
        ("svm.SVR", {}),
    ],
)
def test_regressors_of_scikit_learn(name, options, dtype):
    x = table(dtype, 0)
    assert_predicts(
        made(name, **options).fit(x, targets(x, 0)), table(dtype, 1), is_native=dtype == "float32"
    )


@pytest.mark.parametrize(
    ("name", "options", "classes"),
    [
        ("svm.SVC", {"kernel": "poly"}, 4),
        ("svm.SVC", {"kernel": "sigmoid"}, 2),
        ("svm.SVC", {"kernel": "linear"}, 3),
        ("svm.NuSVC", {}, 3),
        ("svm.LinearSVC", {}, 2),
        ("svm.OneClassSVM", {}, 2),
        ("linear_model.SGDClassifier", {"loss": "log_loss", "alpha": 0.1}, 3),
        ("tree.DecisionTreeClassifier", {}, 30),
        ("ensemble.AdaBoostClassifier", {"n_estimators": 4}, 3),
        ("ensemble.IsolationForest", {"n_estimators": 3}, 2),
        ("naive_bayes.GaussianNB", {}, 3),
        ("neighbors.KNeighborsRegressor", {"n_neighbors": 1}, 0),
    ],
)
def test_other_estimators(name, options, classes):
    x, other = (
        table("float32", seed) + np.random.default_rng(seed).random((ROWS, FEATURES), np.float32)
        for seed in (0, 1)
    )
    estimator = made(name, **options).fit(x, targets(x, classes))
    extra = {"options": {"optim": "cdist"}} if "neighbors" in name else {}
    assert_predicts(estimator, other, is_native=False, target_opset={"": 18, "ai.onnx.ml": 3}, **extra)


def test_text_labels_and_several_targets():
    x, other = table("float32", 0), table("float32", 1)
    assert_predicts(made("ensemble.RandomForestClassifier", **FEW).fit(x, WORDS[targets(x, 3)]), other)
    several = np.stack([targets(x, 0), x[:, 1], x[:, 2]], axis=1)
    assert_predicts(made("ensemble.RandomForestRegressor", **FEW).fit(x, several), other)


@pytest.mark.parametrize(
    ("classes", "dtype", "missing"),
    [
        *((classes, "float32", missing) for classes in (0, 2, 3) for missing in (False, True)),
        *((classes, "int64", False) for classes in (0, 2, 3)),
        (0, "float64", True),  # onnxmltools exports no classifier for float64
    ],
)
@pytest.mark.parametrize(("library", "options"), [("lightgbm.LGBM", QUIET), ("xgboost.XGB", FEW)])
def test_boosted_trees(library, options, classes, dtype, missing):
    x = table(dtype, 0, missing)
    estimator = made(library + ("Classifier" if classes else "Regressor"), **options).fit(
        x, targets(x, classes)
    )
    assert_predicts(estimator, table(dtype, 1, missing))


def test_missing_values_in_scikit_learn():
    x = table("float32", 0, missing=True)
    estimator = made("ensemble.HistGradientBoostingClassifier", max_iter=15).fit(x, targets(x, 3))
    assert_predicts(estimator, table("float32", 1, missing=True))


def test_categories_of_lightgbm():
    x, other = (abs(table("int64", seed)).astype(np.float32) % 12 for seed in (0, 1))
    estimator = made("lightgbm.LGBMClassifier", min_data_per_group=2, cat_smooth=1, **QUIET)
    estimator.fit(
        x,
        np.isin(x[:, 0], [1, 4, 5, 9]) ^ np.isin(x[:, 1], [0, 7, 8]) + np.int64(0),
        categorical_feature=[0, 1],
    )
    assert "==" in str(estimator.booster_.dump_model())
    assert_predicts(estimator, other)


@pytest.mark.parametrize(
    ("name", "options", "dtype", "missing"),
    [
        ("impute.SimpleImputer", {}, "float32", True),
        ("preprocessing.Binarizer", {"threshold": 0.5}, "float32", False),
        ("preprocessing.Normalizer", {"norm": "l1"}, "float32", False),
        ("preprocessing.RobustScaler", {}, "int64", False),
        ("preprocessing.MinMaxScaler", {}, "float64", False),
        ("preprocessing.OneHotEncoder", {"handle_unknown": "ignore", "sparse_output": False}, "int64", False),
        (
            "preprocessing.OrdinalEncoder",
            {"handle_unknown": "use_encoded_value", "unknown_value": -1},
            "int64",
            False,
        ),
        (
            "preprocessing.KBinsDiscretizer",
            {"encode": "onehot-dense", "strategy": "uniform"},
            "float32",
            False,
        ),
    ],
)
def test_transformers(name, options, dtype, missing):
    transformer, x = made(name, **options).fit(table(dtype, 0, missing)), table(dtype, 1, missing)
    (y,) = outputs_of(exported(transformer, {"x": x}), {"x": x}, is_native=False)
    np.testing.assert_allclose(y, transformer.transform(x), atol=1e-5)


def test_columns_of_text_and_of_numbers():
    def columns(seed, words):
        picked = np.random.default_rng(seed).choice(words, (2, ROWS, 1)).astype(object)
        return {"x": table("float32", seed), "first": picked[0], "second": picked[1]}

    feeds, other = columns(0, WORDS[:-1]), columns(1, WORDS)
    encoders = import_module("sklearn.compose").make_column_transformer(
        (made("preprocessing.StandardScaler"), list(range(FEATURES))),
        (made("preprocessing.OneHotEncoder", handle_unknown="ignore"), [FEATURES, FEATURES + 1]),
    )
    y = (targets(feeds["x"], 2) + (feeds["first"][:, 0] == "red")) % 2
    estimator = pipeline(encoders, "linear_model.LogisticRegression").fit(np.hstack([*feeds.values()]), y)
    assert_predicts(estimator, np.hstack([*other.values()]), other, is_native=False)


def sentences(seed):
    generator = np.random.default_rng(seed)
    plain = [word for word in WORDS if word.isascii() and len(word) > 1]
    return np.array(
        [", ".join(generator.choice(plain, generator.integers(12))) + "." for _ in range(ROWS)], object
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("TfidfVectorizer", {}),
        ("TfidfVectorizer", {"ngram_range": (1, 3), "sublinear_tf": False, "norm": "l1"}),
        ("CountVectorizer", {"ngram_range": (2, 2), "binary": True, "lowercase": False}),
    ],
)
def test_classifying_text(name, options):
    texts, other = sentences(0), sentences(1)
    estimator = pipeline(
        made(f"feature_extraction.text.{name}", **options), "linear_model.LogisticRegression"
    )
    estimator.fit(texts, [len(line) % 3 for line in texts])
    assert_predicts(estimator, other, {"x": other[:, None]}, is_native=False)


def test_hashing_features():
    hasher, x = (
        made("feature_extraction.FeatureHasher", n_features=7, input_type="string"),
        WORDS.astype(object)[:, None],
    )
    (y,) = outputs_of(exported(hasher.fit(x), {"x": x}), {"x": x}, is_native=False)
    np.testing.assert_array_equal(y, hasher.transform(x).toarray())


def test_a_dict_of_features():
    types, rows = import_module("skl2onnx.common.data_types"), [{"a": 1.0, "c": 2.5}, {"b": -1.0}, {"c": 0.5}]
    estimator = pipeline(made("feature_extraction.DictVectorizer", sparse=False), "linear_model.Ridge")
    estimator.fit(rows, [1, 2, 4])
    kind = types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([]))
    model = kernelbay.runtime.load(
        import_module("skl2onnx").convert_sklearn(estimator, initial_types=[("x", kind)])
    )
    got = [model.run({"x": row})["variable"].item() for row in rows]
    np.testing.assert_allclose(got, estimator.predict(rows), rtol=1e-5)
