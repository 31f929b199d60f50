"""Operators that work on each element alone: arithmetic, functions, comparisons, logic and activations."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, OpDefinition, Random, coefficient, flag, operator
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcast, broadcasts_to, require_scalar
from kernelbay.tensors import BOOL, FLOAT8, FLOATS, INTEGERS, NUMBERS, SIGNED, STRING, WIDE, Shape, Spec

_TRUTH = np.dtype(bool)
# No axes, empty, and on either side of the usual vector widths.
_SHAPES: list[Shape] = [(), (0,), (1,), (7,), (16,), (33,), (3, 0, 2), (2, 3, 67)]
_BROADCASTS: list[tuple[Shape, Shape]] = [
    ((5, 19), ()),
    ((), (5, 19)),
    ((5, 19), (19,)),
    ((19,), (5, 19)),
    ((5, 19), (5, 1)),
    ((5, 1), (1, 19)),
    ((2, 1, 4, 1), (3, 1, 5)),
    ((2, 3, 4, 5), (3, 1, 1)),
    ((1,), (1, 1, 1)),
    ((0, 3), (1, 3)),
]
_PAIRS = [(shape, shape) for shape in _SHAPES] + _BROADCASTS
_SOME_PAIRS = _PAIRS[4:12]  # for operators that try each with several attributes
_Range = tuple[float | None, float | None]
_ANY: _Range = (None, None)


def _floats(**defaults: float) -> dict[str, Attribute]:
    return {name: coefficient(default) for name, default in defaults.items()}


def _define(
    name: str,
    summary: str,
    inputs: list[Input],
    cases: Callable[[], Iterator[Case]],
    *,
    truth: bool = False,
    exact: bool = False,
    attributes: dict[str, Attribute] | None = None,
) -> OpDefinition:
    """An operator whose inputs broadcast. It gives the first one's dtype, or with `truth` booleans."""

    def infer(first: Spec, *others: Spec, **_: Any) -> Spec:
        shape = broadcast(first.shape, *[other.shape for other in others]) if others else first.shape
        return Spec(shape, _TRUTH if truth else first.dtype)

    infer.__doc__ = summary
    family = "exact" if exact or truth else "elementwise"
    return operator(name, inputs, attributes=attributes or {}, family=family, cases=cases)(infer)


def _unary(
    name: str,
    summary: str,
    dtypes: tuple[str, ...] = FLOATS,
    *,
    within: _Range = _ANY,
    also: dict[str, Any] | None = None,
    **options: Any,
) -> OpDefinition:
    """An operator of one input. Its cases draw their data from `within`, and try the attributes `also`."""

    def cases() -> Iterator[Case]:
        yield from (Case(Random(shape, *within)) for shape in _SHAPES)
        if also:
            yield from (Case(Random(shape, *within), **also) for shape in _SHAPES[-3:])

    return _define(name, summary, [Input("X", dtypes)], cases, **options)


def _binary(
    name: str, summary: str, dtypes: tuple[str, ...] = NUMBERS, *, second: _Range = _ANY, **options: Any
) -> OpDefinition:
    """An operator of two inputs. Its cases draw the second from the range `second`."""

    def cases() -> Iterator[Case]:
        return (Case(a, Random(b, *second)) for a, b in _PAIRS)

    return _define(name, summary, [Input("A", dtypes), Input("B", dtypes)], cases, **options)


def _variadic(name: str, summary: str, dtypes: tuple[str, ...], **options: Any) -> OpDefinition:
    def cases() -> Iterator[Case]:
        yield from (Case(a, b) for a, b in _PAIRS)
        yield Case((3, 5))
        yield Case((3, 5), (3, 5), (3, 5))
        yield Case((5,), (3, 1), (), (2, 1, 1))

    return _define(name, summary, [Input("data", dtypes, variadic=True)], cases, **options)


# Arithmetic

add = _binary("Add", "A + B. Integers wrap round.")
sub = _binary("Sub", "A - B. Integers wrap round.")
mul = _binary("Mul", "A · B. Integers wrap round.")
div = _binary("Div", "A / B. Integers truncate towards zero, and give 0 when B is 0.", second=(1, 4))
minimum = _variadic("Min", "The least of the inputs; NaN if any is NaN.", NUMBERS, exact=True)
maximum = _variadic("Max", "The greatest of the inputs; NaN if any is NaN.", NUMBERS, exact=True)
total = _variadic("Sum", "The sum of the inputs.", FLOATS)
mean = _variadic("Mean", "The mean of the inputs.", FLOATS)


def _mod_cases() -> Iterator[Case]:
    return (Case(a, Random(b, 1, 4), fmod=fmod) for a, b in _SOME_PAIRS for fmod in (0, 1))


mod = _define(
    "Mod",
    "The remainder of A / B, with the sign of B, or with `fmod` that of A. Integers give 0 when B is 0.",
    [Input("A", NUMBERS), Input("B", NUMBERS)],
    _mod_cases,
    attributes={"fmod": flag(0)},
)


