"""The fused form of MatMulNBits, which rewrites make. It carries its decomposition."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Emit, Input, OpDefinition, operator
from kernelbay.ops.fused import ACTIVATIONS, DOMAIN, activated, with_terms
from kernelbay.ops.op import Op
from kernelbay.ops.standard.packed import INT8_ACTIVATIONS, matmul_nbits, packed_case
from kernelbay.tensors import FLOATS, Spec, Tensor

_A, _B, _SCALES, _ZERO_POINTS, _, _BIAS = matmul_nbits.inputs
_UP_INPUTS = [
    formal._replace(name=f"up_{formal.name}", optional=True) for formal in (_B, _SCALES, _ZERO_POINTS, _BIAS)
]
_UP_B = len(matmul_nbits.inputs)


def _case(plain: Case, *, residual: bool = False, gated: bool = False, activation: str | None = None) -> Case:
    a, b, scales, zero_points, _, bias = plain.inputs
    result_shape = (*a.shape[:-1], plain.attributes["N"])
    up = (b, scales, zero_points, bias) if gated else ()
    ending: dict[str, Any] = {"activation": activation} if activation else {}
    return Case(
        a, b, scales, zero_points, result_shape if residual else None, bias, *up, **plain.attributes, **ending
    )


def _cases() -> Iterator[Case]:
    level = INT8_ACTIVATIONS
    yield _case(packed_case((1, 1), 96, 67, 4, 32, level=level), gated=True, activation="Silu")
    yield _case(packed_case((1, 1), 96, 67, 4, 32, bias=True, level=level), residual=True)
    yield _case(
        packed_case((2, 9), 72, 35, 8, 64, "packed", bias=True, level=level),
        residual=True,
        gated=True,
        activation="GeluTanh",
    )
    yield _case(packed_case((3,), 40, 37, 4, 16, bias=True), residual=True, activation="Relu")
    yield _case(packed_case((19,), 40, 37, 4, 16, bias=True), residual=True, activation="Gelu")
    yield _case(packed_case((0,), 32, 4, 4, 32), residual=True)


def _decompose(
    emit: Emit,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    residual: Tensor,
    bias: Tensor,
    up_b: Tensor,
    up_scales: Tensor,
    up_zero_points: Tensor,
    up_bias: Tensor,
    *,
    activation: str | None,
    **attributes: int,
) -> Tensor:
    product = Op("MatMulNBits", domain=matmul_nbits.domain, **attributes)
    y = emit(product, a, b, scales, zero_points, None, bias)
    y = activated(emit, with_terms(emit, y, residual), activation)
    if up_b is None:
        return y
    return emit("Mul", y, emit(product, a, up_b, up_scales, up_zero_points, None, up_bias))


def _work(call: Call) -> int:
    products = 2 if call.inputs[_UP_B] else 1
    return 2 * products * call.outputs[0].size * call.input(0).shape[-1]


@operator(
    "FusedMatMulNBits",
    [_A, _B, _SCALES, _ZERO_POINTS, Input("residual", FLOATS, optional=True), _BIAS, *_UP_INPUTS],
    domain=DOMAIN,
    attributes={**matmul_nbits.attributes, "activation": Attribute("str", None, tuple(ACTIVATIONS))},
    family="product",
    cases=_cases,
    work=_work,
    decompose=_decompose,
)
def fused_matmul_nbits(
    a: Spec,
    b: Spec,
    scales: Spec,
    zero_points: Spec | None,
    residual: Spec | None,
    bias: Spec | None,
    up_b: Spec | None,
    up_scales: Spec | None,
    up_zero_points: Spec | None,
    up_bias: Spec | None,
    *,
    activation: str | None,
    **attributes: Any,
) -> Spec:
    """activation(MatMulNBits(A, B) + residual), times MatMulNBits(A, up_B) if that is given.

    With `up_B` it is a gated unit, whose gate is B. The two products have the same attributes.
    """
    y = matmul_nbits.infer(a, b, scales, zero_points, None, bias, **attributes)
    assert isinstance(y, Spec)
    if residual and residual.shape != y.shape:
        raise ShapeError(f"residual must have the shape of the result, {y}")
    if up_b and up_scales:
        matmul_nbits.infer(a, up_b, up_scales, up_zero_points, None, up_bias, **attributes)
    elif up_b or up_scales or up_zero_points or up_bias:
        raise ArgumentError("the up projection needs both up_B and up_scales")
    return y


def definitions() -> list[OpDefinition]:
    return [fused_matmul_nbits]
