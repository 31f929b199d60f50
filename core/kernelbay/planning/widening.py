"""Half precision on float32 kernels.

Neighbouring nodes stay in float32 between one pair of casts, so float32's rules and kernels serve them.
"""

from collections.abc import Mapping

from kernelbay.errors import KernelbayError
from kernelbay.ops.op import Op
from kernelbay.planning.fusion_policy import FusionPolicy
from kernelbay.rewrite.rules import replace
from kernelbay.tensors import dtype_name
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer, Untraceable

_HALVES = ("float16", "bfloat16")
_DISCONTINUOUS = ("Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax")
_ABOUT_TYPES = ("Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear")
"""These would mean something else on another dtype."""


def widen(tracer: Tracer, policy: FusionPolicy) -> None:
    """Compute in float32 each call that has no narrow kernel, or that follows one which was widened."""
    unrounded: dict[Value, Value] = {}  # The float32 result behind each value that a new cast narrows.
    for apply in tracer.flow.in_order():
        if not any(map(_is_half, apply.inputs)) or apply.op in _ABOUT_TYPES or policy.is_claimed(apply):
            continue
        usable = unrounded if _is_smooth(apply) else {}
        follows_widened = any(value in usable for value in apply.inputs)
        if follows_widened or not policy.has_narrow_kernel(apply):
            unrounded.update(_widen(tracer, policy, apply, usable))


def _is_half(value: Value | None) -> bool:
    return value is not None and dtype_name(value.dtype) in _HALVES


def _is_smooth(apply: Apply) -> bool:
    """Whether the call may read inputs that were never rounded. A comparison or a step would show it."""
    if apply.op == "IsNaN":
        return True
    return all(map(_is_half, apply.outputs)) and apply.op not in _DISCONTINUOUS


def _widen(
    tracer: Tracer, policy: FusionPolicy, apply: Apply, unrounded: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Replace the call if a fast kernel serves it in float32. Gives the wide value behind each new output."""
    tracer.position = apply.position
    tracer.added = []
    inputs: list[Value | None] = []
    for value in apply.inputs:
        if value is not None and _is_half(value):
            value = unrounded.get(value) or _as_float32(tracer, value)
        inputs.append(value)
    try:
        wide_outputs = tracer.apply(apply.bound.op, inputs)
    except (KernelbayError, Untraceable):
        tracer.flow.prune(tracer.added)
        return {}
    outputs = [
        wide if wide.dtype == old.dtype else tracer.emit(Op("Cast", to=old.dtype), wide)
        for old, wide in zip(apply.outputs, wide_outputs)
    ]
    producer = wide_outputs[0].producer  # There is none if the call was folded.
    is_fast = producer is None or policy.has_fast_kernel(producer)
    if replace(tracer, dict(zip(apply.outputs, outputs)), [apply], approve=lambda old, new: is_fast):
        return dict(zip(outputs, wide_outputs))
    return {}


def _as_float32(tracer: Tracer, value: Value) -> Value:
    wide: Value = tracer.emit(Op("Cast", to="float32"), value)
    wide.widened_from = value.dtype
    return wide
