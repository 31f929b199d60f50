"""Bad calls are refused by an error that names the attribute or input."""

import numpy as np
import pytest

from kernelbay import KernelbayError, KernelError, Op, OutOfRangeError, Runtime

runtime = Runtime(backends=["ref"])


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


X, W, HEADS = f(1, 4, 5, 5), f(6, 4, 3, 3), f(2, 4, 3, 8)
LAYER = [f(3, 2, 4), f(1, 20, 4), f(1, 20, 5)]

REFUSED = [
    (Op("Conv"), [X, f(6, 4, 7, 3)], "larger than the input: on axis 2, kernel_shape"),
    (Op("Conv", dilations=[1, 3]), [X, W], r"axis 3.*dilations \[1, 3\] covers 7"),
    (Op("Conv", group=3), [X, W], "4 channels do not divide by group 3"),
    (Op("Conv", group=4), [X, f(6, 1, 3, 3)], "6 filters do not divide by group 4"),
    (Op("Conv", group=2), [X, W], "W's axis 1 must be 2"),
    (Op("Conv", group=0), [X, W], "group must be positive"),
    (Op("Conv", pads=[1, 1]), [X, W], "pads takes 4 entries"),
    (Op("Conv", pads=[0, 0, -1, 0]), [X, W], "pads takes 4 entries of 0 or more"),
    (Op("Conv", pads=[1, 1, 1, 1], auto_pad="VALID"), [X, W], "pads .* contradict auto_pad"),
    (Op("Conv", strides=[1, 0]), [X, W], "strides takes 2 entries of 1 or more"),
    (Op("Conv", kernel_shape=[2, 2]), [X, W], "kernel_shape .* differs"),
    (Op("Conv"), [X, W, f(4)], r"B must have shape \[6\]"),
    (Op("Conv"), [X, f(6, 4, 3)], "same number of axes"),
    (Op("ConvTranspose"), [X, W], "W's axis 0 must be 4"),
    (Op("ConvTranspose", output_padding=[1, 0]), [X, f(4, 1, 1, 1)], "output_padding"),
    (Op("ConvTranspose", pads=[3, 0, 2, 0]), [X, f(4, 1, 1, 1)], "pads .* leave nothing"),
    (Op("ConvTranspose", output_shape=[5]), [X, f(4, 1, 1, 1)], "output_shape takes 2"),
    (Op("Col2Im"), [f(1, 4, 5), [3, 3], [2, 2]], "axis 2 must be 4"),
    (Op("MaxPool", kernel_shape=[6, 2]), [X], "larger than the input.*kernel_shape"),
    (Op("MaxPool", kernel_shape=[2]), [X], "kernel_shape .* 2 spatial axes"),
    (Op("AveragePool", kernel_shape=[2, 2], pads=[0, 0, 0, 2]), [X], "pads .* smaller than the window"),
    (Op("LpPool", kernel_shape=[2, 2], p=0), [X], "p must be positive"),
    (Op("GlobalAveragePool"), [f(2, 3)], "spatial axis"),
    (Op("MaxUnpool", kernel_shape=[2]), [f(1, 1, 2), [[[0]]]], "I must have X's shape"),
    (Op("Resize"), [X], "exactly one of scales and sizes"),
    (Op("Resize", scales=[2, 2]), [X], "scales needs 4 entries"),
    (Op("Resize", scales=[1, 1, 0, 2]), [X], "scales must be positive"),
    (Op("Resize", sizes=[1, 4, -1, 2]), [X], "sizes must not be negative"),
    (Op("Resize", scales=[2], mode="linear"), [np.ones(2, bool)], "mode 'linear' needs numbers"),
    (Op("Upsample", scales=[0.5]), [f(4)], "scales must be 1 or more"),
    (Op("GridSample"), [X, f(1, 2, 2, 3)], "grid needs"),
    (Op("AffineGrid"), [f(2, 2, 3), [1, 1, 4, 4]], r"theta must have shape \[1,2,3\]"),
    (Op("RoiAlign"), [X, f(2, 4), [0]], "batch_indices needs one entry"),
    (Op("NonMaxSuppression"), [f(1, 3, 4), f(1, 2, 4)], r"scores must be \[1, classes, 3\]"),
    (Op("LSTM", hidden_size=4), LAYER, "hidden_size 4 differs"),
    (Op("LSTM", direction="bidirectional"), LAYER, r"W must have shape \[2, 20, 4\]"),
    (Op("LSTM"), [*LAYER, f(1, 20)], r"B must have shape \[1, 40\]"),
    (Op("LSTM", activations=["Tanh"]), LAYER, "activations takes 3"),
    (Op("LSTM", activations=["Tanh", "Tanh", "Gelu"]), LAYER, "activations .* got 'Gelu'"),
    (Op("Attention"), [f(2, 3, 8)] * 3, "q_num_heads must be given"),
    (Op("Attention"), [HEADS, f(2, 3, 3, 8), f(2, 3, 3, 8)], "4 heads do not divide"),
    (Op("Attention"), [HEADS, HEADS, HEADS, f(2, 3)], "attn_mask must broadcast"),
    (Op("Attention"), [HEADS, HEADS, HEADS, None, HEADS], "past_key and past_value"),
    (Op("RotaryEmbedding"), [HEADS, f(2, 3, 8), f(2, 3, 8)], r"cos_cache and sin_cache must be \[2, 3, 4\]"),
    (Op("QuantizeLinear"), [X, f(5)], r"y_scale must be a scalar, or \[4\]"),
    (Op("QuantizeLinear"), [X, f(4), u(1)], "y_zero_point must have y_scale's shape"),
    (Op("QuantizeLinear", output_dtype="int8"), [X, f(), u()], "output_dtype int8 differs"),
    (Op("DequantizeLinear", block_size=2), [u(2, 5), f(2, 2)], r"x_scale .* \[2, 3\]"),
    (Op("DequantizeLinear"), [u(2), f(), np.int8(0)], "x_zero_point"),
    (Op("MatMulInteger"), [u(2, 3), u(3, 4), u(3)], "a_zero_point must be a scalar, or one for each row"),
    (Op("MatMulInteger"), [u(2, 3), u(3, 4), None, u(3, 4)], "b_zero_point"),
    (Op("QLinearMatMul"), [u(2, 3), 1, 0, u(3, 4), 1, 0, f(4), 0], "y_scale must be a scalar"),
    (Op("ConvInteger"), [u(1, 2, 3), u(4, 2, 1), u(2)], "x_zero_point must be a scalar"),
    (Op("QLinearConv"), [u(1, 2, 3), 1, 0, u(4, 2, 1), f(2), 0, 1, 0], r"w_scale .* \[4\]"),
    (Op("NegativeLogLikelihoodLoss"), [f(2, 3), [0]], r"target must have shape \[2\]"),
    (Op("DFT", onesided=1), [f(1, 4, 2)], "with onesided, input must be real"),
    (Op("DFT", axis=-1), [f(1, 4, 2)], "axis must not be the last"),
    (Op("STFT"), [f(1, 4, 1), 1, f(8)], "frame_length 8 is larger"),
    (Op("STFT"), [f(1, 4, 1), 0], "frame_step must be 1 or more"),
    (Op("HannWindow"), [-1], "size must be 0 or more"),
]


