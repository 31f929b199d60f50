"""Operators that fold axes away, or run along one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, OpDefinition, Random, flag, operator, static
from kernelbay.ops.shapes import integers, normal_axis, reduced_axes, scalar, with_size
from kernelbay.tensors import BOOL, FLOATS, NUMBERS, Shape, Spec

_INDEX = np.dtype(np.int64)
# A shape and an axis: the last, the first and a middle one, around the usual vector widths.
_LINES = [((1,), 0), ((70,), 0), ((3, 33), -1), ((5, 16), 1), ((7, 19), 0), ((2, 5, 9), -2), ((0, 4), 1)]


def _folded(shape: Shape, axes: Shape, keepdims: int) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _reduction(
    name: str,
    summary: str,
    dtypes: tuple[str, ...] = NUMBERS,
    *,
    within: tuple[float, ...] = (),
    family: str = "reduction",
) -> OpDefinition:
    def infer(data: Spec, axes: Spec | None, *, keepdims: int, noop_with_empty_axes: int) -> Spec:
        folded = reduced_axes(data.ndim, integers(axes, "axes") if axes else None, noop_with_empty_axes)
        return Spec(_folded(data.shape, folded, keepdims), data.dtype)

    def cases() -> Iterator[Case]:
        yield from (Case(Random(shape, *within), [axis]) for shape, axis in _LINES)
        block = Random((2, 3, 4, 5), *within)
        yield from (Case(block, axes, keepdims=0) for axes in ([2, 3], [0, 2], [-1, 1], [1, 0], None))
        yield Case(block, [])
        yield Case(block, [], noop_with_empty_axes=1)
        yield Case(Random((), *within))
        yield Case((3, 0), [1])

    infer.__doc__ = summary
    inputs = [Input("data", dtypes), static("axes", optional=True)]
    attributes = {"keepdims": flag(1), "noop_with_empty_axes": flag(0)}
    return operator(name, inputs, attributes=attributes, family=family, cases=cases)(infer)


reduce_sum = _reduction("ReduceSum", "The sum over the axes; by default over all.")
reduce_mean = _reduction("ReduceMean", "The mean over the axes. Integers truncate towards zero.")
reduce_prod = _reduction("ReduceProd", "The product over the axes.", within=(0.75, 1.25))
reduce_max = _reduction("ReduceMax", "The greatest over the axes; NaN wins.", NUMBERS + BOOL, family="exact")
reduce_min = _reduction("ReduceMin", "The least over the axes; NaN wins.", NUMBERS + BOOL, family="exact")
reduce_sum_square = _reduction("ReduceSumSquare", "The sum of squares over the axes.")
reduce_l1 = _reduction("ReduceL1", "The sum of absolute values over the axes.")
reduce_l2 = _reduction("ReduceL2", "The square root of the sum of squares over the axes.")
reduce_log_sum = _reduction("ReduceLogSum", "The logarithm of the sum over the axes.", within=(1, 4))
reduce_log_sum_exp = _reduction("ReduceLogSumExp", "log(sum(exp(data))) over the axes, without overflow.")


def _position_of(name: str, summary: str) -> OpDefinition:
    def infer(data: Spec, *, axis: int, keepdims: int, select_last_index: int) -> Spec:
        axis = normal_axis(axis, data.ndim)
        if data.shape[axis] == 0:
            raise ShapeError(f"axis {axis} is empty, so there is no position to give")
        return Spec(_folded(data.shape, (axis,), keepdims), _INDEX)

    def cases() -> Iterator[Case]:
        yield from (Case(shape, axis=axis) for shape, axis in _LINES)
        yield from (Case([[1, 0, 1, 0]], axis=1, keepdims=0, select_last_index=last) for last in (0, 1))

    infer.__doc__ = summary
    attributes = {"axis": Attribute("int", 0), "keepdims": flag(1), "select_last_index": flag(0)}
    return operator(name, [Input("data", NUMBERS)], attributes=attributes, cases=cases)(infer)


arg_max = _position_of("ArgMax", "The position of the greatest element along an axis; NaN wins.")
arg_min = _position_of("ArgMin", "The position of the least element along an axis; NaN wins.")


def _running(name: str, summary: str, *within: float) -> OpDefinition:
    def infer(x: Spec, axis: Spec, **_: int) -> Spec:
        normal_axis(scalar(axis, "axis"), x.ndim)
        return x

    def cases() -> Iterator[Case]:
        yield from (Case(Random(shape, *within), axis) for shape, axis in [*_LINES, ((3, 0), 1)])
        for exclusive, reverse in [(0, 1), (1, 0), (1, 1)]:
            yield Case(Random((3, 4, 5), *within), 1, exclusive=exclusive, reverse=reverse)

    infer.__doc__ = summary
    inputs = [Input("x", NUMBERS), static("axis")]
    attributes = {"exclusive": flag(0), "reverse": flag(0)}
    return operator(name, inputs, attributes=attributes, family="reduction", cases=cases)(infer)


cum_sum = _running("CumSum", "The running sum along an axis.")
cum_prod = _running("CumProd", "The running product along an axis.", 0.75, 1.25)


@operator(
    "LogCumSumExp",
    [Input("X", FLOATS)],
    attributes={"axis": Attribute("int", 0)},
    family="reduction",
    cases=lambda: (Case(shape, axis=axis) for shape, axis in _LINES),
)
def log_cum_sum_exp(x: Spec, *, axis: int) -> Spec:
    """log(CumSum(exp(X))) along an axis, without overflow."""
    normal_axis(axis, x.ndim)
    return x


def _top_k_cases() -> Iterator[Case]:
    yield from (Case(shape, [(shape[axis] + 1) // 2], axis=axis) for shape, axis in _LINES)
    yield Case((3, 9), [0])
    yield Case((3, 9), [9])
    yield Case((3, 9), [4], largest=0)
    yield from (Case([1, 0, 1, 0, 1], [4], largest=largest) for largest in (0, 1))


@operator(
    "TopK",
    [Input("X", NUMBERS), static("K")],
    attributes={"axis": Attribute("int", -1), "largest": flag(1), "sorted": flag(1)},
    outputs=2,
    cases=_top_k_cases,
    upgrade=lambda op, opset: op.renaming(k="K") if opset < 10 else op,
)
def top_k(x: Spec, k: Spec, *, axis: int, **_: Any) -> list[Spec]:
    """The K greatest or least elements along an axis, and their positions. Ties go to the earlier one."""
    axis = normal_axis(axis, x.ndim)
    count = scalar(k, "K")
    if not 0 <= count <= x.shape[axis]:
        raise ShapeError(f"K must be between 0 and {x.shape[axis]}, the size of axis {axis}")
    shape = with_size(x.shape, axis, count)
    return [Spec(shape, x.dtype), Spec(shape, _INDEX)]
