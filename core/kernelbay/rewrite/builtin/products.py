"""What follows a matrix product joins its epilogue: activation(alpha · A · B + bias + residual)."""

from typing import Any

from kernelbay.ops.fused import ACTIVATIONS, DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import RESHAPES
from kernelbay.rewrite.patterns import node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value

PRODUCTS = ("MatMul", "kernelbay.FusedMatMul")
ACTIVATION_OPS = tuple(op.name for op in ACTIVATIONS.values())
_DEFAULTS = {"approximate": "none", "alpha": 1.0}


def activation_name(apply: Apply) -> str | None:
    """Return an epilogue's name for this operator with these attributes, if it has one."""
    changed = {name: value for name, value in apply.attributes.items() if value != _DEFAULTS.get(name)}
    wanted = Op(apply.op, **changed)
    return next((name for name, op in ACTIVATIONS.items() if op == wanted), None)


def fused_matmul(product: Apply, **changes: Any) -> Op:
    return Op("FusedMatMul", domain=DOMAIN, **product.attributes | changes)


def _is_row(value: Value, width: int) -> bool:
    return value.shape[-1:] == (width,) and value.spec.size == width


@rule(node("Gemm", "a", "b", "c", name="gemm"))
def gemm_as_matmul(emit: EmitValue, a: Value, b: Value, c: Value | None, gemm: Apply) -> Value | None:
    """Gemm becomes a fused product, so that the rules below need not know it."""
    attributes = gemm.attributes
    if attributes["transA"] or (c and attributes["beta"] != 1):
        return None
    b = emit("Transpose", b) if attributes["transB"] else b
    return emit(Op("FusedMatMul", domain=DOMAIN, alpha=attributes["alpha"]), a, b, c)


@rule(
    node("Reshape", node(PRODUCTS, node(RESHAPES, "a", ..., name="flat"), "b", "bias", name="product"), ...)
)
def unflattened_matmul(
    emit: EmitValue, a: Value, b: Value, bias: Value | None, flat: Apply, product: Apply
) -> Value | None:
    """A batch that was flattened only for Gemm's sake keeps its axes."""
    if b.ndim != 2 or a.shape[-1:] != flat.outputs[0].shape[-1:] or (bias and bias.ndim > 1):
        return None
    return emit(fused_matmul(product), a, b, bias)


@rule(node("Add", node(PRODUCTS, "a", "b", name="product"), "bias"))
def matmul_bias(emit: EmitValue, a: Value, b: Value, bias: Value, product: Apply) -> Value | None:
    if b.ndim < 2 or not _is_row(bias, b.shape[-1]) or product.attributes.get("activation"):
        return None
    return emit(fused_matmul(product), a, b, bias)


@rule(node("Add", node(PRODUCTS, "a", "b", "bias", name="product"), "residual"))
def matmul_residual(
    emit: EmitValue, a: Value, b: Value, bias: Value | None, residual: Value, product: Apply
) -> Value | None:
    if residual.shape != product.outputs[0].shape or product.attributes.get("activation"):
        return None
    return emit(fused_matmul(product), a, b, bias, residual)


@rule(node(ACTIVATION_OPS, node(PRODUCTS, ..., name="product"), name="activation"))
def matmul_activation(emit: EmitValue, product: Apply, activation: Apply) -> Value | None:
    name = activation_name(activation)
    if name is None or product.attributes.get("activation"):
        return None
    return emit(fused_matmul(product, activation=name), *product.inputs)
