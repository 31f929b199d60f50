"""Nodes that do nothing, and pairs that one node can do. They would hide the patterns of later rules."""

from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import either, node
from kernelbay.rewrite.rules import rule
from kernelbay.tensors import Shape
from kernelbay.tracing.dataflow import Apply, Value

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def permutation(transpose: Apply) -> Shape:
    return tuple(transpose.attributes["perm"] or reversed(range(transpose.outputs[0].ndim)))


def reshaped(emit: Emit, x: Value, shape: Shape) -> Any:
    return x if x.shape == shape else emit(Op("Reshape", allowzero=1), x, list(shape))


@rule(
    either(
        node(("Identity", "Cast", "CastLike", "Expand", *RESHAPES), "x", ...), node(("Concat", "Sum"), "x")
    )
)
def no_op(emit: Emit, x: Value) -> Value:
    """These change nothing unless they change the shape or dtype, and then the replacement is dropped."""
    return x


@rule(node(("Mul", "Div"), "x", 1))
def unit_factor(emit: Emit, x: Value) -> Value:
    return x


@rule(node("Dropout", "x", "ratio", either(None, 0)))
def inference_dropout(emit: Emit, x: Value, ratio: Value | None) -> Value:
    return x


@rule(node(RESHAPES, node(RESHAPES, "x", ...), ..., name="outer"))
def double_reshape(emit: Emit, x: Value, outer: Apply) -> Any:
    return reshaped(emit, x, outer.outputs[0].shape)


@rule(node("Transpose", node("Transpose", "x", name="inner"), name="outer"))
def double_transpose(emit: Emit, x: Value, inner: Apply, outer: Apply) -> Any:
    order = [permutation(inner)[axis] for axis in permutation(outer)]
    return x if order == sorted(order) else emit(Op("Transpose", perm=order), x)


@rule(node("Reshape", node("Transpose", node("Reshape", "x", ...), name="swap"), ..., name="outer"))
def swapped_matrices(emit: Emit, x: Value, swap: Apply, outer: Apply) -> Any:
    """Flattening a batch, transposing its matrices and restoring it: torch.export's Kᵀ."""
    if permutation(swap) != (0, 2, 1) or swap.outputs[0].shape[:0:-1] != x.shape[-2:]:
        return None
    return emit(Op("Transpose", perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]), x)
