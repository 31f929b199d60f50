"""Operators that read or write at positions found in a tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, DTypeError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, flag, index, operator, static
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import normal_axis, scalar, with_size
from kernelbay.tensors import EVERY, FLOATS, INTEGERS, WIDE, Spec

_DATA = Input("data", EVERY)
_AXIS = {"axis": Attribute("int", 0)}


def _gather_cases() -> Iterator[Case]:
    yield from (Case((5, 4, 19), [[0, 3], [-1, -4]], axis=axis) for axis in (0, 1, -1))
    yield Case((5,), 2)
    yield Case((3, 4), -1, axis=1)
    yield Case((3, 4), [])
    yield Case((3, 0), [2, 2])
    yield Case((7, 33), np.array([6, 0, -7], np.int32))


@operator("Gather", [_DATA, index("indices")], attributes=_AXIS, cases=_gather_cases)
def gather(data: Spec, indices: Spec, *, axis: int) -> Spec:
    """The slices along an axis that the indices name, as `numpy.take`."""
    axis = normal_axis(axis, data.ndim)
    return Spec((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]), data.dtype)


def _check_elements(data: Spec, indices: Spec, axis: int) -> None:
    axis = normal_axis(axis, data.ndim)
    if indices.ndim != data.ndim:
        raise ShapeError("data and indices need the same number of axes")
    if any(other != axis and indices.shape[other] > data.shape[other] for other in range(data.ndim)):
        raise ShapeError(f"indices may be larger than data only along axis {axis}")


def _gather_elements_cases() -> Iterator[Case]:
    yield from (Case((3, 4), [[0, -1, 2], [-3, 1, 1]], axis=axis) for axis in (0, -1))
    yield Case((2,), [1, 0, 1, -1])
    yield Case((3, 4), np.zeros((0, 4), np.int32))


@operator("GatherElements", [_DATA, index("indices")], attributes=_AXIS, cases=_gather_elements_cases)
def gather_elements(data: Spec, indices: Spec, *, axis: int) -> Spec:
    """For each index, the element at the index's own place, but moved along an axis to where it points."""
    _check_elements(data, indices, axis)
    return Spec(indices.shape, data.dtype)


def _gather_nd_cases() -> Iterator[Case]:
    yield from (Case((2, 3, 4), indices) for indices in ([1, 2, 3], [[0, -1], [1, 0]], [[[1]], [[-2]]]))
    yield from (Case((2, 3, 4), indices, batch_dims=1) for indices in ([[2], [0]], [[[0, 3]], [[-1, -4]]]))
    yield Case((2, 3), np.zeros((0, 1), np.int64))


@operator(
    "GatherND",
    [_DATA, index("indices")],
    attributes={"batch_dims": Attribute("int", 0)},
    cases=_gather_nd_cases,
)
def gather_nd(data: Spec, indices: Spec, *, batch_dims: int) -> Spec:
    """The slices whose leading coordinates lie along the last axis of the indices."""
    if not 0 <= batch_dims < min(data.ndim, indices.ndim):
        raise ShapeError(f"batch_dims {batch_dims} must be from 0 to below both inputs' number of axes")
    if data.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ShapeError("the batch axes of data and indices differ")
    if not 1 <= indices.shape[-1] <= data.ndim - batch_dims:
        raise ShapeError(f"the last axis of indices must hold 1 to {data.ndim - batch_dims} coordinates")
    return Spec((*indices.shape[:-1], *data.shape[batch_dims + indices.shape[-1] :]), data.dtype)


_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
# By NumPy's kind of dtype: text has no arithmetic, complex numbers no order, and booleans no mean.
_REDUCTIONS_BY_KIND = {"O": ("none",), "c": ("none", "add", "mul"), "b": ("none", "add", "mul", "max", "min")}
_REDUCTION = {"reduction": Attribute("str", "none", _REDUCTIONS)}
_SCATTERED = [Input("data", WIDE), index("indices"), Input("updates", WIDE)]


def _check_reduction(data: Spec, reduction: str) -> None:
    allowed = _REDUCTIONS_BY_KIND.get(data.dtype.kind, _REDUCTIONS)
    if reduction not in allowed:
        raise DTypeError(f"for this dtype, reduction takes {', '.join(allowed)}, not {reduction}")


def _scatter_cases() -> Iterator[Case]:
    yield Case((3, 4), [[0, -1, 2], [1, 0, -2]], (2, 3), axis=0)
    yield Case((3, 4), [[3, -3]], (1, 2), axis=1)
    yield Case((3, 4), np.zeros((0, 4), np.int32), (0, 4))


def _scatter_elements_cases() -> Iterator[Case]:
    yield from _scatter_cases()
    repeated = [[1, 1, 0], [-1, 3, 3]]
    yield from (Case((3, 4), repeated, (2, 3), axis=1, reduction=how) for how in _REDUCTIONS[1:])


@operator(
    "ScatterElements",
    _SCATTERED,
    attributes=_AXIS | _REDUCTION,
    family="reduction",
    cases=_scatter_elements_cases,
)
def scatter_elements(data: Spec, indices: Spec, updates: Spec, *, axis: int, reduction: str) -> Spec:
    """A copy of data, with updates written or folded in where GatherElements would read."""
    _check_elements(data, indices, axis)
    _check_reduction(data, reduction)
    if updates.shape != indices.shape:
        raise ShapeError("indices and updates need the same shape")
    return data


