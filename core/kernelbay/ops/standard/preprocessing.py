"""Operators that prepare numeric features: scaling, normalising, filling in, picking and joining them."""

from collections.abc import Iterator
from math import isnan, prod
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, Random, index, operator
from kernelbay.ops.ml.tables import DOMAIN, FEATURE_DTYPES, FLOAT32, floats, tables
from kernelbay.ops.op import Op
from kernelbay.tensors import STRING, Array, Spec, Tensor

_X = [Input("X", FEATURE_DTYPES)]


def _require_one_for_each_feature(x: Spec, name: str, count: int) -> None:
    if x.ndim == 0:
        raise ShapeError("X needs an axis of features")
    if count != 1 and count != x.shape[-1]:
        raise ShapeError(f"attribute {name!r} has {count} entries, but needs one, or one for each feature")


def _scaler_cases() -> Iterator[Case]:
    for shape in ((7, 3), (3,), (0, 3), (2, 4, 3)):
        yield Case(shape, offset=[1.5, 0, -20], scale=[0.25, 3, -1])
    yield Case((7, 5), offset=[2], scale=[0.1])
    yield Case((7, 2), offset=[2], scale=[0.1, 4])
    yield Case((5, 300), offset=np.linspace(-1, 1, 300), scale=np.linspace(1, 2, 300))


@operator(
    "Scaler",
    _X,
    domain=DOMAIN,
    attributes=tables("offset", "scale"),
    family="elementwise",
    cases=_scaler_cases,
)
def scaler(x: Spec, **attributes: Array | None) -> Spec:
    """(X - offset) · scale as float32, with an offset and a scale for each feature or for all."""
    for name in attributes:
        _require_one_for_each_feature(x, name, len(floats(attributes, name)))
    return Spec(x.shape, FLOAT32)


def _normalizer_cases() -> Iterator[Case]:
    for norm in ("MAX", "L1", "L2"):
        yield from (Case(shape, norm=norm) for shape in ((7, 5), (6,), (0, 3), (2, 0)))
        yield Case([[0, 0], [-4, 2], [-3, 0]], norm=norm)


@operator(
    "Normalizer",
    _X,
    domain=DOMAIN,
    attributes={"norm": Attribute("str", "MAX", ("MAX", "L1", "L2"))},
    family="reduction",
    cases=_normalizer_cases,
)
def normalizer(x: Spec, *, norm: str) -> Spec:
    """Each row as float32, divided by its greatest element or by its L1 or L2 norm, unless that is zero."""
    if x.ndim not in (1, 2):
        raise ShapeError("X needs the axes [rows, features] or [features]")
    return Spec(x.shape, FLOAT32)


def _binarized(emit: Emit, x: Tensor, *, threshold: float) -> Any:
    if x.dtype.kind == "i":
        above = emit(
            "Greater", emit(Op("Cast", to="float64"), x), np.array(np.float32(threshold), np.float64)
        )
    else:
        above = emit("Greater", x, np.array(np.float32(threshold), x.dtype))
    return emit(Op("Cast", to=x.dtype), above)


@operator(
    "Binarizer",
    _X,
    domain=DOMAIN,
    attributes={"threshold": Attribute("float", 0.0)},
    decompose=_binarized,
    cases=lambda: [Case((3, 5)), Case([-1, 0, 1, 2], threshold=1.0), Case([-1, 0, 1], threshold=-0.5)],
)
def binarizer(x: Spec, *, threshold: float) -> Spec:
    """1 where an element is above the threshold, and 0 elsewhere."""
    return x


def _imputation(x: Spec | Tensor, attributes: dict[str, Any]) -> tuple[str, float]:
    """The name of the list of values that suits the input's type, and the value that they replace."""
    if x.dtype.kind == "i":
        return "imputed_value_int64s", attributes["replaced_value_int64"]
    return "imputed_value_floats", attributes["replaced_value_float"]


def _imputed(emit: Emit, x: Tensor, **attributes: Any) -> Any:
    name, replaced = _imputation(x, attributes)
    stored = np.int64 if x.dtype.kind == "i" else np.float32
    if isnan(replaced):
        is_missing = emit("IsNaN", x)
    else:
        is_missing = emit("Equal", x, np.array(replaced, stored).astype(x.dtype))
    return emit("Where", is_missing, np.array(attributes[name], stored).astype(x.dtype), x)


def _imputer_cases() -> Iterator[Case]:
    values: dict[str, Any] = {"imputed_value_floats": [7.5, 8, 9], "imputed_value_int64s": [7, 8, 9]}
    yield Case([[0, 1, 0], [2, 0, 3]], **values)
    yield Case(Random((6, 3), -2, 2), replaced_value_float=np.nan, replaced_value_int64=-1, **values)
    yield Case([2, 1], imputed_value_floats=[5], imputed_value_int64s=[5], replaced_value_int64=1)


