"""A decoder's cache of keys and values, and its rotary position embedding."""

from math import prod

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import FROM_CACHE
from kernelbay_numba.arguments import Append, Rotation, flat
from kernelbay_numba.expression import FLOATS, SINGLE
from kernelbay_numba.kernels.views import by_head, input_view, output_view, words_of
from kernelbay_numba.steps.attention import heads_of, with_whole_rows
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.target import NumbaKernel, ceil_div


class CacheAppend(NumbaKernel):
    """Copies each head's past and new rows."""

    name = "copy"
    dtypes = FLOATS

    def declines(self, call: Call) -> str | None:
        return "needs a cache that is not empty" if call.input(1).size and not call.outputs[0].size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, y = NativeLaunch(), self.target(context), call.outputs[0]
        if not y.size:
            return launch
        (batch, heads, rows, size), tokens = y.shape, call.input(0).shape[1]
        new = with_whole_rows(launch, target, by_head(input_view(call, 0), heads), size)
        past = call.inputs[3] and contiguous(launch, target, input_view(call, 3))
        past_rows, per_task = (
            past.spec.shape[2] if past else 0,
            ceil_div(batch * heads, target.task_count(y.size)),
        )
        arguments = Append(
            *(heads_of(new), past and past.address, Address.output(), words_of(launch, target, call, 1)),
            *(batch * heads, heads, tokens, past_rows, rows, size, per_task),
        )

        def error(status: int) -> OutOfRangeError:
            last = min(rows, past_rows + tokens)
            return OutOfRangeError(f"ends holds {status >> 1}, which is outside [{tokens}, {last}]")

        function = target.routine("decoding.append", y.dtype.itemsize)
        launch.add(Step(function, flat(arguments), ceil_div(batch * heads, per_task), error=error))
        return launch


class RotaryEmbedding(NumbaKernel):
    """One pass, with each position checked first."""

    name = "simd"
    dtypes = SINGLE

    def declines(self, call: Call) -> str | None:
        return "needs a cache that is not empty" if call.outputs[0].size and not call.input(1).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, heads = NativeLaunch(), self.target(context), call.attributes["num_heads"]
        if not call.outputs[0].size:
            return launch
        cos, sin = (contiguous(launch, target, input_view(call, position)) for position in (1, 2))
        pairs, table_rows = cos.spec.shape[-1], prod(cos.spec.shape[:-1])
        heads = call.input(0).shape[-1] // (2 * pairs) if heads == FROM_CACHE else heads
        x, y = by_head(input_view(call, 0), heads), by_head(output_view(call), heads)
        batch, heads, tokens, size = y.spec.shape
        per_task = ceil_div(batch * tokens, target.task_count(y.spec.size))
        arguments = Rotation(
            *(heads_of(with_whole_rows(launch, target, x, size)), heads_of(y), cos.address, sin.address),
            *(words_of(launch, target, call, 3), call.inputs[3].size if call.inputs[3] else table_rows),
            *(table_rows, batch * tokens, tokens, heads, size, pairs, per_task),
        )

        def error(position: int) -> OutOfRangeError:
            return OutOfRangeError(f"position_ids holds {position}, which is outside [0, {table_rows - 1}]")

        function = target.routine("decoding.rotate", call.dtype, bool(call.attributes["interleaved"]))
        launch.add(Step(function, flat(arguments), ceil_div(batch * tokens, per_task), error=error))
        return launch
