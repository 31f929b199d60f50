"""GatherBlockQuantized, for embeddings: whole rows are gathered, and their blocks lie along them."""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div, dtype_name
from kernelbay_numba.dtypes import FLOAT32, HALVES
from kernelbay_numba.steps.operands import int64_input
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words

_COST_PER_ELEMENT = 2


class BlockArguments(NamedTuple):
    """The table has `size` slices of `rows_per_slice` rows, and the result has one slice for each index."""

    data: Word
    indices: Words
    scales: Elements
    zero_points: Word
    y: Elements
    size: Word
    rows_per_slice: Word
    rows: Word
    """Those of the result."""
    rows_per_task: Word
    width: Word
    block_size: Word
    sign_bit: Word
    """Flipping it makes a signed level unsigned, and leaves the differences between levels as they are."""
    default_zero: Word


class GatherBlocks(NumbaKernel):
    """Unpacks and scales the rows that are read, in one pass."""

    name = "rows"
    dtypes = FLOAT32 + HALVES
    contiguous = True

    def declines(self, call: Call) -> str | None:
        rank = call.input(0).ndim
        if call.attributes["gather_axis"] % rank != 0 or call.attributes["quantize_axis"] % rank != rank - 1:
            return "gathers along the first axis, with blocks along the last"
        if call.attributes["block_size"] % _levels_per_byte(call):
            return "needs blocks of whole bytes"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        data, y = call.input(0), call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        stored_as = dtype_name(data.dtype)
        bits = call.attributes["bits"] if stored_as == "uint8" else 4
        middle = 2 ** (bits - 1)
        rows = y.size // y.shape[-1]
        rows_per_task = ceil_div(rows, target.task_count(_COST_PER_ELEMENT * y.size))
        arguments = BlockArguments(
            data=Address.input(0),
            indices=int64_input(launch, target, call, 1),
            scales=Address.input(2),
            zero_points=Address.input(3) if call.inputs[3] else None,
            y=Address.output(),
            size=data.shape[0],
            rows_per_slice=prod(data.shape[1:-1]),
            rows=rows,
            rows_per_task=rows_per_task,
            width=y.shape[-1],
            block_size=call.attributes["block_size"],
            sign_bit=middle if stored_as == "int4" else 0,
            default_zero=0 if stored_as == "uint4" else middle,
        )
        function = target.routine("gather_blocks.rows", call.dtype, bits, _levels_per_byte(call))
        launch.add(Step(function, arguments, tasks=ceil_div(rows, rows_per_task)))
        return launch


def _levels_per_byte(call: Call) -> int:
    """Only uint8 is packed. In memory, int4 and uint4 have a byte for each element."""
    bits: int = call.attributes["bits"]
    return 8 // bits if dtype_name(call.input(0).dtype) == "uint8" else 1
