"""Elementwise operators in a row become one program, which makes one pass over memory."""

from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.ops.fused import CHAINABLE, DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import either, node
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value

_CHAIN = "kernelbay.Elementwise"
_MOST_INPUTS = 10  # each input is a stream through the cache
_LINKS = (*CHAINABLE, _CHAIN)
_FIRST = node(_LINKS, ..., name="first")
_SECOND = node(_LINKS, ..., name="second")

Program = list[tuple[str, tuple[Any, ...], Any]]
"""An argument is a value from outside the chain, or the number of an earlier instruction."""


def _append(program: Program, apply: Apply, computed: dict[Value | None, int]) -> None:
    arguments: list[Any] = [computed.get(value, value) for value in apply.inputs]
    if apply.op == _CHAIN:
        for name, numbers, attributes in apply.attributes["program"]:
            program.append((name, tuple(arguments[number] for number in numbers), attributes))
            arguments.append(len(program) - 1)
    else:
        program.append((apply.op, tuple(arguments), tuple(apply.attributes.items())))
    computed[apply.outputs[0]] = len(program) - 1


@rule(
    either(
        node(tuple(CHAINABLE), _FIRST, _SECOND, name="last"),
        node(tuple(CHAINABLE), _FIRST, ..., name="last"),
        node(tuple(CHAINABLE), "other", _SECOND, name="last"),
    )
)
def elementwise_chain(
    emit: Emit, last: Apply, first: Apply | None = None, second: Apply | None = None, **_: Value
) -> Any:
    links = list(dict.fromkeys(filter(None, (first, second, last))))
    # A smaller result would be computed again for each element that it is broadcast to.
    if any(link.outputs[0].shape != last.outputs[0].shape or None in link.inputs for link in links):
        return None
    program: Program = []
    computed: dict[Value | None, int] = {}
    for link in sorted(links, key=lambda link: link.position):
        _append(program, link, computed)
    inputs = list(dict.fromkeys(x for _, arguments, _ in program for x in arguments if isinstance(x, Value)))
    if len(inputs) > _MOST_INPUTS or len(program) > 2 * _MOST_INPUTS:
        return None
    numbered = tuple(
        (name, tuple(inputs.index(x) if isinstance(x, Value) else len(inputs) + x for x in given), attributes)
        for name, given, attributes in program
    )
    return emit(Op("Elementwise", domain=DOMAIN, program=numbered), *inputs)
