"""RNN, GRU and LSTM: one product for the inputs of all times, and then the recurrence.

The recurrence goes in turns. A turn is a time, counted from the end in a direction that runs backwards.
"""

from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.native import GemmProblem, Matrices, NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, add_fill, contiguous
from kernelbay_numba.steps.gemm import Gemm, default_gemm_record
from kernelbay_numba.steps.heads import Heads, heads_of
from kernelbay_numba.steps.operands import (
    has_constants,
    input_view,
    optional_input,
    optional_view,
    output_view,
)
from kernelbay_numba.steps.panels import Panels, add_panels, as_panels
from kernelbay_numba.steps.views import Place, View, permuted, sliced, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Target, Word, flat

GRU_RESET_FIRST = "GRU, reset first"
"""The cell of a GRU that resets the state before multiplying it. The others are named as their operators."""

_USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# With fewer multiply-adds than this in a turn, it costs more for the threads to meet than they save.
_WORTH_SHARING = 2**15
# Each turn that threads share is a step of the launch.
_MOST_SHARED_TURNS = 4096
# This is the position of the cell state among the three states.
_CELL = 2


class RecurrentArguments(NamedTuple):
    """Some turns of a recurrent layer. A task is one direction, some of the batch and some panels."""

    multiply: Word
    projected: Heads
    """X · Wᵀ as [batch, directions, time, gates × hidden]; `y` has the same first three axes."""
    y: Heads
    r: Elements
    """R, packed as [directions, gates, panels, hidden, NR]."""
    bias: Elements
    lengths: Elements
    states: Elements
    """[3, directions, batch, hidden]: the hidden state of even and of odd turns, and then the cell."""
    first_turn: Word
    end_turn: Word
    turns: Word
    directions: Word
    is_reversed: Word
    batch: Word
    hidden: Word
    rows_per_task: Word
    panels_per_task: Word


class _PackedWeights(NamedTuple):
    """R's panels, and then the fields of W's `Panels`. A plan can share only packs that are flat."""

    r: Array
    w: Place | None = None
    w_dtype: str = ""
    w_bits: int = 0

    @property
    def w_panels(self) -> Panels | None:
        return None if self.w is None else Panels(self.w, self.w_dtype, self.w_bits)


