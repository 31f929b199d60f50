"""The recurrent half of RNN, GRU and LSTM. A panel's gates are finished while they are in cache.

The scratch holds the products of the state and one panel of each gate, as [row, gate, NR].
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelbay_numba.kernels.recurrent import GRU_RESET_FIRST, RecurrentArguments
from kernelbay_numba.routines.heads import row_of
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.panels import row_times_panels
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    call_with,
    ceil_div,
    emitted_step,
    fma,
    loop,
    pointer_at,
    select,
    sigmoid,
    spans,
    tanh,
    when,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.storage import Storage
from kernelbay_numba.toolkit import InstructionSet

# These are the gates in ONNX's order, of an LSTM and of a GRU.
_INPUT, _OUTPUT, _FORGET, _CELL = range(4)
_UPDATE, _RESET, _CANDIDATE = range(3)


class _Products(NamedTuple):
    """Products of the input or of the state, with their biases. Both go gate by gate."""

    start: Ref
    stride: Numeric
    bias: Ref
    bias_stride: Value

    def load(self, span: Span, gate: int) -> Value:
        return span.load(self.start + gate * self.stride) + span.load(self.bias + gate * self.bias_stride)


class _Gates(NamedTuple):
    """What goes into the gates of one span of one row."""

    span: Span
    from_input: _Products
    from_state: _Products

    def total(self, gate: int) -> Value:
        return self.from_input.load(self.span, gate) + self.from_state.load(self.span, gate)


def _next_state(cell: str, gates: _Gates, h: Value, c: Value) -> tuple[Value, Value]:
    """The new hidden state and cell state."""
    if cell == "RNN":
        return tanh(gates.total(0)), c
    if cell == "LSTM":
        c = fma(sigmoid(gates.total(_FORGET)), c, sigmoid(gates.total(_INPUT)) * tanh(gates.total(_CELL)))
        return sigmoid(gates.total(_OUTPUT)) * tanh(c), c
    update = sigmoid(gates.total(_UPDATE))
    if cell == GRU_RESET_FIRST:  # The reset is already inside the state's product.
        candidate = tanh(gates.total(_CANDIDATE))
    else:
        reset = sigmoid(gates.total(_RESET))
        from_state = gates.from_state.load(gates.span, _CANDIDATE)
        candidate = tanh(fma(reset, from_state, gates.from_input.load(gates.span, _CANDIDATE)))
    return fma(update, h, (1 - update) * candidate), c


def recur(isa: InstructionSet, dtype: str, width: int, cell: str, gates: int) -> Routine:
    """The status is a sequence's length that is out of range, which 0 never is."""

    def run_turns(arguments: RecurrentArguments, task: Value, scratch: Ref) -> Value:
        return _Task(isa.lanes(dtype), dtype, width, cell, gates, arguments, task, scratch).run()

    return emitted_step(RecurrentArguments, dtype, run_turns, product_step)


