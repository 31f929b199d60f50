"""RNN, GRU and LSTM: one product for the inputs of all time steps, and then the recurrence."""

from typing import Any

import numpy as np

from kernelbay import Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.native import GemmProblem, Matrices, NativeLaunch, Step
from kernelbay_numba.arguments import Recurrence, flat
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.kernels.views import has_constants, input_view, output_view
from kernelbay_numba.steps.attention import heads_of
from kernelbay_numba.steps.copy import add_copy, add_fill, contiguous, temporary
from kernelbay_numba.steps.direct import panel_width
from kernelbay_numba.steps.gemm import Gemm, default_gemm_record
from kernelbay_numba.steps.panels import Panels, add_panels, as_panels
from kernelbay_numba.steps.walk import View, part, permuted
from kernelbay_numba.target import NumbaKernel, Target, ceil_div

_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_WORTH_SHARING = 2**15  # multiply-adds in a time step, below which the threads' meeting costs more
_MOST_SHARED_TURNS = 4096  # each is a step of the launch


class Recurrent(NumbaKernel):
    """The whole sequence in native code. Threads split the batch, or each time step's weights."""

    name = "packed"
    dtypes = SINGLE

    def declines(self, call: Call) -> str | None:
        names, usual = [name.lower() for name in call.attributes["activations"] or ()], _ACTIVATIONS[self.op]
        if names != (usual * 2)[: len(names)]:
            return "has only the usual activations"
        if call.attributes["clip"] or call.attributes.get("input_forget") or any(call.inputs[7:]):
            return "has no clip, input_forget or peepholes"
        return None if call.input(0).size and call.input(2).size else "needs inputs that are not empty"

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        if not has_constants(call, 1, 2):
            return None
        target, (w, r) = self.target(context), (np.asarray(call.input(n).value) for n in (1, 2))
        inputs = Gemm(target, call.dtype).pack(w.reshape(-1, w.shape[2]).T, default_gemm_record(target))
        by_gate = r.reshape(len(r), -1, r.shape[2], r.shape[2]).swapaxes(2, 3)
        return as_panels(by_gate, panel_width(target, call.dtype)), *(inputs or ())

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, batch_first = NativeLaunch(), self.target(context), call.attributes["layout"]
        y = permuted(output_view(call), (0, 2, 1, 3) if batch_first else (2, 1, 0, 3))
        (batch, directions, turns, hidden), dtype = y.spec.shape, y.spec.dtype
        gates, width = call.input(2).shape[1] // hidden, panel_width(target, call.dtype)
        projected = _project(
            launch, target, call, Panels(*prepared[1:]) if prepared and prepared[1:] else None
        )
        r = prepared[0] if prepared else _pack_at_run_time(launch, target, input_view(call, 2), width)
        bias: Any
        lengths: Any
        bias, lengths = (
            contiguous(launch, target, input_view(call, position)).address
            if call.inputs[position]
            else default
            for position, default in (
                (3, np.zeros(2 * call.input(2).size // hidden, dtype)),
                (4, np.full(batch, turns, np.int32)),
            )
        )
        states = temporary(launch, Spec((3, directions, batch, hidden), dtype))

        def state(number: int) -> View:
            one = part(states, [(number, 1, 1), (0, directions, 1), (0, batch, 1), (0, hidden, 1)])
            return permuted(one, (0, 2, 1, 3) if batch_first else range(4))

        add_fill(launch, target, states)
        for position, number in zip(range(5, len(call.inputs)), (0, 2)):
            if call.inputs[position]:
                add_copy(launch, target, input_view(call, position), state(number))

        resets_first = self.op == "GRU" and not call.attributes["linear_before_reset"]
        tile, count, shares = (
            target.isa.tiles[0],
            ceil_div(hidden, width),
            ceil_div(target.threads, directions),
        )
        is_worth_it = batch * gates * hidden * hidden >= _WORTH_SHARING and turns <= _MOST_SHARED_TURNS
        by_panels = (
            is_worth_it and not resets_first and 1 < shares <= count and batch < 4 * tile.rows * shares
        )
        rows, panels = (batch, ceil_div(count, shares)) if by_panels else (ceil_div(batch, shares), count)
        arguments = Recurrence(
            *(target.routine("microkernel.multiply", call.dtype, tile), heads_of(projected), heads_of(y)),
            *(r, bias, lengths, states.address),
            *(0, turns, turns, directions),
            *(int(call.attributes["direction"] == "reverse"), batch, hidden, rows, panels),
        )

        def error(length: int) -> OutOfRangeError:
            return OutOfRangeError(f"sequence_lens holds {length}, which is outside [0, {turns}]")

        cell = "GRU, reset first" if resets_first else self.op
        function = target.routine("recurrence.recur", call.dtype, width, cell, gates)
        tasks, scratch = (
            directions * ceil_div(batch, rows) * ceil_div(count, panels),
            rows * gates * width * dtype.itemsize,
        )
        for first, last in zip(range(turns), range(1, turns + 1)) if by_panels else [(0, turns)]:
            launch.add(
                Step(
                    function,
                    flat(arguments._replace(first_turn=first, last_turn=last)),
                    tasks,
                    scratch,
                    error,
                )
            )
        for position, number in zip(range(1, len(call.outputs)), (turns % 2, 2)):
            add_copy(launch, target, state(number), permuted(output_view(call, position), range(4)))
        launch.routine = f"{self.op.lower()}_{call.dtype}_{target.isa.name}"
        return launch


def _project(launch: NativeLaunch, target: Target, call: Call, packed: Panels | None) -> View:
    """X · Wᵀ, seen as [batch, directions, time, gates × hidden]."""
    x: Any = contiguous(launch, target, input_view(call, 0))
    w: Any = input_view(call, 1) if packed else contiguous(launch, target, input_view(call, 1))
    (directions, rows, depth), (outer, inner, _) = w.spec.shape, x.spec.shape
    result: Any = temporary(launch, Spec((outer, inner, directions, rows), x.spec.dtype))
    operands = Matrices(x.address, depth, 1), Matrices(w.address, 1, depth), result.address
    problem = GemmProblem((), outer * inner, directions * rows, depth, *operands, bool(packed))
    Gemm(target, call.dtype).add_steps(launch, problem, packed, default_gemm_record(target))
    return permuted(result, (0, 2, 1, 3) if call.attributes["layout"] else (1, 2, 0, 3))


def _pack_at_run_time(launch: NativeLaunch, target: Target, r: View, width: int) -> Any:
    (directions, rows, hidden), (outer, row, column) = r.spec.shape, r.spec.strides
    by_gate = Spec(
        (directions, rows // hidden, hidden, hidden), r.spec.dtype, (outer, hidden * row, column, row)
    )
    return add_panels(launch, target, View(r.address, by_gate), width).address
