"""The tabular and text models of `tabular.py`: trained on made-up data, exported once and kept in a cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zoo import FOLDER

FEATURES, TRAINING_ROWS, TREES = 30, 5000, 100
TEXT_COLUMNS, NUMBER_COLUMNS, CATEGORIES = 3, 10, 12
VOCABULARY, WORDS_PER_TEXT = 2000, 40
Feeds = dict[str, Any]


def numbers(rows: int, seed: int) -> Feeds:
    return {"x": np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)}


def mixed_columns(rows: int, seed: int) -> Feeds:
    generator = np.random.default_rng(seed)
    feeds = {"x": generator.standard_normal((rows, NUMBER_COLUMNS), np.float32)}
    for column in range(TEXT_COLUMNS):
        chosen = generator.integers(CATEGORIES, size=rows)
        feeds[f"text{column}"] = np.array([[f"category {number}"] for number in chosen], object)
    return feeds


def texts(rows: int, seed: int) -> Feeds:
    """Words are as frequent as Zipf's law has them, and each text starts with a capital."""
    ranks = np.random.default_rng(seed).zipf(1.2, (rows, WORDS_PER_TEXT)) % VOCABULARY
    lines = (" ".join(f"word{rank}" for rank in row).capitalize() + "." for row in ranks)
    return {"x": np.array([[line] for line in lines], object)}


def _classes(x: Any, count: int = 2) -> Any:
    """Noisy classes that depend on products of the columns, so that trees have something to learn."""
    generator = np.random.default_rng(1)
    score = x @ generator.standard_normal(x.shape[1]) + 3 * x[:, 0] * x[:, 1] + 3 * np.sin(2 * x[:, 2])
    score += generator.standard_normal(len(x))
    return np.searchsorted(np.quantile(score, np.arange(1, count) / count), score)


def _from_scikit_learn(estimator: Any, feeds: Feeds, zipmap: bool) -> Any:
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    types = [
        (name, (StringTensorType if value.dtype == object else FloatTensorType)([None, value.shape[1]]))
        for name, value in feeds.items()
    ]
    classifier = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    return convert_sklearn(estimator, initial_types=types, options={id(classifier): {"zipmap": zipmap}})


def _fitted(estimator: Any, classes: int = 2, rows: int = TRAINING_ROWS) -> Any:
    x = numbers(rows, seed=0)["x"]
    return estimator.fit(x, _classes(x, classes))


def _forest(zipmap: bool, classes: int = 2) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    forest = _fitted(RandomForestClassifier(TREES, random_state=0), classes)
    return _from_scikit_learn(forest, numbers(1, seed=0), zipmap)


def _lightgbm(zipmap: bool, classes: int = 2) -> Any:
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    booster = _fitted(LGBMClassifier(n_estimators=TREES, random_state=0, verbose=-1), classes)
    return convert_lightgbm(booster, initial_types=[("x", FloatTensorType([None, FEATURES]))], zipmap=zipmap)


def _xgboost(zipmap: bool) -> Any:
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost import XGBClassifier

    booster = _fitted(XGBClassifier(n_estimators=TREES, random_state=0))
    return convert_xgboost(booster, initial_types=[("x", FloatTensorType([None, FEATURES]))])


def _logistic(zipmap: bool) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = _fitted(make_pipeline(StandardScaler(), LogisticRegression()))
    return _from_scikit_learn(pipeline, numbers(1, seed=0), zipmap)


def _support_vectors(zipmap: bool) -> Any:
    from sklearn.svm import SVC

    machine = _fitted(SVC(probability=True, random_state=0), classes=3, rows=500)
    return _from_scikit_learn(machine, numbers(1, seed=0), zipmap)


def _one_hot(zipmap: bool) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    feeds = mixed_columns(TRAINING_ROWS, seed=0)
    columns = make_column_transformer(
        (StandardScaler(), list(range(NUMBER_COLUMNS))),
        (OneHotEncoder(handle_unknown="ignore"), list(range(NUMBER_COLUMNS, NUMBER_COLUMNS + TEXT_COLUMNS))),
    )
    pipeline = make_pipeline(columns, LogisticRegression())
    pipeline.fit(np.hstack(list(feeds.values())), _classes(feeds["x"]))
    return _from_scikit_learn(pipeline, feeds, zipmap)


def _tf_idf(zipmap: bool) -> Any:
    from onnx.helper import make_attribute
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    feeds = texts(1000, seed=0)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    pipeline.fit(feeds["x"].ravel(), [text.count("word2 ") % 2 for text in feeds["x"].ravel()])
    model = _from_scikit_learn(pipeline, feeds, zipmap)
    # ONNX Runtime refuses the default, en_US.UTF-8, on a system that has not generated that locale.
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":
            node.attribute.append(make_attribute("locale", "C"))
    return model


class TabularModel(NamedTuple):
    export: Callable[[bool], Any]
    """Trains the model, and gives it as ONNX with or without a ZipMap."""
    feeds: Callable[[int, int], Feeds]
    has_zipmap: bool = True


MODELS = {
    "random forest": TabularModel(_forest, numbers),
    "random forest, 5 classes": TabularModel(partial(_forest, classes=5), numbers),
    "LightGBM": TabularModel(_lightgbm, numbers),
    "LightGBM, 5 classes": TabularModel(partial(_lightgbm, classes=5), numbers),
    "XGBoost": TabularModel(_xgboost, numbers, has_zipmap=False),
    "scaler and logistic regression": TabularModel(_logistic, numbers),
    "SVC, 3 classes": TabularModel(_support_vectors, numbers),
    "one-hot text and logistic regression": TabularModel(_one_hot, mixed_columns),
    "TF-IDF and logistic regression": TabularModel(_tf_idf, texts),
}


def fetch(name: str, zipmap: bool) -> Path:
    path = FOLDER / "tabular" / f"{name}{' with ZipMap' if zipmap else ''}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(MODELS[name].export(zipmap).SerializeToString())
    return path
