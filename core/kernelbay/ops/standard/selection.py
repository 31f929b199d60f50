"""Operators whose outputs' shapes depend on the data."""

from collections.abc import Iterator

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, flag, index, operator
from kernelbay.ops.shapes import normal_axis
from kernelbay.tensors import BOOL, WIDE, Spec

_AXIS = {"axis": Attribute("int", None)}


@operator(
    "NonZero",
    [Input("X", WIDE)],
    cases=lambda: [Case([[1, 0, 1], [0, 0, 1]]), Case([0, 0]), Case((2, 3, 4)), Case((0, 3))],
)
def non_zero(x: Spec) -> None:
    """The coordinates of the elements that are not zero, with a row for each axis."""


def _compress_cases() -> Iterator[Case]:
    yield from (Case((3, 4), [True, False, True], axis=axis) for axis in (None, 0, -1))
    yield Case((3, 4), [False], axis=0)
    yield Case((0, 2), [False, True], axis=1)


@operator(
    "Compress", [Input("input", WIDE), index("condition", BOOL)], attributes=_AXIS, cases=_compress_cases
)
def compress(x: Spec, condition: Spec, *, axis: int | None) -> None:
    """The slices along an axis for which the condition holds; with no axis, such elements of the input."""
    if axis is not None:
        normal_axis(axis, x.ndim)
    if condition.ndim != 1:
        raise ShapeError("condition needs one axis")


def _unique_cases() -> Iterator[Case]:
    repeats = [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    yield from (
        Case(repeats, axis=axis, sorted=order, outputs=4) for axis in (None, 0, -1) for order in (0, 1)
    )
    yield Case((3, 11))
    yield Case((0,), outputs=4)


@operator("Unique", [Input("X", WIDE)], attributes={**_AXIS, "sorted": flag(1)}, cases=_unique_cases)
def unique(x: Spec, *, axis: int | None, sorted: int, outputs: int) -> None:
    """The distinct elements or slices; also where each first stands, which one each input is, and counts."""
    if axis is not None:
        normal_axis(axis, x.ndim)
    if outputs > 4:
        raise ArgumentError(f"has 4 outputs, {outputs} were asked for")