def _pow_cases() -> Iterator[Case]:
    yield from (Case(Random(a, 1, 3), Random(b, 0, 3)) for a, b in _PAIRS)
    yield from (Case((3, 11), exponent) for exponent in (2.0, 3.0, 2, 0))
    yield from (Case(Random((3, 11), 1, 9), exponent) for exponent in (0.5, -1.0))


power = _define(
    "Pow",
    "X to the power Y, in the dtype of X. Y may have another dtype.",
    [Input("X", (*FLOATS, "int64", "int32")), Input("Y", NUMBERS, group="T1")],
    _pow_cases,
)

absolute = _unary("Abs", "The absolute value.", NUMBERS, exact=True)
negative = _unary("Neg", "-X.", FLOATS + SIGNED, exact=True)
sign = _unary("Sign", "-1, 0 or 1, by the sign of X.", NUMBERS, exact=True)
floor = _unary("Floor", "The nearest whole number downwards.", exact=True)
ceil = _unary("Ceil", "The nearest whole number upwards.", exact=True)
rounded = _unary("Round", "The nearest whole number; halves go to the even one.", exact=True)
reciprocal = _unary("Reciprocal", "1 / X.", within=(0.25, 4))

# Functions

sqrt = _unary("Sqrt", "The square root.", within=(0, 9))
exp = _unary("Exp", "e to the power X.")
expm1 = _unary("Expm1", "exp(X) - 1, accurate near zero.")
log = _unary("Log", "The natural logarithm.", within=(0.01, 9))
log1p = _unary("Log1p", "log(1 + X), accurate near zero.", within=(-0.9, 9))
erf = _unary("Erf", "The error function.")
sin = _unary("Sin", "The sine.")
cos = _unary("Cos", "The cosine.")
tan = _unary("Tan", "The tangent.", within=(-1.5, 1.5))
asin = _unary("Asin", "The inverse sine.", within=(-1, 1))
acos = _unary("Acos", "The inverse cosine.", within=(-1, 1))
atan = _unary("Atan", "The inverse tangent.")
sinh = _unary("Sinh", "The hyperbolic sine.")
cosh = _unary("Cosh", "The hyperbolic cosine.")
tanh = _unary("Tanh", "The hyperbolic tangent.")
asinh = _unary("Asinh", "The inverse hyperbolic sine.")
acosh = _unary("Acosh", "The inverse hyperbolic cosine.", within=(1, 9))
atanh = _unary("Atanh", "The inverse hyperbolic tangent.", within=(-0.9, 0.9))

# Comparisons and logic

equal = _binary("Equal", "A == B.", NUMBERS + BOOL + STRING, truth=True)
less = _binary("Less", "A < B.", truth=True)
less_or_equal = _binary("LessOrEqual", "A <= B.", truth=True)
greater = _binary("Greater", "A > B.", truth=True)
greater_or_equal = _binary("GreaterOrEqual", "A >= B.", truth=True)
is_nan = _unary("IsNaN", "Whether X is NaN.", FLOATS + FLOAT8, truth=True)
is_inf = _unary(
    "IsInf",
    "Whether X is an infinity, of the signs asked for.",
    FLOATS + FLOAT8,
    truth=True,
    attributes={"detect_negative": flag(1), "detect_positive": flag(1)},
    also={"detect_negative": 0},
)
logical_not = _unary("Not", "The opposite truth value.", BOOL, truth=True)
logical_and = _binary("And", "Whether both are true.", BOOL, truth=True)
logical_or = _binary("Or", "Whether either is true.", BOOL, truth=True)
logical_xor = _binary("Xor", "Whether exactly one is true.", BOOL, truth=True)
bitwise_not = _unary("BitwiseNot", "Every bit flipped.", INTEGERS, exact=True)
bitwise_and = _binary("BitwiseAnd", "The bits set in both.", INTEGERS, exact=True)
bitwise_or = _binary("BitwiseOr", "The bits set in either.", INTEGERS, exact=True)
bitwise_xor = _binary("BitwiseXor", "The bits set in exactly one.", INTEGERS, exact=True)


def _shift_cases() -> Iterator[Case]:
    return (Case(x, Random(y, 0, 7), direction=way) for x, y in _SOME_PAIRS for way in ("LEFT", "RIGHT"))


bit_shift = _define(
    "BitShift",
    "X shifted by Y bits. A right shift keeps the sign, and a count out of range shifts every bit out.",
    [Input("X", INTEGERS), Input("Y", INTEGERS)],
    _shift_cases,
    exact=True,
    attributes={"direction": Attribute("str", choices=("LEFT", "RIGHT"))},
)


def _where_cases() -> Iterator[Case]:
    yield from (Case(a, a, b) for a, b in _PAIRS)
    yield Case((), (4, 5), (4, 5))
    yield Case((4, 5), (), ())
    yield Case((2, 1, 1), (3, 1), (5,))


@operator(
    "Where",
    [Input("condition", BOOL, group="B"), Input("X", WIDE), Input("Y", WIDE)],
    cases=_where_cases,
)
def where(condition: Spec, x: Spec, y: Spec) -> Spec:
    """X where the condition holds, and Y elsewhere."""
    return Spec(broadcast(condition.shape, x.shape, y.shape), x.dtype)


