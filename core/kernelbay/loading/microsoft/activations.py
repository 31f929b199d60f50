"""Activations, both as operators of their own and as the attribute of a fused product."""

from collections.abc import Sequence

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter, WorkingPrecision


def gelu(emit: Emitter, x: str) -> str:
    return emit("Gelu", x)


def bias_gelu(emit: Emitter, x: str, bias: str) -> str:
    precision = WorkingPrecision(emit, bias, x)
    return precision.narrow(emit("Gelu", precision.sum(x, bias)))


def fast_gelu(emit: Emitter, x: str, bias: str | None = None) -> str:
    if bias is None:
        return emit("Gelu", x, approximate="tanh")
    precision = WorkingPrecision(emit, bias, x)
    return precision.narrow(emit("Gelu", precision.sum(x, bias), approximate="tanh"))


def quick_gelu(emit: Emitter, x: str, *, alpha: float = 1.702) -> str:
    return emit("Swish", x, alpha=alpha)


def scaled_tanh(emit: Emitter, x: str, *, alpha: float, beta: float) -> str:
    return _between_factors(emit, "Tanh", x, outer=alpha, inner=beta)


def parametric_softplus(emit: Emitter, x: str, *, alpha: float, beta: float) -> str:
    return _between_factors(emit, "Softplus", x, outer=alpha, inner=beta)


def _between_factors(emit: Emitter, function: str, x: str, *, outer: float, inner: float) -> str:
    """Compute outer · function(inner · x)."""
    precision = WorkingPrecision(emit, x)
    argument = emit("Mul", precision.widen(x), precision.number(inner))
    return precision.narrow(emit("Mul", emit(function, argument), precision.number(outer)))


def activated(emit: Emitter, x: str, name: str | None, parameters: Sequence[float]) -> str:
    """Apply the activation that a fused node names. Its parameters come in the order alpha, beta, gamma.

    Selu, Softsign and ThresholdedRelu are written out, in operators that have fast kernels.
    """
    match name, parameters:
        case None, _:
            return x
        case "Relu" | "Sigmoid" | "Tanh" | "Softplus" | "HardSwish" | "Gelu", []:
            return emit(name, x)
        case "LeakyRelu" | "Elu", [alpha]:
            return emit(name, x, alpha=alpha)
        case "HardSigmoid", [alpha, beta]:
            return emit(name, x, alpha=alpha, beta=beta)
        case "Clip", [low, high]:
            return emit(name, x, emit.like(low, x), emit.like(high, x))
        case "Selu", [alpha, gamma]:
            return emit("Mul", emit("Elu", x, alpha=alpha), emit.like(gamma, x))
        case "Softsign", []:
            return emit("Div", x, emit("Add", emit("Abs", x), emit.like(1, x)))
        case "ThresholdedRelu", [alpha]:
            return emit("Where", emit("LessOrEqual", x, emit.like(alpha, x)), emit.like(0, x), x)
        case "ScaledTanh", [alpha, beta]:
            return scaled_tanh(emit, x, alpha=alpha, beta=beta)
        case "ParametricSoftplus", [alpha, beta]:
            return parametric_softplus(emit, x, alpha=alpha, beta=beta)
    raise ModelError(
        f"there is no support for the activation {name!r} with the parameters {list(parameters)}"
    )
