"""The rotary position embedding of a decoder's queries and keys."""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import FROM_CACHE, ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.heads import Heads, by_head, heads_of, with_whole_rows
from kernelbay_numba.steps.operands import input_view, int64_input, output_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words, flat


class RotaryArguments(NamedTuple):
    """An item is one token of one batch entry, with all its heads."""

    x: Heads
    y: Heads
    cos: Elements
    sin: Elements
    positions: Words
    """Each item's row of `cos` and `sin`. Without them, the items take the rows in order."""
    position_count: Word
    """The items after which the positions, or the rows, repeat."""
    angle_rows: Word
    items: Word
    tokens: Word
    heads: Word
    size: Word
    pairs: Word
    """The pairs of a head's elements that are rotated. The rest are copied."""
    items_per_task: Word


class RotaryEmbedding(NumbaKernel):
    """One pass, with each position checked first."""

    name = "simd"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        return "needs a cache that is not empty" if call.outputs[0].size and not call.input(1).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        cos = contiguous(launch, target, input_view(call, 1))
        sin = contiguous(launch, target, input_view(call, 2))
        pairs = cos.spec.shape[-1]
        angle_rows = prod(cos.spec.shape[:-1])
        heads = call.attributes["num_heads"]
        if heads == FROM_CACHE:
            heads = call.input(0).shape[-1] // (2 * pairs)
        x = by_head(input_view(call, 0), heads)
        y = by_head(output_view(call), heads)
        batch, heads, tokens, size = y.spec.shape
        items = batch * tokens
        items_per_task = ceil_div(items, target.task_count(y.spec.size))
        positions = call.inputs[3]
        arguments = RotaryArguments(
            x=heads_of(with_whole_rows(launch, target, x, size)),
            y=heads_of(y),
            cos=cos.address,
            sin=sin.address,
            positions=int64_input(launch, target, call, 3),
            position_count=positions.size if positions else angle_rows,
            angle_rows=angle_rows,
            items=items,
            tokens=tokens,
            heads=heads,
            size=size,
            pairs=pairs,
            items_per_task=items_per_task,
        )

        def error(position: int) -> OutOfRangeError:
            return OutOfRangeError(f"position_ids holds {position}, which is outside [0, {angle_rows - 1}]")

        function = target.routine("rotary.rotate", call.dtype, bool(call.attributes["interleaved"]))
        launch.add(Step(function, flat(arguments), tasks=ceil_div(items, items_per_task), error=error))
        return launch
