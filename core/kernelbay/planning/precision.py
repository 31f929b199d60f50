"""Half precision on float32 kernels.

Neighbouring nodes stay in float32 between one pair of casts, so float32's rules and kernels serve them.
"""

from typing import Any

from kernelbay.errors import KernelbayError
from kernelbay.ops.op import Op
from kernelbay.planning.judge import Judge
from kernelbay.rewrite.rules import replace
from kernelbay.tensors import dtype_name
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer, Untraceable

_HALVES = ("float16", "bfloat16")
_DISCONTINUOUS = ("Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax")
_TYPED = ("Cast", "CastLike", "BitCast", "QuantizeLinear", "DequantizeLinear")


def _is_half(value: Value | None) -> bool:
    return value is not None and dtype_name(value.dtype) in _HALVES


def widen(tracer: Tracer, judge: Judge) -> None:
    unrounded: dict[Value | None, Value] = {}
    for apply in tracer.flow.in_order():
        if not any(map(_is_half, apply.inputs)) or apply.op in _TYPED or judge.is_claimed(apply):
            continue
        # A comparison or a step would show that its input was not rounded.
        is_smooth = (
            all(map(_is_half, apply.outputs)) and apply.op not in _DISCONTINUOUS
        ) or apply.op == "IsNaN"
        follows = is_smooth and any(value in unrounded for value in apply.inputs)
        if follows or not judge.has_narrow_kernel(apply):
            _widen(tracer, judge, apply, unrounded, unrounded if is_smooth else {})


def _cast(tracer: Tracer, value: Value) -> Value:
    wide: Value = tracer.emit(Op("Cast", to="float32"), value)
    wide.widened_from = value.dtype
    return wide


def _widen(
    tracer: Tracer, judge: Judge, apply: Apply, unrounded: dict[Any, Value], usable: dict[Any, Value]
) -> None:
    tracer.position, tracer.added = apply.position, []
    inputs = [
        usable.get(value) or _cast(tracer, value) if value and _is_half(value) else value
        for value in apply.inputs
    ]
    try:
        wide = tracer.apply(apply.bound.op, inputs)
    except (KernelbayError, Untraceable):
        tracer.flow.prune(tracer.added)
        return
    results = [
        new if new.dtype == old.dtype else tracer.emit(Op("Cast", to=old.dtype), new)
        for old, new in zip(apply.outputs, wide)
    ]
    is_fast = not wide[0].producer or judge.is_fast(wide[0].producer)
    if replace(tracer, dict(zip(apply.outputs, results)), [apply], lambda old, new: is_fast):
        unrounded.update(zip(results, wide))
