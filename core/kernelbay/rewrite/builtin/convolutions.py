"""What surrounds a convolution joins it.

Conv(Pad(x), W, b) · s + t = Conv(x, W · s, b · s + t; larger pads), for s and t that vary only by channel.
A residual and an activation then join the epilogue.
"""

from math import inf
from typing import Any

import numpy as np

from kernelbay.ops.definition import Emit
from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import pad_widths
from kernelbay.rewrite.builtin.products import ACTIVATION_OPS, activation_name
from kernelbay.rewrite.patterns import constant, either, node, number
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value

_CONVOLUTIONS = ("Conv", "kernelbay.FusedConv")
_CONSTANT = node("Conv", "x", constant("w"), either(None, constant("bias")), name="conv")


def _fused(conv: Apply, **changes: Any) -> Op:
    return Op("FusedConv", domain=DOMAIN, **conv.attributes | changes)


def _by_channel(emit: Emit, term: Value, y: Value) -> Any:
    """A finite constant as one entry for each of y's channels, if that is all that it varies by."""
    shape = (1,) * (y.ndim - term.ndim) + term.shape
    if any(size != 1 for size in (shape[0], *shape[2:])) or not np.isfinite(term.constant).all():  # type: ignore[arg-type]
        return None
    return emit("Expand", emit("Reshape", term, [-1]), [y.shape[1]])


@rule(node("Conv", node("Pad", "x", constant("pads"), either(None, 0), "axes", name="pad"), ..., name="conv"))
def conv_padding(emit: Emit, x: Value, pads: Value, axes: Value | None, pad: Apply, conv: Apply) -> Any:
    widths = pad_widths(x.ndim, pads.spec.tolist(), axes.spec.tolist() if axes else None)
    added = [width[side] for side in range(2) for width in widths[2:]]
    if pad.attributes["mode"] != "constant" or widths[:2] != [(0, 0)] * 2 or min(added) < 0:
        return None
    if conv.attributes["auto_pad"] not in ("NOTSET", "VALID"):
        return None
    total = [more + own for more, own in zip(added, conv.attributes["pads"] or [0] * len(added))]
    return emit(conv.changed(pads=total, auto_pad="NOTSET"), x, *conv.inputs[1:])


@rule(node(("Mul", "Add"), _CONSTANT, constant("term"), name="last"))
def conv_affine(
    emit: Emit, x: Value, w: Value, conv: Apply, last: Apply, term: Value, bias: Value | None = None
) -> Any:
    entries = _by_channel(emit, term, conv.outputs[0])
    if entries is None or w.dtype.itemsize < 4:  # narrow weights would be rounded a second time
        return None
    if last.op == "Add":
        return emit(conv.changed(), x, w, emit("Add", bias, entries) if bias else entries)
    filters = emit("Mul", w, emit("Reshape", entries, [-1, *[1] * (w.ndim - 1)]))
    return emit(conv.changed(), x, filters, bias and emit("Mul", bias, entries))


@rule(node(("Add", "Sum"), node("Conv", ..., name="conv"), "residual"))
def conv_residual(emit: Emit, conv: Apply, residual: Value) -> Any:
    return emit(_fused(conv), *conv.inputs, residual)


_PRODUCT = node(_CONVOLUTIONS, ..., name="conv")


@rule(
    either(
        node("Clip", _PRODUCT, either(None, number("low")), either(None, number("high")), name="last"),
        node((*ACTIVATION_OPS, "LeakyRelu"), _PRODUCT, name="last"),
    )
)
def conv_activation(emit: Emit, conv: Apply, last: Apply, low: float = -inf, high: float = inf) -> Any:
    parameters = {"Clip": (low, high), "LeakyRelu": (last.attributes.get("alpha"),)}.get(last.op)
    name = last.op if parameters else activation_name(last)
    if name is None or conv.attributes.get("activation"):
        return None
    return emit(_fused(conv, activation=name, parameters=parameters), *conv.inputs)