class _Task:
    """Emits the code of one task: one direction, some rows of the batch and some panels."""

    def __init__(
        self,
        lanes: int,
        dtype: str,
        width: int,
        cell: str,
        gates: int,
        arguments: RecurrentArguments,
        task: Value,
        scratch: Ref,
    ) -> None:
        self.lanes = lanes
        self.dtype = dtype
        self.width = width
        self.cell = cell
        self.gates = gates
        self.arguments = arguments
        self.hidden: Value = arguments.hidden
        self.sums = pointer_at(scratch, dtype)
        self.status = Variable(0)

        self.panels = ceil_div(self.hidden, width)
        across = ceil_div(self.panels, arguments.panels_per_task)
        down = ceil_div(arguments.batch, arguments.rows_per_task)
        self.direction = task // across // down
        self.first_row = task // across % down * arguments.rows_per_task
        self.rows = at_most(arguments.batch - self.first_row, arguments.rows_per_task)
        self.first_panel = task % across * arguments.panels_per_task

        self.state_size = arguments.directions * arguments.batch * self.hidden
        self.bias = arguments.bias + self.direction * 2 * gates * self.hidden
        self.states = arguments.states + (self.direction * arguments.batch + self.first_row) * self.hidden
        self.cells = self.states + 2 * self.state_size

    def run(self) -> Value:
        arguments = self.arguments
        for turn in loop(arguments.first_turn, arguments.end_turn):
            runs_backwards = (self.direction | arguments.is_reversed) != 0
            time = select(runs_backwards, arguments.turns - 1 - turn, turn)
            old = self.states + turn % 2 * self.state_size
            new = self.states + (turn + 1) % 2 * self.state_size
            if self.cell == GRU_RESET_FIRST:
                self._reset(old, time)
            end_panel = at_most(self.first_panel + arguments.panels_per_task, self.panels)
            for panel in loop(self.first_panel, end_panel):
                if self.cell == GRU_RESET_FIRST:
                    self._multiply(old, panel, gates=[_UPDATE])
                    self._multiply(self.cells, panel, gates=[_CANDIDATE])
                else:
                    self._multiply(old, panel, gates=range(self.gates))
                for row, gates in self._gates_of(panel, time):
                    self._advance(row, gates, time, old, new)
        return self.status.value

    def _reset(self, old: Ref, time: Value) -> None:
        """Put reset · h where an LSTM has its cell state. All of it is needed, so panels are never split."""
        for panel in loop(0, self.panels):
            self._multiply(old, panel, gates=[_RESET])
            for row, gates in self._gates_of(panel, time):
                reset = sigmoid(gates.total(_RESET))
                offset = row * self.hidden
                gates.span.store(self.cells + offset, reset * gates.span.load(old + offset))

    def _multiply(self, state: Ref, panel: Value, gates: Sequence[int]) -> None:
        """Multiply the state by this panel of some neighbouring gates."""
        width = self.width
        panel_size = self.hidden * width
        weights = [
            self.arguments.r + ((self.direction * self.gates + gate) * self.panels + panel) * panel_size
            for gate in gates
        ]
        sums = self.sums + gates[0] * width
        with when(self.rows == 1):
            storage = Storage(self.dtype, bits=32)
            addresses = [b.address for b in weights]
            row_times_panels(
                storage, state, addresses, self.hidden, sums, width=width, lanes=self.lanes, prefetches=False
            )
        with when(self.rows > 1):
            for number, b in enumerate(weights):
                following = weights[min(number + 1, len(weights) - 1)]
                product = MicrokernelArguments(
                    a=state,
                    a_stride=self.hidden,
                    b=b,
                    b_stride=width,
                    c=sums + number * width,
                    c_stride=self.gates * width,
                    rows=self.rows,
                    columns=width,
                    depth=self.hidden,
                    ahead=following.address,
                    ahead_bytes=panel_size * state.itemsize,
                )
                call_with(self.arguments.multiply, product)

    def _gates_of(self, panel: Value, time: Value) -> Iterator[tuple[Value, _Gates]]:
        """A loop over the rows and the panel's columns. A span counts columns of the whole hidden state."""
        first_column = panel * self.width
        for row in loop(0, self.rows):
            from_input = _Products(
                start=row_of(self.arguments.projected, self.first_row + row, self.direction, time),
                stride=self.hidden,
                bias=self.bias,
                bias_stride=self.hidden,
            )
            from_state = _Products(
                start=self.sums + (row * self.gates * self.width - first_column),
                stride=self.width,
                bias=self.bias + self.gates * self.hidden,
                bias_stride=self.hidden,
            )
            # Two vectors at a time give the polynomials independent work.
            end_column = at_most(first_column + self.width, self.hidden)
            for span in spans(end_column, 2 * self.lanes, start=first_column):
                yield row, _Gates(span, from_input, from_state)

    def _advance(self, row: Value, gates: _Gates, time: Value, old: Ref, new: Ref) -> None:
        """Store one span of a row's new state and of its output."""
        arguments = self.arguments
        span = gates.span
        offset = row * self.hidden
        length = pointer_at(arguments.lengths, "int32")[self.first_row + row].to("int64")
        self.status.value = select((length < 0) | (length > arguments.turns), length, self.status.value)
        h = span.load(old + offset)
        c = span.load(self.cells + offset)
        next_h, next_c = _next_state(self.cell, gates, h, c)
        # Past its end a sequence keeps its state. An empty one has none.
        kept_h = select(length == 0, 0, h)
        kept_c = select(length == 0, 0, c)
        is_running = time < length
        span.store(new + offset, select(is_running, next_h, kept_h))
        y = row_of(arguments.y, self.first_row + row, self.direction, time)
        span.store(y, select(is_running, next_h, 0))
        if self.cell == "LSTM":
            span.store(self.cells + offset, select(is_running, next_c, kept_c))
