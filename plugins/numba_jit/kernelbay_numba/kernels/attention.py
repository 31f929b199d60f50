"""Attention, as the rewrites fuse it and as ONNX defines it."""

from typing import Any

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import dtype_name
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.kernels.views import by_head, input_view, output_view, words_of
from kernelbay_numba.steps.attention import UNLIMITED, Reach, add_attention
from kernelbay_numba.steps.copy import add_copy, temporary
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.walk import View, part, permuted
from kernelbay_numba.target import NumbaKernel, Target
from kernelbay_numba.variants import Attending


class FusedAttention(NumbaKernel):
    """Both products and the softmax on a block of one head's queries at a time."""

    name = "blocked"
    dtypes = SINGLE

    def declines(self, call: Call) -> str | None:
        return "needs keys that are not empty" if call.outputs[0].size and not call.input(1).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, attributes = NativeLaunch(), call.attributes
        if call.outputs[0].size:
            q, k, v, mask = (spec and input_view(call, n) for n, spec in enumerate(call.inputs))
            y = permuted(output_view(call), (0, 2, 1, 3) if attributes["heads_last"] else range(4))
            variant = Attending(False, "added" if mask else None, zeroes_nan=bool(attributes["zero_nan"]))
            operands: Any = q, k, v, mask
            reach = Reach(call.input(1).shape[-1])
            add_attention(launch, self.target(context), operands, y, variant, reach, attributes["scale"])
        return launch


class Attention(FusedAttention):
    """The same, with grouped heads, a cache, and no work on the keys that a causal query cannot see."""

    def declines(self, call: Call) -> str | None:
        mask, precision = call.inputs[3], call.attributes["softmax_precision"]
        if len(call.outputs) > 3 or (precision and precision.itemsize > 4):
            return "gives no scores, and works in float32"
        if dtype_name(call.input(2).dtype) != call.dtype or (
            mask and dtype_name(mask.dtype) not in (call.dtype, "bool")
        ):
            return "needs values and a mask of Q's dtype, or a mask of booleans"
        return "needs inputs that are not empty" if any(x and not x.size for x in call.inputs[:4]) else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, attributes = NativeLaunch(), self.target(context), call.attributes
        q, y = (by_head(view, attributes["q_num_heads"]) for view in (input_view(call, 0), output_view(call)))
        k, v = (_grown_cache(launch, target, call, position) for position in (1, 2))
        mask = call.inputs[3] and input_view(call, 3)
        variant = Attending(False, "added" if mask else None, True, bool(attributes["softcap"]))
        if mask and mask.spec.dtype == bool:
            given, mask = mask, temporary(launch, Spec(mask.spec.shape, y.spec.dtype))
            add_function(launch, target, "Cast", given, mask)
            variant = variant._replace(mask="hiding")
        left, right = (attributes[f"{side}_window_size"] for side in ("left", "right"))
        reach = Reach(
            mask.spec.shape[-1] if mask else k.spec.shape[2],
            call.inputs[4].shape[2] if call.inputs[4] else 0,
            UNLIMITED if left < 0 else min(left, UNLIMITED),
            0 if attributes["is_causal"] else UNLIMITED if right < 0 else min(right, UNLIMITED),
            words_of(launch, target, call, 6),
        )
        scale = q.spec.shape[3] ** -0.5 if attributes["scale"] is None else attributes["scale"]
        operands, group = (q, permuted(k, (0, 1, 3, 2)), v, mask), q.spec.shape[1] // k.spec.shape[1]
        add_attention(launch, target, operands, y, variant, reach, scale, attributes["softcap"], group)
        return launch


def _grown_cache(launch: NativeLaunch, target: Target, call: Call, position: int) -> View:
    """The past keys or values and the new ones, in the output that holds them if it was asked for."""
    new, past = (
        by_head(input_view(call, position), call.attributes["kv_num_heads"]),
        call.inputs[position + 3],
    )
    if not past and position >= len(call.outputs):
        return new
    (batch, heads, tokens, size), kept = new.spec.shape, past.shape[2] if past else 0
    if position < len(call.outputs):
        cache = output_view(call, position)
    else:
        cache = temporary(launch, Spec((batch, heads, kept + tokens, size), new.spec.dtype))
    for source, start, count in ((past and input_view(call, position + 3), 0, kept), (new, kept, tokens)):
        if source:
            add_copy(
                launch,
                target,
                source,
                part(cache, [(0, batch, 1), (0, heads, 1), (start, count, 1), (0, size, 1)]),
            )
    return cache
