"""What follows a product with packed weights joins it: activation(A · B + bias + residual) · (A · up)."""

from typing import Any

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.products import ACTIVATION_OPS, activation_name
from kernelbay.rewrite.patterns import either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value

_PLAIN = "com.microsoft.MatMulNBits"
_FUSED = "kernelbay.FusedMatMulNBits"
_OPERANDS = ("a", "b", "scales", "zeros")


def _fused(product: Apply, activation: str | None = None) -> Op:
    attributes: dict[str, Any] = {**product.attributes, "activation": activation}
    return Op("FusedMatMulNBits", domain=DOMAIN, **attributes)


@rule(node("Add", node(_PLAIN, *_OPERANDS, name="product"), "bias"))
def packed_bias(
    emit: EmitValue, a: Value, b: Value, scales: Value, zeros: Value | None, bias: Value, product: Apply
) -> Value | None:
    if bias.shape != (product.attributes["N"],):
        return None
    return emit(product.changed(), a, b, scales, zeros, None, bias)


@rule(node("Add", node(_PLAIN, *_OPERANDS, None, "bias", name="product"), "residual"))
def packed_residual(
    emit: EmitValue,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None,
    bias: Value | None,
    residual: Value,
    product: Apply,
) -> Value:
    return emit(_fused(product), a, b, scales, zeros, residual, bias)


@rule(
    node(
        ACTIVATION_OPS,
        either(
            node(_PLAIN, *_OPERANDS, None, "bias", name="product"),
            node(_FUSED, *_OPERANDS, "residual", "bias", name="product"),
        ),
        name="activation",
    )
)
def packed_activation(emit: EmitValue, product: Apply, activation: Apply, **_inputs: Value) -> Value | None:
    name = activation_name(activation)
    if name is None or product.attributes.get("activation"):
        return None
    return emit(_fused(product, name), *product.inputs)


@rule(
    node(
        "Mul",
        node(_FUSED, *_OPERANDS, None, "bias", name="gate"),
        node(_PLAIN, "a", "up_b", "up_scales", "up_zeros", None, "up_bias", name="up"),
    )
)
def packed_gate(
    emit: EmitValue,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None,
    bias: Value | None,
    up_b: Value,
    up_scales: Value,
    up_zeros: Value | None,
    up_bias: Value | None,
    gate: Apply,
    up: Apply,
) -> Value | None:
    """The two projections of a gated unit read A once, and their results never leave the registers."""
    if any(gate.attributes[name] != value for name, value in up.attributes.items()):
        return None
    return emit(gate.changed(), a, b, scales, zeros, None, bias, up_b, up_scales, up_zeros, up_bias)
