"""Half precision on float32 kernels.

Neighbouring nodes stay in float32 between one pair of casts, so float32's rules and kernels serve them.
"""

from collections.abc import Mapping

from kernelbay.errors import KernelbayError
from kernelbay.ops.fused import CHAINABLE
from kernelbay.ops.op import Op
from kernelbay.planning.fusion_policy import FusionPolicy
from kernelbay.rewrite.rules import replace
from kernelbay.tensors import dtype_name
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer, Untraceable

_HALVES = ("float16", "bfloat16")
_DISCONTINUOUS = ("Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax", "ThresholdedRelu", "Shrink")
_ABOUT_TYPES = ("Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear")
"""These would mean something else on another dtype."""
_ARITHMETIC = (*CHAINABLE, "Sum", "ReduceSum", "ReduceSumSquare", "ReduceMean")


def widen(tracer: Tracer, policy: FusionPolicy) -> None:
    """Compute in float32 each call that has no narrow kernel, the arithmetic before it, and what follows."""
    leading = _leading_arithmetic(tracer, policy)
    unrounded: dict[Value, Value] = {}  # The float32 result behind each value that a new cast narrows.
    for apply in tracer.flow.in_order():
        if not _may_widen(apply, policy):
            continue
        usable = unrounded if _is_smooth(apply) else {}
        follows_widened = any(value in usable for value in apply.inputs)
        if follows_widened or apply in leading or not policy.has_narrow_kernel(apply):
            unrounded.update(_widen(tracer, policy, apply, usable))


def _leading_arithmetic(tracer: Tracer, policy: FusionPolicy) -> set[Apply]:
    """Find the arithmetic whose result a float32 call reads, such as the sum before a normalisation.

    Rounding that result would gain nothing, and it might overflow.
    """
    leading: set[Apply] = set()
    wide_readers: set[Apply] = set()
    for apply in reversed(tracer.flow.in_order()):
        if not _may_widen(apply, policy) or not _is_smooth(apply):
            continue
        if apply.op in _ARITHMETIC and not wide_readers.isdisjoint(apply.outputs[0].users):
            leading.add(apply)
        if apply in leading or (policy.has_fast_kernel(apply) and not policy.has_narrow_kernel(apply)):
            wide_readers.add(apply)
    return leading


def _may_widen(apply: Apply, policy: FusionPolicy) -> bool:
    return any(map(_is_half, apply.inputs)) and apply.op not in _ABOUT_TYPES and not policy.is_claimed(apply)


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
    tracer.precision = apply.bound.precision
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
