"""Softmax and its kin, with the meaning that they had before opset 13."""

from collections.abc import Iterator

from kernelbay.ops.definition import Attribute, Case, Emit, Input, OpDefinition, Random, operator
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import normal_axis
from kernelbay.tensors import FLOATS, Spec, Tensor


def _cases() -> Iterator[Case]:
    yield from (Case(shape) for shape in [(1,), (7,), (3, 16), (5, 33), (2, 3, 130), (0, 4), (4, 0)])
    yield from (Case((4, 5, 19), axis=axis) for axis in (0, 1, -2, 2))
    yield Case(Random((3, 21), 1000, 1010))
    yield Case(Random((3, 21), -1010, -1000))


def _upgrade(op: Op, opset: int) -> Op:
    if opset >= 13 or op.attributes.get("axis") == -1:
        return op
    return Op("Flattened", domain="kernelbay", outputs=op.outputs, function=op.name, **op.attributes)


def _along_an_axis(name: str, summary: str, family: str = "reduction") -> OpDefinition:
    def infer(x: Spec, *, axis: int) -> Spec:
        normal_axis(axis, x.ndim)
        return x

    infer.__doc__ = summary
    inputs = [Input("input", FLOATS)]
    attributes = {"axis": Attribute("int", -1)}
    return operator(name, inputs, attributes=attributes, family=family, cases=_cases, upgrade=_upgrade)(infer)


softmax = _along_an_axis("Softmax", "exp(input), scaled to add up to 1 along an axis.")
log_softmax = _along_an_axis("LogSoftmax", "The logarithm of Softmax, without underflow.")
hardmax = _along_an_axis(
    "Hardmax", "1 at the first greatest element along an axis, and 0 elsewhere.", "exact"
)

_FUNCTIONS = ("Softmax", "LogSoftmax", "Hardmax")


def _through_a_matrix(emit: Emit, x: Tensor, *, function: str, axis: int) -> Tensor:
    if axis in (-1, len(x.shape) - 1):
        return emit(function, x)
    rows = emit(function, emit(Op("Flatten", axis=axis), x))
    return emit(Op("Reshape", allowzero=1), rows, emit("Shape", x))


@operator(
    "Flattened",
    [Input("input", FLOATS)],
    domain="kernelbay",
    attributes={"function": Attribute("str", choices=_FUNCTIONS), "axis": Attribute("int", 1)},
    family="reduction",
    cases=lambda: (Case((2, 3, 5), function=name, axis=axis) for name in _FUNCTIONS for axis in (0, 1, 2)),
    decompose=_through_a_matrix,
)
def flattened(x: Spec, *, function: str, axis: int) -> Spec:
    """Softmax, LogSoftmax or Hardmax before opset 13: over all the axes from `axis` on, taken as one."""
    normal_axis(axis, x.ndim)
    return x