class Recurrent(NumbaKernel):
    """The whole sequence in native code. Threads split the batch, or each turn's weights."""

    name = "packed"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        activations = [name.lower() for name in call.attributes["activations"] or ()]
        in_both_directions = _USUAL_ACTIVATIONS[self.op] * 2
        if activations != in_both_directions[: len(activations)]:
            return "has only the usual activations"
        if call.attributes["clip"] or call.attributes.get("input_forget") or optional_view(call, 7):
            return "has no clip, input_forget or peepholes"
        if not call.input(0).size or not call.input(2).size:
            return "needs inputs that are not empty"
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _PackedWeights | None:
        if not has_constants(call, 1, 2):
            return None
        target = self.target(context)
        w = np.asarray(call.input(1).value)
        r = np.asarray(call.input(2).value)
        directions, _, hidden = r.shape
        by_gate = r.reshape(directions, -1, hidden, hidden).swapaxes(2, 3)
        r_panels = as_panels(by_gate, target.isa.panel_width(call.dtype))
        w_panels = Gemm(target, call.dtype).pack(w.reshape(-1, w.shape[2]).T, default_gemm_record(target))
        if w_panels is None:
            return _PackedWeights(r=r_panels)
        return _PackedWeights(r=r_panels, w=w_panels.array, w_dtype=w_panels.dtype, w_bits=w_panels.bits)

    def reshape(
        self, call: Call, prepared: _PackedWeights | None, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        is_batch_first = call.attributes["layout"]
        y = permuted(output_view(call), (0, 2, 1, 3) if is_batch_first else (2, 1, 0, 3))
        batch, directions, turns, hidden = y.spec.shape
        dtype = y.spec.dtype
        gates = call.input(2).shape[1] // hidden
        width = target.isa.panel_width(call.dtype)

        projected = _project(launch, target, call, prepared.w_panels if prepared else None)
        r = prepared.r if prepared else _pack_at_run_time(launch, target, input_view(call, 2), width)
        bias = optional_input(launch, target, call, 3) or np.zeros(directions * 2 * gates * hidden, dtype)
        lengths = optional_input(launch, target, call, 4) or np.full(batch, turns, np.int32)
        states = temporary(launch, Spec((3, directions, batch, hidden), dtype))

        def state(number: int) -> View:
            """One of the states, with its axes as the operator's inputs and outputs have them."""
            return permuted(sliced(states, 0, number, 1), (0, 2, 1, 3) if is_batch_first else range(4))

        add_fill(launch, target, states)
        if initial_hidden := optional_view(call, 5):
            add_copy(launch, target, initial_hidden, state(0))
        if initial_cell := optional_view(call, 6):
            add_copy(launch, target, initial_cell, state(_CELL))

        resets_first = self.op == "GRU" and not call.attributes["linear_before_reset"]
        tile = target.isa.tiles[0]
        panels = ceil_div(hidden, width)
        threads_per_direction = ceil_div(target.threads, directions)
        splits_panels = (
            not resets_first
            and batch * gates * hidden * hidden >= _WORTH_SHARING
            and turns <= _MOST_SHARED_TURNS
            and 1 < threads_per_direction <= panels
            and batch < 4 * tile.rows * threads_per_direction
        )
        rows_per_task = batch if splits_panels else ceil_div(batch, threads_per_direction)
        panels_per_task = ceil_div(panels, threads_per_direction) if splits_panels else panels
        arguments = RecurrentArguments(
            multiply=target.routine("microkernel.multiply", call.dtype, tile),
            projected=heads_of(projected),
            y=heads_of(y),
            r=r,
            bias=bias,
            lengths=lengths,
            states=states.address,
            first_turn=0,
            end_turn=turns,
            turns=turns,
            directions=directions,
            is_reversed=int(call.attributes["direction"] == "reverse"),
            batch=batch,
            hidden=hidden,
            rows_per_task=rows_per_task,
            panels_per_task=panels_per_task,
        )

        def error(length: int) -> OutOfRangeError:
            return OutOfRangeError(f"sequence_lens holds {length}, which is outside [0, {turns}]")

        cell = GRU_RESET_FIRST if resets_first else self.op
        function = target.routine("recurrent.recur", call.dtype, width, cell, gates)
        tasks = directions * ceil_div(batch, rows_per_task) * ceil_div(panels, panels_per_task)
        scratch = rows_per_task * gates * width * dtype.itemsize
        if splits_panels:  # A turn needs all panels of the one before it, so each turn is a step.
            for turn in range(turns):
                of_one_turn = arguments._replace(first_turn=turn, end_turn=turn + 1)
                launch.add(Step(function, flat(of_one_turn), tasks, scratch, error))
        else:
            launch.add(Step(function, flat(arguments), tasks, scratch, error))

        if len(call.outputs) > 1:
            add_copy(launch, target, state(turns % 2), permuted(output_view(call, 1), range(4)))
        if len(call.outputs) > 2:
            add_copy(launch, target, state(_CELL), permuted(output_view(call, 2), range(4)))
        launch.routine = f"{self.op.lower()}_{call.dtype}_{target.isa.name}"
        return launch


def _project(launch: NativeLaunch, target: Target, call: Call, packed: Panels | None) -> View:
    """X · Wᵀ, seen as [batch, directions, time, gates × hidden]."""
    x = contiguous(launch, target, input_view(call, 0))
    w = input_view(call, 1) if packed else contiguous(launch, target, input_view(call, 1))
    directions, rows, depth = w.spec.shape
    outer, inner, _ = x.spec.shape
    result = temporary(launch, Spec((outer, inner, directions, rows), x.spec.dtype))
    problem = GemmProblem(
        batch=(),
        m=outer * inner,
        n=directions * rows,
        k=depth,
        a=Matrices(x.run_time_address, row_stride=depth, column_stride=1),
        b=Matrices(w.run_time_address, row_stride=1, column_stride=depth),
        c=result.run_time_address,
        constant_b=packed is not None,
    )
    Gemm(target, call.dtype).add_steps(launch, problem, packed, default_gemm_record(target))
    return permuted(result, (0, 2, 1, 3) if call.attributes["layout"] else (1, 2, 0, 3))


def _pack_at_run_time(launch: NativeLaunch, target: Target, r: View, width: int) -> Place:
    directions, rows, hidden = r.spec.shape
    direction_stride, row_stride, column_stride = r.spec.strides
    shape = (directions, rows // hidden, hidden, hidden)
    strides = (direction_stride, hidden * row_stride, column_stride, row_stride)
    return add_panels(launch, target, View(r.address, Spec(shape, r.spec.dtype, strides)), width).address
