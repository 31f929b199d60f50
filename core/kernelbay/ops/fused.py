"""Fused operators, which rewrites make. Each carries its decomposition, so no backend has to know it."""

from collections.abc import Iterator, Sequence
from math import inf, isnan
from typing import Any, TypeAlias

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, OpDefinition, coefficient, operator
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcast, broadcasts_to
from kernelbay.ops.standard.convolution import conv, conv_shape
from kernelbay.ops.standard.normalization import group_normalization
from kernelbay.ops.standard.products import matmul
from kernelbay.tensors import FLOATS, Spec, Tensor

DOMAIN = "kernelbay"
ACTIVATIONS = {
    "Relu": Op("Relu"),
    "Sigmoid": Op("Sigmoid"),
    "Tanh": Op("Tanh"),
    "HardSwish": Op("HardSwish"),
    "Gelu": Op("Gelu"),
    "GeluTanh": Op("Gelu", approximate="tanh"),
    "Silu": Op("Swish"),
}
"""What an epilogue can end with, by the name that the attribute `activation` gives it."""
PARAMETERS = {"Clip": 2, "LeakyRelu": 1}
"""The further activations of a convolution or a normalisation, with how many `parameters` each takes."""
_ENDING = {
    "activation": Attribute("str", None, (*ACTIVATIONS, *PARAMETERS)),
    "parameters": Attribute("floats", None, examples=((0, 6), (1, -1), (-inf, 0.5), (0,), (-2,), (1.5,))),
}
CHAINABLE = {
    "Add": 2,
    "Sub": 2,
    "Mul": 2,
    "Div": 2,
    "Pow": 2,
    "Max": 2,
    "Min": 2,
    "PRelu": 2,
    "Neg": 1,
    "Abs": 1,
    "Sqrt": 1,
    "Reciprocal": 1,
    "Exp": 1,
    "Erf": 1,
    "Tanh": 1,
    "Sigmoid": 1,
    "Gelu": 1,
    "Relu": 1,
    "LeakyRelu": 1,
    "HardSigmoid": 1,
    "HardSwish": 1,
    "Swish": 1,
    "Log": 1,
    "Softplus": 1,
    "Floor": 1,
    "Ceil": 1,
    "Round": 1,
    "Sign": 1,
    "Expm1": 1,
    "Log1p": 1,
    "Sin": 1,
    "Cos": 1,
    "Tan": 1,
    "Asin": 1,
    "Acos": 1,
    "Atan": 1,
    "Sinh": 1,
    "Cosh": 1,
    "Asinh": 1,
    "Acosh": 1,
    "Atanh": 1,
    "Elu": 1,
    "Celu": 1,
    "Selu": 1,
    "Mish": 1,
    "Softsign": 1,
    "ThresholdedRelu": 1,
    "Shrink": 1,
    "Clip": 3,
}
"""The operators that an `Elementwise` program may hold, with their number of inputs."""
Program: TypeAlias = Sequence[tuple[str, Sequence[int], Sequence[tuple[str, Any]]]]
"""An `Elementwise` chain: each operator's name, the numbers of its arguments, and its attributes as pairs."""


def _fused_matmul_cases() -> Iterator[Case]:
    yield from (Case((2, 7, 19), (19, 65), (65,), (2, 7, 65), activation=name) for name in ACTIVATIONS)
    yield Case((1, 9), (9, 5), (5,), alpha=0.5)
    yield Case((3, 5, 4), (3, 4, 1), None, (3, 5, 1))
    yield Case((4, 0), (0, 3), (3,), (4, 3), activation="Relu")


def _decompose_matmul(
    emit: Emit, a: Tensor, b: Tensor, bias: Tensor, residual: Tensor, *, alpha: float, activation: str | None
) -> Tensor:
    result = emit("MatMul", a, b)
    if alpha != 1:
        result = emit("Mul", result, alpha)
    return activated(emit, with_terms(emit, result, bias, residual), activation)


