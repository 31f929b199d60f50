"""These rules drop nodes that do nothing, and respell others that would hide later rules' patterns."""

from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import constant, either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tensors import Shape
from kernelbay.tracing.dataflow import Apply, Value

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def permutation(transpose: Apply) -> Shape:
    return tuple(transpose.attributes["perm"] or reversed(range(transpose.outputs[0].ndim)))


def reshaped(emit: EmitValue, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else emit(Op("Reshape", allowzero=1), x, list(shape))


@rule(
    either(
        node(("Identity", "Cast", "CastLike", "Expand", *RESHAPES), "x", ...), node(("Concat", "Sum"), "x")
    )
)
def no_op(emit: EmitValue, x: Value) -> Value:
    """These change nothing unless they change the shape or dtype, and then the replacement is dropped."""
    return x


@rule(node("Pad", "x", constant("pads"), ...))
def empty_padding(emit: EmitValue, x: Value, pads: Value) -> Value | None:
    """Windowed transformers pad each image to whole windows, which it often fills already."""
    return None if pads.constant is None or pads.constant.any() else x


@rule(node("CastLike", "x", "peer", name="cast"))
def cast_like(emit: EmitValue, x: Value, peer: Value, cast: Apply) -> Value:
    """The peer's dtype is known by now. A plain Cast has fast kernels, and that of a constant is folded."""
    return emit(Op("Cast", to=peer.dtype, **cast.attributes), x)


@rule(node(("Mul", "Div"), "x", 1))
def unit_factor(emit: EmitValue, x: Value) -> Value:
    return x


@rule(node("Dropout", "x", "ratio", either(None, 0)))
def inference_dropout(emit: EmitValue, x: Value, ratio: Value | None) -> Value:
    return x


@rule(node(RESHAPES, node(RESHAPES, "x", ...), ..., name="outer"))
def double_reshape(emit: EmitValue, x: Value, outer: Apply) -> Value:
    return reshaped(emit, x, outer.outputs[0].shape)


@rule(node("Transpose", node("Transpose", "x", name="inner"), name="outer"))
def double_transpose(emit: EmitValue, x: Value, inner: Apply, outer: Apply) -> Value:
    order = [permutation(inner)[axis] for axis in permutation(outer)]
    return x if order == sorted(order) else emit(Op("Transpose", perm=order), x)


@rule(node("Reshape", node("Transpose", node("Reshape", "x", ...), name="swap"), ..., name="outer"))
def swapped_matrices(emit: EmitValue, x: Value, swap: Apply, outer: Apply) -> Value | None:
    """torch.export writes Kᵀ by flattening the batch, transposing its matrices and restoring the batch."""
    if permutation(swap) != (0, 2, 1):
        return None
    _, columns, rows = swap.outputs[0].shape
    if x.shape[-2:] != (rows, columns):
        return None
    return emit(Op("Transpose", perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]), x)