# Activations

_APPROXIMATE = {"approximate": Attribute("str", "none", ("none", "tanh"))}

relu = _unary("Relu", "max(X, 0); NaN stays NaN.", FLOATS + SIGNED, exact=True)
sigmoid = _unary("Sigmoid", "1 / (1 + exp(-X)).")
softplus = _unary("Softplus", "log(1 + exp(X)).")
softsign = _unary("Softsign", "X / (1 + |X|).")
mish = _unary("Mish", "X · tanh(Softplus(X)).")
hard_swish = _unary("HardSwish", "X · clip(X / 6 + 1/2, 0, 1).", within=(-5, 5))
gelu = _unary(
    "Gelu",
    "X times the normal distribution function of X, or an approximation through tanh.",
    attributes=_APPROXIMATE,
    also={"approximate": "tanh"},
)
swish = _unary("Swish", "X · Sigmoid(alpha · X).", attributes=_floats(alpha=1.0), also={"alpha": 1.702})
leaky_relu = _unary(
    "LeakyRelu", "X, or alpha · X below zero.", attributes=_floats(alpha=0.01), also={"alpha": 1.5}
)
elu = _unary(
    "Elu", "X, or alpha · (exp(X) - 1) below zero.", attributes=_floats(alpha=1.0), also={"alpha": 2.0}
)
celu = _unary(
    "Celu",
    "X, or alpha · (exp(X / alpha) - 1) below zero.",
    attributes=_floats(alpha=1.0),
    also={"alpha": 2.0},
)
selu = _unary(
    "Selu",
    "gamma · Elu(X).",
    attributes=_floats(alpha=1.67326319217681884765625, gamma=1.05070102214813232421875),
    also={"alpha": 2.0, "gamma": 3.0},
)
hard_sigmoid = _unary(
    "HardSigmoid",
    "clip(alpha · X + beta, 0, 1).",
    within=(-5, 5),
    attributes=_floats(alpha=0.2, beta=0.5),
    also={"alpha": 0.5, "beta": 0.25},
)
thresholded_relu = _unary(
    "ThresholdedRelu",
    "X above alpha, and 0 elsewhere.",
    exact=True,
    attributes=_floats(alpha=1.0),
    also={"alpha": -0.5},
)
shrink = _unary(
    "Shrink",
    "X moved towards zero by bias where |X| > lambd, and 0 elsewhere.",
    NUMBERS,
    attributes=_floats(bias=0.0, lambd=0.5),
    also={"bias": 1.0, "lambd": 1.5},
)


def _prelu_cases() -> Iterator[Case]:
    return (Case(x, slope) for x, slope in _PAIRS if broadcasts_to(slope, x))


@operator("PRelu", [Input("X", NUMBERS), Input("slope", NUMBERS)], family="elementwise", cases=_prelu_cases)
def prelu(x: Spec, slope: Spec) -> Spec:
    """X, or slope · X below zero."""
    if not broadcasts_to(slope.shape, x.shape):
        raise ShapeError("slope must broadcast to the shape of X")
    return x


def _gated(name: str, summary: str, attributes: dict[str, Attribute], **also: Any) -> OpDefinition:
    """An activation of A, times B. One of its cases tries the attributes `also`."""

    def infer(a: Spec, b: Spec, **_: Any) -> Spec:
        if a.shape != b.shape:
            raise ShapeError("A and B need the same shape")
        return a

    def cases() -> list[Case]:
        return [*(Case(shape, shape) for shape in _SHAPES), Case((3, 11), (3, 11), **also)]

    infer.__doc__ = summary
    inputs = [Input("A", FLOATS), Input("B", FLOATS)]
    return operator(name, inputs, attributes=attributes, family="elementwise", cases=cases)(infer)


swiglu = _gated("SwiGLU", "Swish(A) · B.", _floats(alpha=1.0), alpha=0.5)
geglu = _gated("GeGLU", "Gelu(A) · B.", _APPROXIMATE, approximate="tanh")


def _clip_cases() -> Iterator[Case]:
    yield from (Case(shape, 0, 1) for shape in _SHAPES)
    yield from (Case((3, 11), *bounds) for bounds in [(), (1,), (None, 1), (2, 1), ([0], [1])])


def _upgrade_clip(op: Op, opset: int) -> Op:
    """While the bounds were attributes, float32's largest value meant none; float16 cannot hold it."""
    if opset >= 11:
        return op
    unbounded = {"min": np.finfo(np.float32).min.item(), "max": np.finfo(np.float32).max.item()}
    bounds = {name: value for name, value in op.attributes.items() if value != unbounded.get(name)}
    return Op("Clip", outputs=op.outputs, **bounds)


@operator(
    "Clip",
    [Input("input", NUMBERS), Input("min", NUMBERS, optional=True), Input("max", NUMBERS, optional=True)],
    cases=_clip_cases,
    upgrade=_upgrade_clip,
)
def clip(x: Spec, low: Spec | None, high: Spec | None) -> Spec:
    """The input held between min and max. NaN stays NaN, and max wins where the two cross."""
    require_scalar(low, "min")
    require_scalar(high, "max")
    return x
