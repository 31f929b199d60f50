"""Operators that shift and scale their input by its statistics."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, operator
from kernelbay.ops.onnx_types import as_dtype
from kernelbay.ops.shapes import broadcasts_to, normal_axis
from kernelbay.tensors import FLOATS, Spec

_EPSILON = {"epsilon": Attribute("float", 1e-5)}
_STASH_TYPE = {"stash_type": Attribute("int", 1, (1, 10, 11, 16))}  # ONNX's numbers for the float types
_FROM_AXIS = {"axis": Attribute("int", -1), **_EPSILON, **_STASH_TYPE}
_ROWS = [(1,), (7,), (3, 16), (5, 33), (2, 3, 130), (0, 4)]


def _require_broadcast(x: Spec, **others: Spec | None) -> None:
    for name, other in others.items():
        if other and not broadcasts_to(other.shape, x.shape):
            raise ShapeError(f"{name} must broadcast to the shape of X")


def _rms_cases() -> Iterator[Case]:
    yield from (Case(shape, shape[-1:]) for shape in _ROWS)
    yield from (Case((2, 3, 5), (3, 5), axis=1), Case((2, 3, 5), (2, 3, 5), axis=-3, epsilon=0.5))
    yield from (Case((2, 3, 5), (5,), axis=1), Case((2, 3, 5), (3, 1)), Case((2, 5), ()))


def _layer_cases() -> Iterator[Case]:
    yield from _rms_cases()
    yield from (Case(shape, shape[-1:], shape[-1:]) for shape in _ROWS)
    yield from (Case((2, 3, 5), (3, 5), (3, 5), axis=1, outputs=outputs) for outputs in (1, 2, 3))
    yield from (Case((2, 3, 5), (5,), (2, 1, 5)), Case(Random((3, 24), 100, 108), (24,), (24,)))


@operator(
    "LayerNormalization",
    [Input("X", FLOATS), Input("Scale", FLOATS), Input("B", FLOATS, optional=True)],
    attributes=_FROM_AXIS,
    family="reduction",
    cases=_layer_cases,
)
def layer_normalization(
    x: Spec, scale: Spec, bias: Spec | None, *, axis: int, stash_type: int, outputs: int, **_: Any
) -> list[Spec]:
    """(X - mean) / deviation · Scale + B over the axes from `axis` on; also the mean and 1 / deviation."""
    axis = normal_axis(axis, x.ndim)
    _require_broadcast(x, Scale=scale, B=bias)
    if outputs == 1:
        return [x]
    statistic = Spec((*x.shape[:axis], *[1] * (x.ndim - axis)), as_dtype(stash_type))
    return [x, statistic, statistic]


@operator(
    "RMSNormalization",
    [Input("X", FLOATS), Input("scale", FLOATS)],
    attributes=_FROM_AXIS,
    family="reduction",
    cases=_rms_cases,
)
def rms_normalization(x: Spec, scale: Spec, *, axis: int, **_: Any) -> Spec:
    """X over its root mean square across the axes from `axis` on, times scale."""
    normal_axis(axis, x.ndim)
    _require_broadcast(x, scale=scale)
    return x
