"""Operators that draw random numbers. One seed always gives the same; `graph/seeds.py` moves a node's on."""

from math import isfinite
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, OpDefinition, Random, operator, static
from kernelbay.ops.onnx_types import one_of
from kernelbay.ops.shapes import require_scalar, scalar
from kernelbay.tensors import BOOL, FLOAT8, FLOATS, INDICES, NUMBERS, WIDE, DType, Shape, Spec

_SEED = {"seed": Attribute("float", None)}
_OPTIONAL_DTYPE = {"dtype": Attribute("dtype", None)}
_SHAPES = [(1,), (0, 2), (3, 11)]


def _distribution(name: str, words: str, **defaults: float) -> tuple[OpDefinition, OpDefinition]:
    """The operator that takes a shape, and the one that takes a tensor of that shape."""
    parameters = {key: Attribute("float", default) for key, default in defaults.items()} | _SEED

    def of_shape(*, shape: Shape, dtype: DType, **given: Any) -> Spec:
        if any(size < 0 for size in shape):
            raise ShapeError("shape cannot have a negative entry")
        if not all(isfinite(given[key]) for key in defaults):
            raise ArgumentError(f"{' and '.join(defaults)} must be finite")
        return Spec(shape, one_of(dtype, FLOATS, "dtype"))

    def like(x: Spec, *, dtype: DType | None, **given: Any) -> Spec:
        return of_shape(shape=x.shape, dtype=x.dtype if dtype is None else dtype, **given)

    of_shape.__doc__ = f"A tensor of a given shape, drawn from {words}."
    like.__doc__ = f"A tensor of the input's shape, drawn from {words}."
    return (
        operator(
            name,
            [],
            attributes={
                "shape": Attribute("ints"),
                "dtype": Attribute("dtype", np.dtype("f4")),
                **parameters,
            },
            family="random",
            cases=lambda: (Case(shape=shape, seed=1.0) for shape in _SHAPES),
        )(of_shape),
        operator(
            f"{name}Like",
            [Input("input", WIDE)],
            attributes=_OPTIONAL_DTYPE | parameters,
            family="random",
            cases=lambda: (Case(shape, dtype="float32", seed=1.0) for shape in _SHAPES),
        )(like),
    )


normal, normal_like = _distribution("RandomNormal", "a normal distribution", mean=0.0, scale=1.0)
uniform, uniform_like = _distribution("RandomUniform", "the range from low to high", low=0.0, high=1.0)


@operator(
    "Bernoulli",
    [Input("input", FLOATS)],
    attributes=_OPTIONAL_DTYPE | _SEED,
    family="random",
    cases=lambda: (Case(Random(shape, 0, 1), dtype=dtype) for shape in _SHAPES for dtype in (None, "bool")),
)
def bernoulli(x: Spec, *, dtype: DType | None, seed: float | None) -> Spec:
    """1 with the probability that each element gives, and otherwise 0."""
    return Spec(x.shape, x.dtype if dtype is None else one_of(dtype, NUMBERS + BOOL, "dtype"))


@operator(
    "Multinomial",
    [Input("input", FLOATS)],
    attributes={"dtype": Attribute("dtype", np.dtype(np.int32)), "sample_size": Attribute("int", 1), **_SEED},
    family="random",
    cases=lambda: [Case((3, 5)), Case((2, 1), sample_size=7, dtype="int64")],
)
def multinomial(x: Spec, *, dtype: DType, sample_size: int, seed: float | None) -> Spec:
    """Classes drawn for each row, which holds their log-probabilities up to a constant."""
    if x.ndim != 2 or x.shape[1] == 0:
        raise ShapeError("input must be [batch, classes], with at least one class")
    if sample_size < 0:
        raise ArgumentError(f"sample_size cannot be negative, got {sample_size}")
    return Spec((x.shape[0], sample_size), one_of(dtype, INDICES, "dtype"))


@operator(
    "Dropout",
    [
        Input("data", FLOATS + FLOAT8),
        static("ratio", FLOATS + FLOAT8, optional=True),
        static("training_mode", BOOL, optional=True),
    ],
    attributes={"seed": Attribute("int", None)},
    family="random",
    cases=lambda: [Case(()), Case((3, 11), 0.5, outputs=2), Case((3, 11), 0.25, True, outputs=2, seed=1)],
)
def dropout(data: Spec, ratio: Spec | None, training: Spec | None, *, seed: int | None) -> list[Spec]:
    """The input; in training mode, with a share zeroed and the rest scaled up. Also which were kept."""
    require_scalar(ratio, "ratio")
    if training and scalar(training, "training_mode") and ratio and not 0 <= scalar(ratio, "ratio") < 1:
        raise ArgumentError("ratio must be at least 0 and below 1")
    return [data, Spec(data.shape, np.dtype(bool))]
