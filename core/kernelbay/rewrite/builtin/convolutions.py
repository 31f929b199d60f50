"""What surrounds a convolution joins it.

Conv(Pad(x), W, b) · s + t = Conv(x, W · s, b · s + t; larger pads), for s and t that vary only by channel.
A residual and an activation then join the epilogue.
"""

from math import inf
from typing import Any

import numpy as np

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import pad_widths
from kernelbay.rewrite.builtin.products import ACTIVATION_OPS, activation_name
from kernelbay.rewrite.patterns import constant, either, node, number
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value

_ANY_CONV = node(("Conv", "kernelbay.FusedConv"), ..., name="conv")
_CONV_WITH_CONSTANTS = node("Conv", "x", constant("w"), either(None, constant("bias")), name="conv")


def _fused(conv: Apply, **changes: Any) -> Op:
    return Op("FusedConv", domain=DOMAIN, **conv.attributes | changes)


def by_channel(emit: EmitValue, term: Value, y: Value) -> Value | None:
    """Return a constant as one entry for each of y's channels, if it is finite and varies in no other way."""
    shape = (1,) * (y.ndim - term.ndim) + term.shape
    if any(size != 1 for axis, size in enumerate(shape) if axis != 1):
        return None
    if term.constant is None or not np.isfinite(term.constant).all():
        return None
    return emit("Expand", emit("Reshape", term, [-1]), [y.shape[1]])


@rule(node("Conv", node("Pad", "x", constant("pads"), either(None, 0), "axes", name="pad"), ..., name="conv"))
def conv_padding(
    emit: EmitValue, x: Value, pads: Value, axes: Value | None, pad: Apply, conv: Apply
) -> Value | None:
    widths = pad_widths(x.ndim, pads.spec.tolist(), axes.spec.tolist() if axes else None)
    is_only_spatial = widths[:2] == [(0, 0), (0, 0)]
    added = [before for before, _ in widths[2:]] + [after for _, after in widths[2:]]
    if pad.attributes["mode"] != "constant" or not is_only_spatial or min(added) < 0:
        return None
    if conv.attributes["auto_pad"] not in ("NOTSET", "VALID"):
        return None
    own_pads = conv.attributes["pads"] or [0] * len(added)
    total = [more + own for more, own in zip(added, own_pads)]
    return emit(conv.changed(pads=total, auto_pad="NOTSET"), x, *conv.inputs[1:])


@rule(node(("Mul", "Add"), _CONV_WITH_CONSTANTS, constant("term"), name="last"))
def conv_affine(
    emit: EmitValue, x: Value, w: Value, conv: Apply, last: Apply, term: Value, bias: Value | None = None
) -> Value | None:
    entries = by_channel(emit, term, conv.outputs[0])
    if entries is None or w.dtype.itemsize < 4:  # Narrow weights would be rounded a second time.
        return None
    if last.op == "Add":
        return emit(conv.changed(), x, w, emit("Add", bias, entries) if bias else entries)
    filters = emit("Mul", w, emit("Reshape", entries, [-1] + [1] * (w.ndim - 1)))
    return emit(conv.changed(), x, filters, emit("Mul", bias, entries) if bias else None)


@rule(node(("Add", "Sum"), node("Conv", ..., name="conv"), "residual"))
def conv_residual(emit: EmitValue, conv: Apply, residual: Value) -> Value:
    return emit(_fused(conv), *conv.inputs, residual)


def activation_after(operand: node) -> either:
    """The pattern of an activation that an epilogue can end with. `ending` takes what it captures."""
    return either(
        node("Clip", operand, either(None, number("low")), either(None, number("high")), name="last"),
        node((*ACTIVATION_OPS, "LeakyRelu"), operand, name="last"),
    )


def ending(last: Apply, low: float, high: float) -> dict[str, Any] | None:
    """The attributes that make a fused operator end with this activation, if there are any."""
    if last.op == "Clip":
        return {"activation": "Clip", "parameters": (low, high)}
    if last.op == "LeakyRelu":
        return {"activation": "LeakyRelu", "parameters": (last.attributes["alpha"],)}
    name = activation_name(last)
    return {"activation": name} if name else None


@rule(activation_after(_ANY_CONV))
def conv_activation(
    emit: EmitValue, conv: Apply, last: Apply, low: float = -inf, high: float = inf
) -> Value | None:
    attributes = ending(last, low, high)
    if attributes is None or conv.attributes.get("activation"):
        return None
    return emit(_fused(conv, **attributes), *conv.inputs)
