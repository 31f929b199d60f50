"""What follows a matrix product joins its epilogue: activation(alpha · A · B + bias + residual)."""

from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.ops.fused import ACTIVATIONS, DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import RESHAPES
from kernelbay.rewrite.patterns import constant, either, node
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value

_PRODUCTS = ("MatMul", "kernelbay.FusedMatMul")
ACTIVATION_OPS = tuple(op.name for op in ACTIVATIONS.values())
_DEFAULTS = {"approximate": "none", "alpha": 1.0}


def activation_name(apply: Apply) -> str | None:
    """What an epilogue calls this operator with these attributes."""
    changed = {name: value for name, value in apply.attributes.items() if value != _DEFAULTS.get(name)}
    return next((name for name, op in ACTIVATIONS.items() if op == Op(apply.op, **changed)), None)


def _fused(product: Apply, **changes: Any) -> Op:
    return Op("FusedMatMul", domain=DOMAIN, **product.attributes | changes)


def _is_row(value: Value, width: int) -> bool:
    return value.shape[-1:] == (width,) and value.spec.size == width


@rule(node("Gemm", "a", "b", "c", name="gemm"))
def gemm_as_matmul(emit: Emit, a: Value, b: Value, c: Value | None, gemm: Apply) -> Any:
    """So that the rules below need not know Gemm."""
    attributes = gemm.attributes
    if attributes["transA"] or (c and attributes["beta"] != 1):
        return None
    b = emit("Transpose", b) if attributes["transB"] else b
    return emit(Op("FusedMatMul", domain=DOMAIN, alpha=attributes["alpha"]), a, b, c)


@rule(
    node("Reshape", node(_PRODUCTS, node(RESHAPES, "a", ..., name="flat"), "b", "bias", name="product"), ...)
)
def unflattened_matmul(
    emit: Emit, a: Value, b: Value, bias: Value | None, flat: Apply, product: Apply
) -> Any:
    """A batch that was flattened only for Gemm's sake."""
    if b.ndim != 2 or a.shape[-1:] != flat.outputs[0].shape[-1:] or (bias and bias.ndim > 1):
        return None
    return emit(_fused(product), a, b, bias)


@rule(node("Add", node(_PRODUCTS, "a", "b", name="product"), "bias"))
def matmul_bias(emit: Emit, a: Value, b: Value, bias: Value, product: Apply) -> Any:
    if b.ndim < 2 or not _is_row(bias, b.shape[-1]) or product.attributes.get("activation"):
        return None
    return emit(_fused(product), a, b, bias)


@rule(node("Add", node(_PRODUCTS, "a", "b", "bias", name="product"), "residual"))
def matmul_residual(
    emit: Emit, a: Value, b: Value, bias: Value | None, residual: Value, product: Apply
) -> Any:
    if residual.shape != product.outputs[0].shape or product.attributes.get("activation"):
        return None
    return emit(_fused(product), a, b, bias, residual)


@rule(node(ACTIVATION_OPS, node(_PRODUCTS, ..., name="product"), name="activation"))
def matmul_activation(emit: Emit, product: Apply, activation: Apply) -> Any:
    name = activation_name(activation)
    if name is None or product.attributes.get("activation"):
        return None
    return emit(_fused(product, activation=name), *product.inputs)


def _is_projection(apply: Apply, like: Apply) -> bool:
    """A product of the same input with constant weights, whose result only attention reads."""
    if apply.op != like.op or apply.attributes != like.attributes or apply.position < like.position:
        return False
    a, b, bias, residual = [*apply.inputs, None, None][:4]
    if a is not like.inputs[0] or residual or not b or b.constant is None or b.ndim != 2:
        return False
    if bool(bias) != any(like.inputs[2:]) or (bias and (bias.constant is None or bias.shape != b.shape[1:])):
        return False
    # A part of the merged result is strided, which costs attention nothing and others a copy.
    value = apply.outputs[0]
    while len(value.users) == 1 and (user := next(iter(value.users))).op in ("Transpose", *RESHAPES):
        value = user.outputs[0]
    return all(user.op == "kernelbay.FusedAttention" for user in value.users) and not value.exported


@rule(node(_PRODUCTS, "a", constant("b"), either(None, constant("bias")), name="first"))
def merged_projections(emit: Emit, a: Value, first: Apply, **_: Value) -> Any:
    """Q, K and V as one product, with their weights side by side."""
    group = sorted((user for user in a.users if _is_projection(user, first)), key=lambda user: user.position)
    if len(group) < 2 or group[0] is not first:
        return None
    parts = [position for position, value in enumerate(first.inputs) if position and value]
    joined = [emit(Op("Concat", axis=-1), *(apply.inputs[position] for apply in group)) for position in parts]
    widths = [apply.outputs[0].shape[-1] for apply in group]
    results = emit(Op("Split", axis=-1), emit(_fused(first), a, *joined), widths)
    return {apply.outputs[0]: result for apply, result in zip(group, results)}