@operator(
    "Imputer",
    _X,
    domain=DOMAIN,
    attributes={
        "imputed_value_floats": Attribute("floats", None),
        "imputed_value_int64s": Attribute("ints", None),
        "replaced_value_float": Attribute("float", 0.0),
        "replaced_value_int64": Attribute("int", 0),
    },
    decompose=_imputed,
    cases=_imputer_cases,
)
def imputer(x: Spec, **attributes: Any) -> Spec:
    """X with a value, which may be NaN, replaced by one for each feature or by one for all."""
    name, _ = _imputation(x, attributes)
    _require_one_for_each_feature(x, name, len(attributes[name] or ()))
    return x


def _extracted(emit: Emit, x: Tensor, positions: Tensor) -> Any:
    if len(positions.shape) != 1:
        positions = emit(Op("Reshape", allowzero=1), positions, [prod(positions.shape)])
    picked = emit(Op("Gather", axis=-1), x, positions)
    return emit("Unsqueeze", picked, [0]) if len(x.shape) == 1 else picked


@operator(
    "ArrayFeatureExtractor",
    [Input("X", FEATURE_DTYPES + STRING), index("Y", ("int64",))],
    domain=DOMAIN,
    decompose=_extracted,
    cases=lambda: [Case((3, 5), [4, 0, 4]), Case((5,), [[1], [3]]), Case((2, 3, 4), np.int64(2))],
)
def array_feature_extractor(x: Spec, positions: Spec) -> Spec:
    """The elements at some positions along the last axis. The result has at least two axes."""
    if x.ndim == 0:
        raise ShapeError("X needs an axis of features")
    return Spec((*(x.shape[:-1] or (1,)), positions.size), x.dtype)


def _as_rows(x: Spec | Tensor) -> tuple[int, int]:
    if len(x.shape) < 2:
        return 1, prod(x.shape)
    return x.shape[0], prod(x.shape[1:])


def _vectorized(emit: Emit, *inputs: Tensor, inputdimensions: tuple[int, ...]) -> Any:
    parts = []
    for x, wanted in zip(inputs, inputdimensions):
        rows, width = _as_rows(x)
        part = emit(Op("Reshape", allowzero=1), emit(Op("Cast", to="float32"), x), [rows, width])
        if width > wanted:
            part = emit("Slice", part, [0], [wanted], [1])
        elif width < wanted:
            part = emit("Pad", part, [0, 0, 0, wanted - width])
        parts.append(part)
    return emit(Op("Concat", axis=1), *parts)


@operator(
    "FeatureVectorizer",
    [Input("X", FEATURE_DTYPES, group=None, variadic=True)],
    domain=DOMAIN,
    attributes={"inputdimensions": Attribute("ints")},
    decompose=_vectorized,
    cases=lambda: [Case((3, 2), (3, 4), (3, 1), inputdimensions=[2, 3, 2]), Case((4,), inputdimensions=[4])],
)
def feature_vectorizer(*inputs: Spec, inputdimensions: tuple[int, ...]) -> Spec:
    """The inputs side by side as float32, each cut or padded with zeros to its listed width."""
    if len(inputdimensions) != len(inputs) or min(inputdimensions) < 0:
        raise ArgumentError(f"inputdimensions needs a width for each input, got {list(inputdimensions)}")
    rows, _ = _as_rows(inputs[0])
    if any(_as_rows(x)[0] != rows for x in inputs):
        raise ShapeError("the inputs differ in their number of rows")
    return Spec((rows, sum(inputdimensions)), FLOAT32)


def _distance_cases() -> Iterator[Case]:
    yield from (Case((5, 4), (7, 4), metric=metric) for metric in ("sqeuclidean", "euclidean"))
    yield from (Case((0, 4), (7, 4)), Case((1, 1), (1, 1)), Case((2, 0), (3, 0)))


@operator(
    "CDist",
    [Input("A", ("float32", "float64")), Input("B", ("float32", "float64"))],
    domain="com.microsoft",
    attributes={"metric": Attribute("str", "sqeuclidean", ("sqeuclidean", "euclidean"))},
    family="product",
    work=lambda call: 3 * call.outputs[0].size * call.input(0).shape[1],
    cases=_distance_cases,
)
def distances(a: Spec, b: Spec, *, metric: str) -> Spec:
    """The distance from each row of A to each row of B, or its square."""
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ShapeError("A and B need to be matrices of one width")
    return Spec((a.shape[0], b.shape[0]), a.dtype)
