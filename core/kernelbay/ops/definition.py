"""What an operator means: its inputs, attributes, output shapes and test cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.ops.onnx_types import as_dtype
from kernelbay.ops.op import Op
from kernelbay.tensors import INDICES, Shape, Spec

Infer: TypeAlias = Callable[..., Spec | Sequence[Spec] | None]
Emit: TypeAlias = Callable[..., Any]
"""`emit(op, *inputs)` applies an operator inside a decomposition. Results have `shape` and `dtype`."""

REQUIRED: Any = object()
"""The default of an attribute that has none."""


class Input(NamedTuple):
    """One position among an operator's inputs."""

    name: str
    dtypes: tuple[str, ...]
    group: str | None = "T"
    """Inputs of one group share a dtype. Group "T" gives the dtype that kernels register under."""
    optional: bool = False
    variadic: bool = False
    role: Literal["data", "index", "static"] = "data"
    """Checks randomise `data` and keep the others. A `static` input's value decides output shapes."""


def static(name: str, dtypes: tuple[str, ...] = INDICES, *, optional: bool = False) -> Input:
    """A small input, such as axes, whose value is known to `infer` and to kernels' `reshape`."""
    return Input(name, dtypes, group=None, optional=optional, role="static")


def index(name: str, dtypes: tuple[str, ...] = INDICES, *, optional: bool = False) -> Input:
    """An input whose elements point into another, so that not every value is valid."""
    return Input(name, dtypes, group=None, optional=optional, role="index")


class Attribute(NamedTuple):
    """An attribute's kind and default. A default of None means that it may be absent."""

    kind: Literal["int", "float", "str", "ints", "floats", "strs", "tensor", "dtype", "any"]
    default: Any = REQUIRED
    choices: tuple[Any, ...] = ()
    """The only legal values, where they are few."""
    examples: tuple[Any, ...] = ()
    """Legal values for the conformance kit to try, in place of those that it would derive from the cases."""

    def check(self, name: str, value: Any) -> Any:
        """`value` as kernels receive it: a Python scalar, a tuple of them, an array or a dtype."""
        try:
            checked = _converted(self.kind, value)
        except (TypeError, ValueError, OverflowError):
            raise ArgumentError(f"attribute {name!r} takes {_WANTED[self.kind]}, got {value!r}") from None
        if self.choices and checked not in self.choices:
            options = ", ".join(map(repr, self.choices))
            raise ArgumentError(f"attribute {name!r} takes one of {options}, got {value!r}")
        return checked


def flag(default: int) -> Attribute:
    """An attribute that is 0 or 1."""
    return Attribute("int", default, choices=(0, 1))


def coefficient(default: float | None) -> Attribute:
    """An attribute that may be any real number. Kernels tend to treat 0, 1 and each sign apart."""
    return Attribute("float", default, examples=(0.0, 1.0, -0.75, 2.5))


# For each kind, the types that it accepts and the one that it converts them to.
_SCALARS: dict[str, tuple[type | tuple[type, ...], type]] = {
    "int": ((Integral, np.bool_), int),
    "float": (Real, float),
    "str": (str, str),
}
_WANTED = {
    "int": "an integer",
    "float": "a number",
    "str": "a string",
    "ints": "a list of integers",
    "floats": "a list of numbers",
    "strs": "a list of strings",
    "tensor": "an array",
    "dtype": "a dtype or an ONNX type number",
}


def _converted(kind: str, value: Any) -> Any:
    """`value` as an attribute of this kind. Raises TypeError if it is none."""
    if kind == "any":
        return value
    if kind == "tensor":
        return np.asarray(value)
    if kind == "dtype":
        return as_dtype(value)
    if kind not in _SCALARS:  # a list, whose kind is the plural of its elements'
        if isinstance(value, str | bytes | set | dict):
            raise TypeError
        return tuple(_converted(kind.removesuffix("s"), element) for element in value)
    accepted, convert = _SCALARS[kind]
    if not isinstance(value, accepted):
        raise TypeError
    return convert(value)


class Random(NamedTuple):
    """In a test case, data of this shape, drawn from [low, high] where they are given."""

    shape: Shape
    low: float | None = None
    high: float | None = None


class Case:
    """A valid call, for the conformance kit. An input is a shape (a tuple), a `Random`, None or a value."""

    def __init__(self, *inputs: Any, outputs: int | None = None, **attributes: Any) -> None:
        self.inputs = tuple(Random(given) if type(given) is tuple else given for given in inputs)
        self.outputs = outputs
        self.attributes = attributes


class OpDefinition(NamedTuple):
    """An operator in its one current form. Build it with `@operator`."""

    name: str
    inputs: tuple[Input, ...]
    infer: Infer
    """`infer(*specs, **attributes)`: the outputs' specs, or None when they depend on the data.

    Absent inputs are None. It may return more outputs than were asked for, and gets their number if it
    has a parameter `outputs`. It raises `ShapeError` or `ArgumentError` with the cause alone.
    """
    domain: str = ""
    attributes: Mapping[str, Attribute] = {}
    outputs: int | None = 1
    """The outputs given when the caller names no count; None for all that `infer` returns."""
    family: Literal["exact", "elementwise", "reduction", "product", "random"] = "exact"
    """Selects the tolerance to which kernels are held."""
    cases: Callable[[], Iterable[Case]] = tuple
    work: Callable[..., int] | None = None
    """`work(call)`: floating-point operations done. By default, one per element of the largest tensor."""
    upgrade: Callable[[Op, int], Op] | None = None
    """`upgrade(op, opset)`: the operator that means today what `op` meant in that opset."""
    reference: Callable[..., Any] | None = None
    """A NumPy kernel in function form, for an operator that `ref` does not know."""
    decompose: Callable[..., Any] | None = None
    """`decompose(emit, *inputs, **attributes)`: the same result, from other operators."""
    validate: Callable[[Mapping[str, Any]], object] | None = None
    """`validate(attributes)`, for an operator whose attributes hold a model or a vocabulary.

    It raises `ArgumentError` if they contradict one another, so that a file with such a node does not load.
    """

    @property
    def qualified_name(self) -> str:
        """The name, with the domain in front unless it is ONNX's own."""
        return qualified(self.domain, self.name)

    @property
    def summary(self) -> str:
        """The first line of the shape function's docstring."""
        return (self.infer.__doc__ or "").strip().partition("\n")[0]

    def input_at(self, position: int) -> Input:
        """The description of the input at a position. The last one serves for all further positions."""
        return self.inputs[min(position, len(self.inputs) - 1)]


def qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def operator(name: str, inputs: Sequence[Input], **fields: Any) -> Callable[[Infer], OpDefinition]:
    """Define an operator by its shape function. The keywords are the fields of `OpDefinition`."""
    return lambda infer: OpDefinition(name, tuple(inputs), infer, **fields)
