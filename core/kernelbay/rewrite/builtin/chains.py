"""Elementwise operators in a row become one program, which makes one pass over memory."""

from typing import NamedTuple

from kernelbay.ops.fused import CHAINABLE, DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value

_CHAIN = "kernelbay.Elementwise"
_MOST_INPUTS = 10  # Each input is a stream through the cache.
_MOST_INSTRUCTIONS = 20
_OPERATORS = tuple(CHAINABLE)
_FIRST = node((*_OPERATORS, _CHAIN), ..., name="first")
_SECOND = node((*_OPERATORS, _CHAIN), ..., name="second")


class _Instruction(NamedTuple):
    op: str
    arguments: list[Value | int]
    """An argument is a value from outside the chain, or the index of an earlier instruction."""
    attributes: tuple[tuple[str, object], ...]


@rule(
    either(
        node(_OPERATORS, _FIRST, _SECOND, name="last"),
        node(_OPERATORS, _FIRST, ..., name="last"),
        node(_OPERATORS, "other", _SECOND, name="last"),
    )
)
def elementwise_chain(
    emit: EmitValue,
    last: Apply,
    first: Apply | None = None,
    second: Apply | None = None,
    other: Value | None = None,
) -> Value | None:
    links = sorted({link for link in (first, second, last) if link}, key=lambda link: link.position)
    for link in links:
        # A smaller result would be computed again for each element that it is broadcast to.
        if link.outputs[0].shape != last.outputs[0].shape or None in link.inputs:
            return None
    instructions = _instructions(links)
    arguments = (argument for instruction in instructions for argument in instruction.arguments)
    inputs = list(dict.fromkeys(argument for argument in arguments if isinstance(argument, Value)))
    if len(inputs) > _MOST_INPUTS or len(instructions) > _MOST_INSTRUCTIONS:
        return None

    def numbered(argument: Value | int) -> int:
        """A program numbers its inputs first, and then the results of its instructions."""
        return inputs.index(argument) if isinstance(argument, Value) else len(inputs) + argument

    program = tuple(
        (instruction.op, tuple(map(numbered, instruction.arguments)), instruction.attributes)
        for instruction in instructions
    )
    return emit(Op("Elementwise", domain=DOMAIN, program=program), *inputs)


def _instructions(links: list[Apply]) -> list[_Instruction]:
    """List what the links compute. A link that is a chain already brings its whole program."""
    instructions: list[_Instruction] = []
    computed_by: dict[Value, int] = {}
    for link in links:
        operands: list[Value | int] = [computed_by.get(value, value) for value in link.inputs if value]
        if link.op == _CHAIN:
            for op, numbers, attributes in link.attributes["program"]:
                instructions.append(_Instruction(op, [operands[number] for number in numbers], attributes))
                operands.append(len(instructions) - 1)
        else:
            instructions.append(_Instruction(link.op, operands, tuple(link.attributes.items())))
        computed_by[link.outputs[0]] = len(instructions) - 1
    return instructions
