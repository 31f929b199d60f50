"""Append a decoder's new keys or values to its cache."""

from typing import NamedTuple

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.arguments import Elements, Word, Words, flat
from kernelbay_numba.dtypes import FLOATS
from kernelbay_numba.steps.heads import Heads, by_head, heads_of, with_whole_rows
from kernelbay_numba.steps.operands import input_view, int64_input, optional_input
from kernelbay_numba.target import NumbaKernel


class CacheAppendArguments(NamedTuple):
    """An item is one head of one batch entry. Its rows have `size` elements each."""

    new: Heads
    past: Elements
    y: Elements
    ends: Words
    """For each batch entry, the number of rows that are in use once the new ones are in place."""
    items: Word
    heads: Word
    tokens: Word
    past_rows: Word
    rows: Word
    size: Word
    items_per_task: Word


class CacheAppend(NumbaKernel):
    """Copies each head's past and new rows."""

    name = "copy"
    dtypes = FLOATS

    def declines(self, call: Call) -> str | None:
        return "needs a cache that is not empty" if call.input(1).size and not call.outputs[0].size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        batch, heads, rows, size = y.shape
        tokens = call.input(0).shape[1]
        past = call.inputs[3]
        past_rows = past.shape[2] if past else 0
        items = batch * heads
        items_per_task = ceil_div(items, target.task_count(y.size))
        arguments = CacheAppendArguments(
            new=heads_of(with_whole_rows(launch, target, by_head(input_view(call, 0), heads), size)),
            past=optional_input(launch, target, call, 3),
            y=Address.output(),
            ends=int64_input(launch, target, call, 1),
            items=items,
            heads=heads,
            tokens=tokens,
            past_rows=past_rows,
            rows=rows,
            size=size,
            items_per_task=items_per_task,
        )

        def error(status: int) -> OutOfRangeError:
            end = status >> 1
            highest = min(rows, past_rows + tokens)
            return OutOfRangeError(f"ends holds {end}, which is outside [{tokens}, {highest}]")

        function = target.routine("cache_append.append", y.dtype.itemsize)
        launch.add(Step(function, flat(arguments), tasks=ceil_div(items, items_per_task), error=error))
        return launch
