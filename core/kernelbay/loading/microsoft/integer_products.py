"""Products of quantised tensors. They are spelled as `quantize_dynamic` does, and rules fuse the parts."""

from collections.abc import Sequence

import numpy as np

from kernelbay.loading.lowering import Emitter


def matmul_integer_to_float(
    emit: Emitter,
    a: str,
    b: str,
    a_scale: str,
    b_scale: str,
    a_zero: str | None = None,
    b_zero: str | None = None,
    bias: str | None = None,
) -> str:
    sums = emit("Cast", emit("MatMulInteger", a, b, a_zero, b_zero), to="float32")
    return emit.plus(emit("Mul", sums, emit("Mul", a_scale, b_scale)), bias)


def dynamic_quantize_matmul(
    emit: Emitter, a: str, b: str, b_scale: str, b_zero: str | None = None, bias: str | None = None
) -> str:
    levels, a_scale, a_zero = emit.several(3, "DynamicQuantizeLinear", a)
    return matmul_integer_to_float(emit, levels, b, a_scale, b_scale, a_zero, b_zero, bias)


def qgemm(
    emit: Emitter,
    a: str,
    a_scale: str,
    a_zero: str,
    b: str,
    b_scale: str,
    b_zero: str,
    c: str | None = None,
    y_scale: str | None = None,
    y_zero: str | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> str:
    """C counts in the units of the integer sums, so alpha scales it too. Without y_scale, Y is float."""
    left = emit("Transpose", a) if transA else a
    right = emit("Transpose", b) if transB else b
    if alpha != 1:
        a_scale = emit("Mul", a_scale, np.array(alpha, np.float32))
    bias = emit("Mul", emit("Cast", c, to="float32"), emit("Mul", a_scale, b_scale)) if c else None
    y = matmul_integer_to_float(emit, left, right, a_scale, b_scale, a_zero, b_zero, bias)
    return emit("QuantizeLinear", y, y_scale, y_zero) if y_scale else y


def dynamic_quantize_lstm(
    emit: Emitter,
    x: str,
    w: str,
    r: str,
    bias: str | None,
    lengths: str | None,
    initial_hidden: str | None,
    initial_cell: str | None,
    peepholes: str | None,
    w_scale: str,
    w_zero: str,
    r_scale: str,
    r_zero: str,
    **attributes: object,
) -> Sequence[str]:
    """This is a float LSTM, whose input is rounded to 8 bits and whose weights are dequantised.

    ONNX Runtime also rounds the hidden state at each step, to feed its integer product. Ours stays exact.
    """
    rounded = emit("DequantizeLinear", *emit.several(3, "DynamicQuantizeLinear", x))
    weights = _recurrent_weights(emit, w, w_scale, w_zero)
    recurrence = _recurrent_weights(emit, r, r_scale, r_zero)
    states = (initial_hidden, initial_cell)
    return emit.several(
        3, "LSTM", rounded, weights, recurrence, bias, lengths, *states, peepholes, **attributes
    )


def _recurrent_weights(emit: Emitter, levels: str, scale: str, zero: str) -> str:
    """Dequantise [directions, inputs, gates] into LSTM's own [directions, gates, inputs].

    The scale and the zero point are [directions] or [directions, gates].
    """
    zero_by_gate = emit("Reshape", emit("Cast", zero, to="float32"), [0, 1, -1])
    steps = emit("Sub", emit("Cast", levels, to="float32"), zero_by_gate)
    return emit("Transpose", emit("Mul", steps, emit("Reshape", scale, [0, 1, -1])), perm=[0, 2, 1])
