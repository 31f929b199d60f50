"""Control flow at run time, for `@inline` functions."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from kernelbay_numba.simd.memory import Ref, first_lanes, wrap
from kernelbay_numba.simd.values import Value, across, as_kind, at_most, builder, constant, select


class Variable:
    """A value that changes inside a `loop` or a `when`. LLVM keeps it in a register."""

    def __init__(self, initial: Any) -> None:
        initial = initial if isinstance(initial, Value) else constant(initial)
        self._kind = initial.kind
        self._slot = cgutils.alloca_once(builder(), initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Any:
        return wrap(builder().load(self._slot), self._kind)

    @value.setter
    def value(self, new: Any) -> None:
        builder().store(as_kind(new, self._kind).ir, self._slot)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.ir):
        yield


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
    """As `range` with a positive step. The body is emitted once, and must not `break`."""
    test, body, after = (builder().append_basic_block(name) for name in ("test", "body", "after"))
    counter = Variable(start)
    builder().branch(test)
    builder().position_at_end(test)
    index = counter.value
    builder().cbranch((index < stop).ir, body, after)
    builder().position_at_end(body)
    yield index
    counter.value = index + step
    # Routines unroll where it pays. LLVM's own unrolling would only add compile time.
    module = builder().module
    hints = module.add_metadata(
        [f"loop {len(module.metadata)}", module.add_metadata(["llvm.loop.unroll.disable"])]
    )
    hints.operands = (hints, hints.operands[1])  # a loop's metadata starts with itself
    builder().branch(test).set_metadata("llvm.loop", hints)
    builder().position_at_end(after)


@contextmanager
def repeated() -> Iterator[Variable]:
    """A loop that tests at its end. The body sets the variable to whether it is to run again."""
    goes_on = Variable(constant(False, types.boolean))
    body, after = (builder().append_basic_block(name) for name in ("body", "after"))
    builder().branch(body)
    builder().position_at_end(body)
    yield goes_on
    builder().cbranch(goes_on.value.ir, body, after)
    builder().position_at_end(after)


class Span(NamedTuple):
    """One vector's worth of a row: whole, or the masked end."""

    start: Value
    lanes: int
    mask: Value | None = None

    def load(self, row: Ref, fill: Any = 0) -> Value:
        return (row + self.start).load(self.lanes, self.mask, fill)

    def store(self, row: Ref, vector: Value) -> None:
        (row + self.start).store(vector, self.mask)

    def inside(self, vector: Value, fill: Any) -> Value:
        """`vector`, with `fill` in the lanes past the end of the row."""
        return vector if self.mask is None else select(self.mask, vector, fill)


def spans(count: Value, lanes: int, start: Any = 0) -> Iterator[Span]:
    """Cover a row. The body is emitted twice: for whole vectors, and for the masked end."""
    whole = count - (count - start) % lanes
    for position in loop(start, whole, lanes):
        yield Span(position, lanes)
    with when(whole < count):
        yield Span(whole, lanes, first_lanes(count - whole, lanes))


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
    lanes, block_size = identity.lanes, 256 * identity.lanes
    total = Variable(identity)
    for block in loop(0, count, block_size):
        end = at_most(block + block_size, count)
        paired = end - (end - block) % (2 * lanes)
        even, odd = Variable(identity), Variable(identity)
        for position in loop(block, paired, 2 * lanes):
            even.value = combine(even.value, term(Span(position, lanes)))
            odd.value = combine(odd.value, term(Span(position + lanes, lanes)))
        for span in spans(end, lanes, paired):
            even.value = combine(even.value, span.inside(term(span), identity))
        total.value = combine(total.value, combine(even.value, odd.value))
    return across(total.value, combine)