@operator(
    "Scatter",
    _SCATTERED,
    attributes=_AXIS,
    cases=_scatter_cases,
    upgrade=lambda op, _: Op("ScatterElements", outputs=op.outputs, **op.attributes),
    decompose=lambda emit, *inputs, axis: emit(Op("ScatterElements", axis=axis), *inputs),
)
def scatter(data: Spec, indices: Spec, updates: Spec, *, axis: int) -> Any:
    """The old name of ScatterElements."""
    return scatter_elements.infer(data, indices, updates, axis=axis, reduction="none")


def _scatter_nd_cases() -> Iterator[Case]:
    yield Case((3, 4), [[0, 1], [-1, -1]], (2,))
    yield Case((3, 2, 19), [[[2]], [[0]]], (2, 1, 2, 19))
    yield Case((3, 4), [1, 2], ())
    yield Case((3, 4), np.zeros((0, 1), np.int64), (0, 4))
    yield from (Case((3, 4), [[1], [-2], [0]], (3, 4), reduction=how) for how in _REDUCTIONS[1:])


@operator("ScatterND", _SCATTERED, attributes=_REDUCTION, family="reduction", cases=_scatter_nd_cases)
def scatter_nd(data: Spec, indices: Spec, updates: Spec, *, reduction: str) -> Spec:
    """A copy of data, with updates written or folded in where GatherND would read."""
    _check_reduction(data, reduction)
    if not data.ndim or not indices.ndim:
        raise ShapeError("data and indices need at least one axis each")
    if indices.shape[-1] > data.ndim:
        raise ShapeError(f"the last axis of indices may hold at most {data.ndim} coordinates")
    wanted = (*indices.shape[:-1], *data.shape[indices.shape[-1] :])
    if updates.shape != wanted:
        raise ShapeError(f"updates must have the shape {list(wanted)}")
    return data


def _tensor_scatter_cases() -> Iterator[Case]:
    yield from (Case((2, 3, 5, 4), (2, 3, 2, 4), starts) for starts in (None, [3, 1]))
    yield Case((2, 5), (2, 3), [4, 11], axis=1, mode="circular")
    yield Case((2, 5, 3), (2, 0, 3), [5, 0])


@operator(
    "TensorScatter",
    [Input("past_cache", EVERY), Input("update", EVERY), index("write_indices", optional=True)],
    attributes={"axis": Attribute("int", -2), "mode": Attribute("str", "linear", ("linear", "circular"))},
    cases=_tensor_scatter_cases,
)
def tensor_scatter(cache: Spec, update: Spec, starts: Spec | None, *, axis: int, mode: str) -> Spec:
    """A copy of a cache, with an update written along an axis, from a position for each batch entry."""
    axis = normal_axis(axis, cache.ndim)
    if axis == 0:
        raise ShapeError("axis cannot be the batch axis, 0")
    if update.ndim != cache.ndim or with_size(update.shape, axis, 0) != with_size(cache.shape, axis, 0):
        raise ShapeError(f"past_cache and update may differ only along axis {axis}")
    if update.shape[axis] > cache.shape[axis]:
        raise ShapeError(f"update is longer than past_cache along axis {axis}")
    if starts and starts.shape != cache.shape[:1]:
        raise ShapeError("write_indices needs one entry for each batch entry")
    return cache


@operator(
    "ReverseSequence",
    [Input("input", EVERY), index("sequence_lens")],
    attributes={"batch_axis": flag(1), "time_axis": flag(0)},
    cases=lambda: [
        Case((4, 3), [4, 1, 2]),
        Case((2, 5, 3), [3, 5], batch_axis=0, time_axis=1),
        Case((4, 0), []),
    ],
)
def reverse_sequence(x: Spec, lengths: Spec, *, batch_axis: int, time_axis: int) -> Spec:
    """Each batch entry with its first steps reversed."""
    if batch_axis == time_axis:
        raise ArgumentError("batch_axis and time_axis must differ")
    if x.ndim < 2:
        raise ShapeError("input needs at least two axes")
    if lengths.shape != (x.shape[batch_axis],):
        raise ShapeError("sequence_lens needs one entry for each batch entry")
    return x


def _one_hot_cases() -> Iterator[Case]:
    yield from (Case([[0, 4, -1], [5, -6, 2]], 5, (2,), axis=axis) for axis in (0, 1, -1))
    yield Case(1, [3], (2,))
    yield Case([], 3, (2,))
    yield Case([1.0, 2.0], 3.0, (2,))


@operator(
    "OneHot",
    [index("indices", INTEGERS + FLOATS), static("depth", INTEGERS + FLOATS), Input("values", WIDE)],
    attributes={"axis": Attribute("int", -1)},
    cases=_one_hot_cases,
)
def one_hot(indices: Spec, depth: Spec, values: Spec, *, axis: int) -> Spec:
    """A new axis with values[1] at each index and values[0] elsewhere. Indices beyond it mark none."""
    axis = normal_axis(axis, indices.ndim + 1)
    size = scalar(depth, "depth")
    if depth.dtype.kind not in "iu":
        size = int(size)
    if size < 1:
        raise ShapeError("depth must be positive")
    if values.shape != (2,):
        raise ShapeError("values must be a pair: off, then on")
    return Spec((*indices.shape[:axis], size, *indices.shape[axis:]), values.dtype)
