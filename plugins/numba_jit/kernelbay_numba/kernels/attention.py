"""Fused attention."""

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import broadcast, broadcast_strides, dense_strides
from kernelbay_numba.arguments import Attention
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.kernels.views import input_view
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.walk import View
from kernelbay_numba.target import NumbaKernel, Target, ceil_div, round_up

_SCORE_BYTES = 24 * 1024  # a block of scores stays in the level 1 cache


class FusedAttention(NumbaKernel):
    """Both products and the softmax on a block of one head's queries at a time."""

    name = "blocked"
    dtypes = SINGLE

    def declines(self, call: Call) -> str | None:
        return "needs keys that are not empty" if call.outputs[0].size and not call.input(1).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, output = NativeLaunch(), self.target(context), call.outputs[0]
        if not output.size:
            return launch
        q, k, v = (input_view(call, position) for position in range(3))
        batch, heads = broadcast((1, 1), q.spec.shape[:-2], k.spec.shape[:-2])
        queries, (depth, keys), width = q.spec.shape[-2], k.spec.shape[-2:], v.spec.shape[-1]
        q, v = (view if view.spec.strides[-1] == 1 else contiguous(launch, target, view) for view in (q, v))
        k = k if 1 in k.spec.strides[-2:] else contiguous(launch, target, k)
        mask = _mask(launch, target, input_view(call, 3), keys) if call.inputs[3] else None

        tile, lanes, itemsize = target.isa.tiles[0], target.isa.lanes(call.dtype), output.dtype.itemsize
        nr, (depth_stride, key_stride) = tile.vectors * lanes, k.spec.strides[-2:]
        key_order, key_rows = ("from_rows", depth_stride) if key_stride == 1 else ("from_columns", key_stride)
        # Each task packs its head's keys and values, so a head is split only for want of other tasks.
        wanted = target.task_count(batch * heads * queries * keys * (depth + width + 24) // 6)
        parts = ceil_div(min(wanted, 2 * target.threads), batch * heads)
        score_stride = round_up(keys, nr) + lanes
        group = 4 * tile.rows  # whole tiles for both the wide and the narrow micro-kernel
        per_block = max(1, _SCORE_BYTES // (score_stride * itemsize * group)) * group
        per_task = round_up(ceil_div(queries, parts), tile.rows)
        scratch = round_up(keys, nr) * depth + round_up(width, nr) * keys + (score_stride + 1) * per_block

        def strides(view: View) -> tuple[int, ...]:
            return broadcast_strides(view.spec, (1, 1, 1, 1))[:3]

        if call.attributes["heads_last"]:
            y_strides: tuple[int, ...] = (queries * heads * width, width, heads * width)
        else:
            y_strides = dense_strides((batch, heads, queries, width))[:3]
        words = (
            target.routine("microkernel.multiply", call.dtype, tile),
            target.routine(f"packing.{key_order}", call.dtype, nr),
            target.routine("packing.from_rows", call.dtype, nr),
            *(q.address, k.address, v.address, mask and mask.address, Address.output()),
            *(call.attributes["scale"], heads, queries, keys, depth, width, per_task, per_block),
            *(key_stride, call.attributes["zero_nan"], *strides(q), *strides(k)[:2], key_rows),
            *(*strides(v), *(strides(mask) if mask else (0, 0, 0)), *y_strides),
        )
        arguments = Attention._make(words)
        function = target.routine("attention.attend", call.dtype, nr)
        launch.add(Step(function, arguments, batch * heads * ceil_div(queries, per_task), scratch * itemsize))
        launch.routine = f"attention_{call.dtype}_{tile.rows}x{nr}_{target.isa.name}"
        return launch


def _mask(launch: NativeLaunch, target: Target, mask: View, keys: int) -> View:
    """The mask with a contiguous element for every key."""
    if mask.spec.shape[-1:] == (keys,) and mask.spec.strides[-1] == 1:
        return mask
    spec = Spec((*mask.spec.shape[:-1], keys), mask.spec.dtype)
    copy = View(launch.reserve(spec.nbytes), spec)
    add_copy(launch, target, mask, copy)
    return copy