@operator(
    "FusedMatMul",
    [
        Input("A", FLOATS),
        Input("B", FLOATS),
        Input("bias", FLOATS, optional=True),
        Input("residual", FLOATS, optional=True),
    ],
    domain=DOMAIN,
    attributes={"alpha": coefficient(1.0), "activation": Attribute("str", None, tuple(ACTIVATIONS))},
    family="product",
    cases=_fused_matmul_cases,
    work=matmul.work,
    decompose=_decompose_matmul,
)
def fused_matmul(a: Spec, b: Spec, bias: Spec | None, residual: Spec | None, **_: Any) -> Spec:
    """activation(alpha · A · B + bias + residual)."""
    product = matmul.infer(a, b)
    assert isinstance(product, Spec)
    if any(term and not broadcasts_to(term.shape, product.shape) for term in (bias, residual)):
        raise ShapeError(f"bias and residual must broadcast to the product, {product}")
    return product


def check_parameters(activation: str | None, parameters: Sequence[float]) -> None:
    """Require as many parameters as the activation takes."""
    count = PARAMETERS.get(activation or "", 0)
    if len(parameters) != count or any(map(isnan, parameters)):
        raise ArgumentError(f"parameters takes {count} numbers for this activation")


def with_terms(emit: Emit, x: Tensor, *terms: Tensor) -> Tensor:
    """In a decomposition, `x` plus each of the terms that is not None."""
    for term in terms:
        if term is not None:
            x = emit("Add", x, term)
    return x


def activated(
    emit: Emit, x: Tensor, activation: str | None, parameters: Sequence[float] | None = None
) -> Tensor:
    """In a decomposition, the activation of this name applied to `x`."""
    if activation is None:
        return x
    if activation in ACTIVATIONS:
        return emit(ACTIVATIONS[activation], x)
    assert parameters is not None
    if activation == "LeakyRelu":
        return emit(Op("LeakyRelu", alpha=parameters[0]), x)
    low, high = parameters
    return emit("Clip", x, low, high)


def _fused_conv_cases() -> Iterator[Case]:
    endings: list[dict[str, Any]] = [
        *({"activation": name} for name in ("Relu", "HardSwish", "Silu")),
        {"activation": "Clip", "parameters": [-0.5, 1.0]},
        {"activation": "LeakyRelu", "parameters": [0.1]},
    ]
    for ending in endings[::-1]:
        yield Case((1, 3, 3, 4), (3, 1, 2, 2), (3,), (1, 3, 2, 3), group=3, **ending)
    for ending in endings:
        yield Case((1, 17, 6, 7), (19, 17, 1, 1), (19,), (1, 19, 6, 7), **ending)
        yield Case((2, 9, 6, 7), (19, 9, 3, 3), (19,), (2, 19, 6, 7), pads=[1, 1, 1, 1], **ending)
        yield Case((1, 19, 9, 10), (19, 1, 3, 3), None, (1, 19, 4, 4), group=19, strides=[2, 2], **ending)
    yield Case((1, 9, 7, 8), (5, 9, 5, 5), None, (1, 5, 7, 8), pads=[2, 2, 2, 2], activation="Relu")
    yield Case((2, 9, 21), (5, 9, 7), (5,), (2, 5, 21), dilations=[3], pads=[9, 9], activation="Relu")
    yield Case((1, 6, 11), (4, 3, 3), (4,), None, group=2, activation="Relu")


def _decompose_conv(
    emit: Emit,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    residual: Tensor,
    *,
    activation: str | None,
    parameters: Sequence[float] | None,
    **window: Any,
) -> Tensor:
    result = emit(Op("Conv", **window), x, w, bias)
    return activated(emit, with_terms(emit, result, residual), activation, parameters)


@operator(
    "FusedConv",
    [*conv.inputs, Input("residual", FLOATS, optional=True)],
    domain=DOMAIN,
    attributes={**conv.attributes, **_ENDING},
    family="product",
    cases=_fused_conv_cases,
    work=conv.work,
    decompose=_decompose_conv,
)
def fused_conv(x: Spec, w: Spec, bias: Spec | None, residual: Spec | None, **attributes: Any) -> Spec:
    """activation(Conv(X, W, B) + residual). `parameters` are Clip's bounds or LeakyRelu's slope."""
    check_parameters(attributes["activation"], attributes["parameters"] or ())
    y = Spec(conv_shape(x, w, bias, attributes), x.dtype)
    if residual and residual.shape != y.shape:
        raise ShapeError(f"residual must have the shape of the result, {y}")
    return y


