"""Append a decoder's new keys or values to its cache. Keys may be rotated on the way."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32, FLOATS
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.heads import Heads, by_head, heads_of, with_whole_rows
from kernelbay_numba.steps.operands import input_view, int64_input, optional_view, output_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Target, Word, Words, flat

_NEW, _ENDS, _CAPACITY, _PAST, _COS, _SIN, _POSITIONS = range(7)

BAD_END, BAD_POSITION = 1, 2
"""A status has one of these in its lowest `FAULT_BITS`, and above them the value that is out of range."""
FAULT_BITS = 2


class Angles(NamedTuple):
    """What rotates the new tokens. Each token's position is its row of `cos` and `sin`."""

    cos: Elements = None
    sin: Elements = None
    positions: Words = None
    positions_stride: Word = 0
    """From one batch entry's positions to the next one's."""
    rows: Word = 0
    pairs: Word = 0


class CacheAppendArguments(NamedTuple):
    """An item is one of the `parts` of one head of one batch entry. Rows have `size` elements each."""

    new: Heads
    past: Heads
    y: Heads
    angles: Angles
    ends: Words
    """For each batch entry, the number of rows that are in use once the new ones are in place."""
    items: Word
    parts: Word
    heads: Word
    tokens: Word
    past_rows: Word
    rows: Word
    size: Word
    items_per_task: Word


class CacheAppend(NumbaKernel):
    """Writes each head's new rows, and copies its past ones unless they are in place."""

    name = "copy"
    dtypes: Sequence[str] = FLOATS
    appends = ((_PAST, 0),)

    def declines(self, call: Call) -> str | None:
        if call.input(_ENDS).size and not call.outputs[0].size:
            return "needs a cache that is not empty"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        batch, heads, rows, size = y.shape
        new = by_head(input_view(call, _NEW), heads)
        tokens = new.spec.shape[2]
        past = optional_view(call, _PAST)
        past_rows = past.spec.shape[2] if past else 0
        if past and past_rows > 1 and past.spec.strides[2] != size:
            past = contiguous(launch, target, past)
        angles = self._angles(launch, target, call)

        # Only a stream gives the result room to spare, and there the past rows are in place.
        wanted_tasks = target.task_count(new.spec.size if y.strided else y.size)
        parts = min(wanted_tasks, target.threads)
        items = batch * heads * parts
        items_per_task = ceil_div(items, wanted_tasks if wanted_tasks < target.threads else items)
        arguments = CacheAppendArguments(
            new=heads_of(with_whole_rows(launch, target, new, size)),
            past=heads_of(with_whole_rows(launch, target, past, size) if past and past_rows else None),
            y=heads_of(output_view(call)),
            angles=angles,
            ends=int64_input(launch, target, call, _ENDS),
            items=items,
            parts=parts,
            heads=heads,
            tokens=tokens,
            past_rows=past_rows,
            rows=rows,
            size=size,
            items_per_task=items_per_task,
        )

        def error(status: int) -> OutOfRangeError:
            value = status >> FAULT_BITS
            if status & BAD_POSITION:
                return OutOfRangeError(f"position_ids holds {value}, which is outside [0, {angles.rows - 1}]")
            highest = min(rows, past_rows + tokens)
            return OutOfRangeError(f"ends holds {value}, which is outside [{tokens}, {highest}]")

        tasks = ceil_div(items, items_per_task)
        launch.add(Step(self._routine(target, call), flat(arguments), tasks, error=error))
        return launch

    def _angles(self, launch: NativeLaunch, target: Target, call: Call) -> Angles:
        return Angles()

    def _routine(self, target: Target, call: Call) -> int:
        return target.routine("cache_append.append", call.outputs[0].dtype.itemsize)


class RotaryCacheAppend(CacheAppend):
    """As CacheAppend's kernel, with the new rows rotated straight into their place."""

    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        return super().declines(call) or (None if call.input(_COS).size else "needs angles")

    def _angles(self, launch: NativeLaunch, target: Target, call: Call) -> Angles:
        rows, pairs = call.input(_COS).shape
        entries, tokens = call.input(_POSITIONS).shape
        return Angles(
            cos=contiguous(launch, target, input_view(call, _COS)).address,
            sin=contiguous(launch, target, input_view(call, _SIN)).address,
            positions=int64_input(launch, target, call, _POSITIONS),
            positions_stride=0 if entries == 1 else tokens,
            rows=rows,
            pairs=pairs,
        )

    def _routine(self, target: Target, call: Call) -> int:
        return target.routine(
            "cache_append.rotate_and_append", call.dtype, bool(call.attributes["interleaved"])
        )
