"""Control flow at run time, for `@inline` functions."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Generic, NamedTuple, TypeVar, cast, overload

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernelbay_numba.simd.bodies import refuse_carried_names, refuse_jumps
from kernelbay_numba.simd.memory import Ref, first_lanes, wrap
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.simd.values import (
    Numeric,
    Value,
    across,
    as_kind,
    as_value,
    at_most,
    builder,
    constant,
    select,
)

ValueT = TypeVar("ValueT", bound=Value)

_VECTORS_PER_PARTIAL_SUM = 256


class Variable(Generic[ValueT]):
    """A value that changes inside a `loop` or a `when`. LLVM keeps it in a register."""

    @overload
    def __init__(self, initial: ValueT) -> None: ...
    @overload
    def __init__(self: "Variable[Value]", initial: Numeric) -> None: ...
    def __init__(self, initial: Numeric) -> None:
        initial = as_value(initial)
        self._kind = initial.kind
        self._slot = cgutils.alloca_once(builder(), initial.ir.type)
        self.value = initial

    @property
    def value(self) -> ValueT:
        """Its value at this point. Assigning to it converts to the initial value's type."""
        return cast(ValueT, wrap(builder().load(self._slot), self._kind))

    @value.setter
    def value(self, new: Numeric) -> None:
        builder().store(as_kind(new, self._kind).ir, self._slot)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """As `if`, on a condition that is known only at run time."""
    refuse_jumps()
    with builder().if_then(condition.ir):
        yield


@contextmanager
def branches(condition: Value) -> Iterator[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
    """As `if` with `else`. It gives the two branches, each of which is entered by a `with` of its own."""
    refuse_jumps()
    with builder().if_else(condition.ir) as (then, otherwise):
        yield then, otherwise


@contextmanager
def section() -> Iterator[Callable[[Value], None]]:
    """Code that can be left early, from any depth of loops. It gives `leave_if(condition)`."""
    after = builder().append_basic_block("after")

    def leave_if(condition: Value) -> None:
        rest = builder().append_basic_block("rest")
        builder().cbranch(condition.ir, after, rest)
        builder().position_at_end(rest)

    yield leave_if
    builder().branch(after)
    builder().position_at_end(after)


@contextmanager
def endless() -> Iterator[Callable[[Value], None]]:
    """As `while True`. It gives `leave_if(condition)`, which is its `break`."""
    with section() as leave_if, repeated() as goes_on:
        yield leave_if
        goes_on.value = True


def loop(start: Numeric, stop: Numeric, step: Numeric = 1) -> Iterator[Value]:
    """As `range`. A step that is a `Value` must be positive. The body is emitted once, and cannot `break`."""
    refuse_carried_names()
    counts_down = not isinstance(step, Value) and step < 0
    test = builder().append_basic_block("test")
    body = builder().append_basic_block("body")
    after = builder().append_basic_block("after")
    counter = Variable(start)
    builder().branch(test)

    builder().position_at_end(test)
    index = counter.value
    goes_on = index > stop if counts_down else index < stop
    builder().cbranch(goes_on.ir, body, after)

    builder().position_at_end(body)
    yield index
    counter.value = index + step
    builder().branch(test).set_metadata("llvm.loop", _never_unroll(builder().module))

    builder().position_at_end(after)


def _never_unroll(module: ir.Module) -> ir.MDValue:
    """A loop's hints. Routines unroll where it pays, so LLVM's own unrolling would only add compile time."""
    # llvmlite shares equal nodes, so each starts out with a name of its own. LLVM wants it to name itself.
    unique_name = f"loop {len(module.metadata)}"
    disable = module.add_metadata(["llvm.loop.unroll.disable"])
    hints = module.add_metadata([unique_name, disable])
    hints.operands = (hints, disable)
    return hints


def items_of_task(task: Value, per_task: Value, count: Value) -> Iterator[Value]:
    """A loop over this task's share of `count` items."""
    return loop(task * per_task, at_most((task + 1) * per_task, count))


@contextmanager
def repeated() -> Iterator[Variable[Value]]:
    """A loop that tests at its end. The body sets the variable to whether it is to run again."""
    goes_on = Variable(constant(False, types.boolean))
    body = builder().append_basic_block("body")
    after = builder().append_basic_block("after")
    builder().branch(body)
    builder().position_at_end(body)
    yield goes_on
    builder().cbranch(goes_on.value.ir, body, after)
    builder().position_at_end(after)


class Span(NamedTuple):
    """One vector's worth of a row: a whole vector, or the masked end of the row."""

    start: Value
    lanes: int
    mask: Value | None = None

    def load(self, row: Ref, fill: Numeric = 0) -> Value:
        """Read this part of the row. Lanes past its end are `fill`."""
        return (row + self.start).load(self.lanes, self.mask, fill)

    def store(self, row: Ref, vector: Numeric) -> None:
        """Write this part of the row, and nothing past its end. A scalar is written to every element."""
        element = row.kind.element
        converted = vector.to(element) if isinstance(vector, Value) else vector
        (row + self.start).store(as_kind(converted, Vector(element, self.lanes)), self.mask)

    def inside(self, vector: Value, fill: Numeric) -> Value:
        """`vector`, with `fill` in the lanes past the end of the row."""
        return vector if self.mask is None else select(self.mask, vector, fill)


def spans(count: Numeric, lanes: int, start: Numeric = 0) -> Iterator[Span]:
    """Cover a row from `start` to `count`. The body is emitted twice: for whole vectors, and for the end."""
    count = as_value(count)
    whole = count - (count - start) % lanes
    for position in loop(start, whole, lanes):
        yield Span(position, lanes)
    with when(whole < count):
        yield Span(whole, lanes, first_lanes(count - whole, lanes))


def in_groups(start: Numeric, count: Value, size: int) -> Iterator[tuple[Value, int]]:
    """Cover `count` items: `size` at a time, and the rest one by one. It gives a group's start and size."""
    end_of_groups = start + (count - count % size)
    end = start + count
    for first in loop(start, end_of_groups, size):
        yield first, size
    for first in loop(end_of_groups, end):
        yield first, 1


def fold(
    count: Value,
    identity: Value,
    term: Callable[[Span], Value],
    combine: Callable[[Value, Value], Value] = operator.add,
) -> Value:
    """The terms of a row, combined into a scalar. `identity` is a vector.

    Two partial results hide the latency of `combine`. Each block of the row starts afresh, so that the
    rounding error of a sum grows with the number of blocks and not of terms.
    """
    lanes = identity.lanes
    block_size = _VECTORS_PER_PARTIAL_SUM * lanes
    total = Variable(identity)
    for block in loop(0, count, block_size):
        end = at_most(block + block_size, count)
        end_of_pairs = end - (end - block) % (2 * lanes)
        even = Variable(identity)
        odd = Variable(identity)
        for position in loop(block, end_of_pairs, 2 * lanes):
            even.value = combine(even.value, term(Span(position, lanes)))
            odd.value = combine(odd.value, term(Span(position + lanes, lanes)))
        for span in spans(end, lanes, start=end_of_pairs):
            even.value = combine(even.value, span.inside(term(span), identity))
        total.value = combine(total.value, combine(even.value, odd.value))
    return across(total.value, combine)