def _fused_group_norm_cases() -> Iterator[Case]:
    yield Case((2, 18, 5, 7), (18,), (18,), num_groups=3, activation="Silu")
    yield Case((1, 17, 3, 4, 3), (17,), (17,), num_groups=17, activation="LeakyRelu", parameters=[0.1])
    yield Case((2, 4, 4500), (4,), (4,), num_groups=2, activation="Relu")
    yield Case((1, 6, 9), (6,), (6,), num_groups=1, activation="Gelu", epsilon=0.5)
    yield Case((0, 4, 3), (4,), (4,), num_groups=2)


def _decompose_group_norm(
    emit: Emit,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float,
    activation: str | None,
    parameters: Sequence[float] | None,
) -> Tensor:
    result = emit(Op("GroupNormalization", num_groups=num_groups, epsilon=epsilon), x, scale, bias)
    return activated(emit, result, activation, parameters)


@operator(
    "FusedGroupNorm",
    group_normalization.inputs,
    domain=DOMAIN,
    attributes={
        "num_groups": group_normalization.attributes["num_groups"],
        "epsilon": group_normalization.attributes["epsilon"],
        **_ENDING,
    },
    family="reduction",
    cases=_fused_group_norm_cases,
    decompose=_decompose_group_norm,
)
def fused_group_norm(x: Spec, scale: Spec, bias: Spec, **attributes: Any) -> Spec:
    """activation(GroupNormalization(X, scale, bias)). `parameters` are Clip's bounds or LeakyRelu's slope."""
    check_parameters(attributes["activation"], attributes["parameters"] or ())
    group_normalization.infer(x, scale, bias, num_groups=attributes["num_groups"])
    return Spec(x.shape, x.dtype)


def _elementwise_cases() -> Iterator[Case]:
    gate = (
        ("Mul", (0, 1), ()),
        ("LeakyRelu", (3,), (("alpha", 0.2),)),
        ("Sub", (4, 2), ()),
        ("Mul", (5, 3), ()),
    )
    yield from (Case(shape, (19,), (), program=gate) for shape in [(19,), (3, 5, 19), (0, 19)])
    yield Case((2, 3, 4, 5), (3, 1, 1), program=(("Tanh", (0,), ()), ("Add", (2, 1), ())))


def _decompose_elementwise(emit: Emit, *inputs: Tensor, program: Program) -> Tensor:
    values = list(inputs)
    for name, arguments, attributes in program:
        values.append(emit(Op(name, **dict(attributes)), *(values[argument] for argument in arguments)))
    return values[-1]


@operator(
    "Elementwise",
    [Input("inputs", FLOATS, variadic=True)],
    domain=DOMAIN,
    attributes={"program": Attribute("any")},
    family="reduction",
    cases=_elementwise_cases,
    decompose=_decompose_elementwise,
)
def elementwise(*inputs: Spec, program: Program) -> Spec:
    """A chain of elementwise operators.

    The program is a list of (operator, arguments, attribute pairs). Values are numbered from the inputs on,
    and then the operators' results; the last is the output.
    """
    shapes = [spec.shape for spec in inputs]
    for name, arguments, _attributes in program:
        arguments_exist = all(0 <= argument < len(shapes) for argument in arguments)
        if CHAINABLE.get(name) != len(arguments) or not arguments_exist:
            raise ArgumentError(f"the program cannot apply {name!r} to the values {arguments}")
        shapes.append(broadcast(*(shapes[argument] for argument in arguments)))
    if not program or shapes[-1] != broadcast(*shapes):
        raise ArgumentError("the program's last value must have the shape of all its inputs, broadcast")
    return Spec(shapes[-1], inputs[0].dtype)


def definitions() -> list[OpDefinition]:
    return [fused_matmul, fused_conv, fused_group_norm, elementwise]