@pytest.mark.parametrize(("op", "inputs", "cause"), REFUSED, ids=[op.name for op, _, _ in REFUSED])
def test_a_bad_call_is_refused_before_any_kernel_runs(op, inputs, cause):
    with pytest.raises(KernelbayError, match=f"^{op.name}: .*{cause}") as caught:
        runtime.explain(op, inputs)
    assert not isinstance(caught.value, KernelError)


@pytest.mark.parametrize(
    ("op", "inputs", "name"),
    [
        (Op("MaxUnpool", kernel_shape=[2]), [f(1, 1, 1), [[[2]]]], "I"),
        ("RoiAlign", [X, f(1, 4), [1]], "batch_indices"),
        ("LSTM", [*LAYER, None, [1, 4]], "sequence_lens"),
        ("Attention", [HEADS, HEADS, HEADS, None, None, None, [1, 4]], "nonpad_kv_seqlen"),
        ("RotaryEmbedding", [HEADS, f(2, 4), f(2, 4), [[0, 1, 2]]], "position_ids"),
        ("SoftmaxCrossEntropyLoss", [f(2, 3), [0, -1]], "labels"),
    ],
)
def test_an_index_outside_its_range_is_named(op, inputs, name):
    with pytest.raises(OutOfRangeError, match=f": {name} holds"):
        runtime.run(op, inputs)
