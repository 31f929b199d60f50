"""The recurrent half of RNN, GRU and LSTM. See `arguments.Recurrence`.

R is packed as [directions, gates, panels, hidden, NR]. A panel's gates are finished while they are in cache.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernelbay_numba.arguments import Panel, Recurrence
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.attention import row_of
from kernelbay_numba.routines.weights import row_times_panels
from kernelbay_numba.simd.bridge import call_with, emitted_step
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Span, Variable, loop, spans, when
from kernelbay_numba.simd.math import sigmoid, tanh
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value, at_most, ceil_div, fma, select
from kernelbay_numba.storage import Storage

Terms = Callable[[int], Value]
"""By gate: the input's product, or the state's, with its bias."""


def _terms(span: Span, products: Ref, stride: Any, bias: Ref, hidden: Value) -> Terms:
    return lambda gate: span.load(products + gate * stride) + span.load(bias + gate * hidden)


def _next_state(cell: str, given: Terms, recurrent: Terms, h: Value, c: Value) -> tuple[Value, Value]:
    """The hidden state and the cell. A GRU that resets first has used the cell's place for reset · h."""

    def total(gate: int) -> Any:
        return given(gate) + recurrent(gate)

    if cell == "LSTM":
        c = fma(sigmoid(total(2)), c, sigmoid(total(0)) * tanh(total(3)))
        return sigmoid(total(1)) * tanh(c), c
    if cell == "RNN":
        return tanh(total(0)), c
    update = sigmoid(total(0))
    candidate = tanh(fma(sigmoid(total(1)), recurrent(2), given(2)) if cell == "GRU" else total(2))
    return fma(update, h, (1 - update) * candidate), c


def recur(isa: InstructionSet, dtype: str, width: int, cell: str, gates: int) -> Any:
    """`cell` is an operator's name, or "GRU, reset first", which needs all the panels in one task."""
    lanes, storage = isa.lanes(dtype), Storage(dtype, 32)

    def multiply(p: Any, a: Ref, rows: Value, panels: Sequence[Ref], sums: Ref) -> None:
        """sums[row, gate, NR]"""
        with when(rows == 1):
            addresses = [panel.address for panel in panels]
            row_times_panels(storage, a, addresses, p.hidden, sums, width, lanes, streams=False)
        with when(rows > 1):
            for gate, panel in enumerate(panels):
                block = Panel(
                    a, p.hidden, panel, width, sums + gate * width, gates * width, rows, width, p.hidden
                )
                call_with(
                    p.multiply,
                    block._replace(
                        ahead=panels[min(gate + 1, len(panels) - 1)].address,
                        ahead_bytes=p.hidden * width * a.itemsize,
                    ),
                )

    def run_turns(p: Any, task: Value, scratch: Ref) -> Any:
        count, sums, status = ceil_div(p.hidden, width), pointer_at(scratch, dtype), Variable(0)
        across, down = ceil_div(count, p.panels_per_task), ceil_div(p.batch, p.rows_per_task)
        direction, first_row = task // across // down, task // across % down * p.rows_per_task
        rows, first = at_most(p.batch - first_row, p.rows_per_task), task % across * p.panels_per_task
        state_size, bias = p.directions * p.batch * p.hidden, p.bias + direction * 2 * gates * p.hidden
        states = p.states + (direction * p.batch + first_row) * p.hidden
        cells = states + 2 * state_size

        def panel(gate: int, number: Value) -> Any:
            return p.r + ((direction * gates + gate) * count + number) * p.hidden * width

        def pieces(number: Value, time: Value) -> Iterator[tuple[Value, Span, Terms, Terms]]:
            for row in loop(0, rows):
                x, own = (
                    row_of(p.projected, first_row + row, direction, time),
                    sums + (row * gates - number) * width,
                )
                for span in spans(at_most((number + 1) * width, p.hidden), 2 * lanes, number * width):
                    yield (
                        row,
                        span,
                        _terms(span, x, p.hidden, bias, p.hidden),
                        _terms(span, own, width, bias + gates * p.hidden, p.hidden),
                    )

        for turn in loop(p.first_turn, p.last_turn):
            time = select((direction | p.reverse) != 0, p.turns - 1 - turn, turn)
            old, new = states + turn % 2 * state_size, states + (turn + 1) % 2 * state_size
            for number in loop(0, count) if cell == "GRU, reset first" else ():
                multiply(p, old, rows, [panel(1, number)], sums + width)
                for row, span, given, recurrent in pieces(number, time):
                    reset = sigmoid(given(1) + recurrent(1))
                    span.store(cells + row * p.hidden, reset * span.load(old + row * p.hidden))
            for number in loop(first, at_most(first + p.panels_per_task, count)):
                if cell == "GRU, reset first":
                    multiply(p, old, rows, [panel(0, number)], sums)
                    multiply(p, cells, rows, [panel(2, number)], sums + 2 * width)
                else:
                    multiply(p, old, rows, [panel(gate, number) for gate in range(gates)], sums)
                for row, span, given, recurrent in pieces(number, time):
                    length = pointer_at(p.lengths, "int32")[first_row + row].to("int64")
                    status.value = select((length < 0) | (length > p.turns), length, status.value)
                    h, c = span.load(old + row * p.hidden), span.load(cells + row * p.hidden)
                    next_h, next_c = _next_state(cell, given, recurrent, h, c)
                    # Past its end a sequence keeps its state. An empty one has none.
                    h, c = (select(length == 0, 0, value) for value in (h, c))
                    span.store(new + row * p.hidden, select(time < length, next_h, h))
                    span.store(
                        row_of(p.y, first_row + row, direction, time), select(time < length, next_h, 0)
                    )
                    if cell == "LSTM":
                        span.store(cells + row * p.hidden, select(time < length, next_c, c))
        return status.value

    return emitted_step(Recurrence, dtype, run_turns, product_step)
