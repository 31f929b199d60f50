"""Patterns over a dataflow, and the matcher. What a pattern captures reaches its rule by keyword."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isclose
from typing import Any, TypeAlias

from kernelbay.tensors import dtype_name
from kernelbay.tracing.dataflow import Apply, Value

Bindings: TypeAlias = dict[Any, Any]
"""Captures by name, and the applies that were matched by their pattern."""

_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "And", "Or", "Equal", "Sum")
# An exporter rounds a constant such as √2 to the model's type, and sometimes by way of a short decimal.
_CLOSE = {"float64": 1e-15, "float32": 3e-7, "float16": 2**-10, "bfloat16": 2**-7}


@dataclass(frozen=True, eq=False)
class node:
    """The first output of an operator, or of one among several, whose other outputs nothing reads.

    An input is a pattern; a string, which captures the value, or None for an absent input; a number, which
    matches a constant with that one element; or a last `...`, which leaves the rest free. A name or a
    pattern that appears twice stands for one value. `name` captures the `Apply`.
    """

    ops: tuple[str, ...]
    inputs: tuple[Any, ...]
    name: str | None

    def __init__(self, ops: str | Sequence[str], *inputs: Any, name: str | None = None) -> None:
        vars(self).update(ops=(ops,) if isinstance(ops, str) else tuple(ops), inputs=inputs, name=name)


@dataclass(frozen=True, eq=False)
class either:
    """The first of several patterns that lets the whole match."""

    choices: tuple[Any, ...]

    def __init__(self, *choices: Any) -> None:
        vars(self).update(choices=choices)


@dataclass(frozen=True)
class number:
    """A constant with one element, which is captured as a Python number."""

    name: str


@dataclass(frozen=True)
class constant:
    """A constant of any shape, which is captured as a value."""

    name: str


def root_ops(pattern: Any) -> set[str]:
    if isinstance(pattern, either):
        return {op for choice in pattern.choices for op in root_ops(choice)}
    return set(pattern.ops)


def matches(pattern: Any, root: Apply) -> Iterator[tuple[dict[str, Any], list[Apply]]]:
    """The captures and the applies of each match whose inner values nothing else reads."""
    for bindings in _match(pattern, root.outputs[0], {}):
        applies = {found: None for key, found in bindings.items() if not isinstance(key, str)}
        inner = (value for apply in applies if apply is not root for value in apply.outputs)
        if not any(value.exported or value.users.keys() - applies.keys() for value in inner):
            captures = {key: found for key, found in bindings.items() if isinstance(key, str)}
            yield captures, sorted(applies, key=lambda apply: apply.position)


def _match(pattern: Any, value: Value | None, bindings: Bindings) -> Iterator[Bindings]:
    if isinstance(pattern, str):
        yield from _capture(pattern, value, bindings)
    elif isinstance(pattern, either):
        for choice in pattern.choices:
            yield from _match(choice, value, bindings)
    elif value is None or pattern is None:
        yield from [bindings] * (value is pattern)
    elif isinstance(pattern, node):
        yield from _match_node(pattern, value, bindings)
    elif isinstance(pattern, constant):
        if value.constant is not None:
            yield from _capture(pattern.name, value, bindings)
    elif value.number is not None:
        if isinstance(pattern, number):
            yield from _capture(pattern.name, value.number, bindings)
        elif value.number == pattern or (
            pattern % 1
            and isclose(
                value.number, pattern, rel_tol=_CLOSE.get(dtype_name(value.widened_from or value.dtype), 0)
            )
        ):
            yield bindings


def _capture(name: Any, found: Any, bindings: Bindings) -> Iterator[Bindings]:
    if name not in bindings:
        yield bindings | {name: found}
    elif bindings[name] == found:
        yield bindings


def _match_node(pattern: node, value: Value, bindings: Bindings) -> Iterator[Bindings]:
    apply = value.producer
    if apply is None or apply.op not in pattern.ops or value is not apply.outputs[0]:
        return
    if any(other.users or other.exported for other in apply.outputs[1:]):
        return
    if pattern in bindings:
        yield from [bindings] * (bindings[pattern] is apply)
        return
    bindings = bindings | {pattern: apply} | ({pattern.name: apply} if pattern.name else {})
    yield from _match_inputs(pattern.inputs, apply.inputs, bindings)
    if apply.op in _COMMUTATIVE and len(apply.inputs) == 2:
        yield from _match_inputs(pattern.inputs, apply.inputs[::-1], bindings)


def _match_inputs(
    patterns: Sequence[Any], values: Sequence[Value | None], bindings: Bindings
) -> Iterator[Bindings]:
    if not patterns or patterns[0] is ...:
        yield from [bindings] * bool(patterns or not any(values))
        return
    for more in _match(patterns[0], values[0] if values else None, bindings):
        yield from _match_inputs(patterns[1:], values[1:], more)
