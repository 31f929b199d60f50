"""The fused operators of quantised models."""

from collections.abc import Iterator

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, OpDefinition, operator
from kernelbay.ops.fused import ACTIVATIONS, DOMAIN, activated, with_terms
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcast
from kernelbay.ops.standard.quantization import matmul_integer, qlinear_matmul
from kernelbay.tensors import Spec, Tensor

_SINGLE = ("float32",)


def _scaled_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n), 96, 112, 1e-4) for m, k, n in [(1, 1, 1), (1, 70, 33), (6, 16, 64)])
    for name in (None, "Relu", "Gelu"):
        factors = np.linspace(1e-5, 1e-4, 21, dtype=np.float32)
        weights = np.arange(-199, 200).astype(np.int8)
        yield Case((2, 7, 19), weights.reshape(19, 21), 96, None, factors, (21,), (2, 7, 21), activation=name)


def _decompose_scaled(emit: Emit, *inputs: Tensor, activation: str | None) -> Tensor:
    a, b, a_zero, b_zero, scale, bias, residual = inputs
    sums = emit(Op("Cast", to="float32"), emit("MatMulInteger", a, b, a_zero, b_zero))
    return activated(emit, with_terms(emit, emit("Mul", sums, scale), bias, residual), activation)


@operator(
    "ScaledMatMul",
    [
        *matmul_integer.inputs,
        Input("scale", _SINGLE, group=None, role="index"),
        Input("bias", _SINGLE, group="terms", optional=True),
        Input("residual", _SINGLE, group="terms", optional=True),
    ],
    domain=DOMAIN,
    attributes={"activation": Attribute("str", None, tuple(ACTIVATIONS))},
    family="product",
    cases=_scaled_cases,
    work=matmul_integer.work,
    decompose=_decompose_scaled,
)
def scaled_matmul(
    a: Spec,
    b: Spec,
    a_zero: Spec | None,
    b_zero: Spec | None,
    scale: Spec,
    bias: Spec | None,
    residual: Spec | None,
    *,
    activation: str | None,
) -> Spec:
    """activation(MatMulInteger(A, B) · scale + bias + residual), in float32, for a matrix B."""
    sums = matmul_integer.infer(a, b, a_zero, b_zero)
    assert isinstance(sums, Spec)
    if b.ndim != 2 or scale.shape not in ((), (1,), sums.shape[-1:]):
        raise ShapeError("B must be a matrix, and scale a scalar or one for each of its columns")
    if (bias and bias.shape != sums.shape[-1:]) or (residual and residual.shape != sums.shape):
        raise ShapeError("bias must be one row of the result, and residual have its shape")
    return Spec(sums.shape, scale.dtype)


def _arithmetic_cases() -> Iterator[Case]:
    for function, scale in (("Add", 0.03), ("Mul", 0.05)):
        yield Case((2, 3, 37), 0.02, 96, (2, 3, 37), 0.01, 112, scale, 120, function=function)
    yield from (
        Case(shape, 0.02, 96, (5, 1), 0.01, 112, 0.01, 3, function="Sub") for shape in [(5, 9), (0, 5, 2)]
    )


def _decompose_arithmetic(emit: Emit, *inputs: Tensor, function: str) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    real_a = emit("DequantizeLinear", a, a_scale, a_zero)
    real_b = emit("DequantizeLinear", b, b_scale, b_zero)
    return emit("QuantizeLinear", emit(function, real_a, real_b), y_scale, y_zero)


@operator(
    "QuantizedArithmetic",
    [
        formal._replace(dtypes=_SINGLE if "scale" in formal.name else ("uint8", "int8"))
        for formal in qlinear_matmul.inputs
    ],
    domain=DOMAIN,
    attributes={"function": Attribute("str", choices=("Add", "Sub", "Mul"))},
    cases=_arithmetic_cases,
    decompose=_decompose_arithmetic,
)
def quantized_arithmetic(*inputs: Spec, function: str) -> Spec:
    """A function of two dequantised tensors, quantised again."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if any(spec.shape not in ((), (1,)) for spec in (a_scale, a_zero, b_scale, b_zero, y_scale, y_zero)):
        raise ShapeError("each scale and zero point must be a scalar")
    return Spec(broadcast(a.shape, b.shape), y_zero.dtype)


def definitions() -> list[OpDefinition]:
    return [scaled_matmul, quantized_arithmetic]
