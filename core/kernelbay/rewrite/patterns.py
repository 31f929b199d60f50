"""Patterns over a dataflow, and the matcher. What a pattern captures reaches its rule by keyword."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from kernelbay.tensors import dtype_name
from kernelbay.tracing.dataflow import Apply, Value

Pattern: TypeAlias = "node | either | number | constant | str | float | EllipsisType | None"
Capture: TypeAlias = Value | Apply | float | None

_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "And", "Or", "Equal", "Sum")
# An exporter rounds a constant such as √2 to the model's type, and sometimes by way of a short decimal.
_ROUNDING_ERROR = {"float64": 1e-15, "float32": 3e-7, "float16": 2**-10, "bfloat16": 2**-7}


class node:
    """This pattern matches the first output of an operator, provided that nothing reads its other outputs.

    `ops` is the operator's name, or several names of which any will do. `name` captures the `Apply`.
    Each of `inputs` is one of these:

    - another pattern;
    - a string, which captures the value under that name, or None where the input is absent;
    - None, which matches only an absent input;
    - a number, which matches a constant with that one element;
    - a last `...`, which leaves the remaining inputs free.

    A name or a pattern that appears twice stands for one value.
    """

    def __init__(self, ops: str | Sequence[str], *inputs: Pattern, name: str | None = None) -> None:
        self.ops = (ops,) if isinstance(ops, str) else tuple(ops)
        self.inputs = inputs
        self.name = name


class either:
    """This pattern tries its choices in order, and stands for the first that lets the whole rule apply."""

    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices


@dataclass(frozen=True)
class number:
    """This pattern matches a constant with one element, and captures that as a Python number."""

    name: str


@dataclass(frozen=True)
class constant:
    """This pattern matches a constant of any shape, and captures it as a `Value`."""

    name: str


class Match(NamedTuple):
    captures: Mapping[str, Capture]
    applies: list[Apply]
    """These are in running order, so the root is the last."""


class _Bindings(NamedTuple):
    """What a match has found so far. It is never changed, so that the matcher can backtrack."""

    captures: dict[str, Capture]
    applies: dict[node, Apply]


def root_ops(pattern: Pattern) -> set[str]:
    """Return the operators at which a match of the pattern can end."""
    if isinstance(pattern, either):
        return {op for choice in pattern.choices for op in root_ops(choice)}
    if not isinstance(pattern, node):
        raise TypeError(f"a rule's pattern must be a `node`, or an `either` of them, got {pattern!r}")
    return set(pattern.ops)


def matches(pattern: Pattern, root: Apply) -> Iterator[Match]:
    """Yield each match that ends at `root`, unless something outside it reads one of its inner values."""
    for bindings in _match(pattern, root.outputs[0], _Bindings(captures={}, applies={})):
        applies = set(bindings.applies.values())
        inner_values = (value for apply in applies if apply is not root for value in apply.outputs)
        if not any(_is_read_outside(value, applies) for value in inner_values):
            yield Match(bindings.captures, sorted(applies, key=lambda apply: apply.position))


def _is_read_outside(value: Value, applies: set[Apply]) -> bool:
    # This stops at the first outsider, so its time does not grow with the number of readers.
    return value.exported or any(user not in applies for user in value.users)


def _match(pattern: Pattern, value: Value | None, bindings: _Bindings) -> Iterator[_Bindings]:
    if isinstance(pattern, str):
        yield from _capture(pattern, value, bindings)
    elif isinstance(pattern, either):
        for choice in pattern.choices:
            yield from _match(choice, value, bindings)
    elif value is None or pattern is None:
        if value is None and pattern is None:
            yield bindings
    elif isinstance(pattern, node):
        yield from _match_node(pattern, value, bindings)
    elif isinstance(pattern, constant):
        if value.constant is not None:
            yield from _capture(pattern.name, value, bindings)
    elif isinstance(pattern, number):
        if value.number is not None:
            yield from _capture(pattern.name, value.number, bindings)
    elif not isinstance(pattern, EllipsisType) and _holds_number(value, pattern):
        yield bindings


def _holds_number(value: Value, wanted: float) -> bool:
    """A whole number must be exact. Any other may have been rounded to the value's dtype."""
    if value.number is None:
        return False
    if wanted % 1 == 0:
        return bool(value.number == wanted)
    stored_as = dtype_name(value.widened_from or value.dtype)
    return isclose(value.number, wanted, rel_tol=_ROUNDING_ERROR.get(stored_as, 0))


def _capture(name: str, found: Capture, bindings: _Bindings) -> Iterator[_Bindings]:
    if name not in bindings.captures:
        yield _Bindings(bindings.captures | {name: found}, bindings.applies)
    elif bindings.captures[name] == found:
        yield bindings


def _match_node(pattern: node, value: Value, bindings: _Bindings) -> Iterator[_Bindings]:
    apply = value.producer
    if apply is None or apply.op not in pattern.ops or value is not apply.outputs[0]:
        return
    if any(other.users or other.exported for other in apply.outputs[1:]):
        return
    if pattern in bindings.applies:
        if bindings.applies[pattern] is apply:
            yield bindings
        return
    captures = bindings.captures | {pattern.name: apply} if pattern.name else bindings.captures
    bindings = _Bindings(captures, bindings.applies | {pattern: apply})
    yield from _match_inputs(pattern.inputs, apply.inputs, bindings)
    if apply.op in _COMMUTATIVE and len(apply.inputs) == 2:
        yield from _match_inputs(pattern.inputs, apply.inputs[::-1], bindings)


def _match_inputs(
    patterns: Sequence[Pattern], values: Sequence[Value | None], bindings: _Bindings
) -> Iterator[_Bindings]:
    if not patterns:
        if not any(values):  # Inputs that the pattern does not mention must be absent.
            yield bindings
    elif patterns[0] is ...:
        yield bindings
    else:
        first_value = values[0] if values else None
        for extended in _match(patterns[0], first_value, bindings):
            yield from _match_inputs(patterns[1:], values[1:], extended)
