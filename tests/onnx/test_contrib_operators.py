"""ONNX Runtime's quantised, fused and experimental operators, one at a time, against ONNX Runtime itself."""

import numpy as np
import pytest

from kernelbay import ModelError, Runtime, ShapeError
from onnx_helpers import assert_agrees, floats, ints, one_node, parse, peer, rng

SCALE = np.array(0.05, np.float32)
each_byte_type = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def levels(dtype, *shape):
    """These keep to 7 bits, in which ONNX Runtime's products cannot saturate on any processor."""
    return np.array(rng.integers(0, 128, shape) - (64 if dtype == np.int8 else 0), dtype)


def quantized(dtype, *shape):
    return [levels(dtype, *shape), *parameters(dtype)]


def parameters(dtype, *shape):
    return [np.array(rng.uniform(0.02, 0.06, shape), np.float32), levels(dtype, *shape)]


def check(runtime, op, inputs, tolerance=1e-5, opset=13, **keywords):
    """All inputs but the first are constants. An integer may round the other way, where it lies at a half."""
    constants = [position for position, x in enumerate(inputs) if position and x is not None]
    source, feeds = one_node(op, inputs, constants, **keywords)
    source.opset_import[0].version = opset
    expected = peer(source).run(None, feeds)[0]
    if expected.dtype.kind == "f":
        assert_agrees(runtime, source, feeds, tolerance)
        return
    got = runtime.load(source).run(feeds)["out0"]
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    differences = np.abs(got.astype(int) - expected)
    assert differences.max() <= 1 and differences.mean() < 0.1


@each_byte_type
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("has_zero_point", [True, False])
def test_arithmetic(ref, op, dtype, has_zero_point):
    inputs = [*quantized(dtype, 4, 3, 5), *quantized(dtype, 3, 1), *parameters(dtype)]
    check(ref, op, inputs if has_zero_point else inputs[:-1])


@each_byte_type
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER", "channels_last": 1}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
    ],
)
def test_functions_of_one_tensor(ref, op, attributes, dtype):
    check(ref, op, [*quantized(dtype, 2, 7, 6, 8), *parameters(dtype)], **attributes)


@each_byte_type
@pytest.mark.parametrize(
    "attributes", [{"opset": 13}, {"opset": 13, "axis": 1}, {"opset": 11, "axis": 1}], ids=str
)
def test_softmax(ref, attributes, dtype):
    result = [np.array(1 / 255, np.float32), np.array(np.iinfo(dtype).min, dtype)]
    source, feeds = one_node(
        "QLinearSoftmax", [*quantized(dtype, 2, 3, 5), *result], (1, 2, 3, 4), **attributes
    )
    assert_agrees(ref, source, feeds, tolerance=0)


@each_byte_type
def test_concat_and_where(ref, dtype):
    result = parameters(dtype)
    parts = [*quantized(dtype, 2, 9), levels(dtype, 2, 4), *result]
    check(ref, "QLinearConcat", [*result, *parts], axis=-1)
    choices = [*quantized(dtype, 3, 9), levels(dtype, 1, 9), *result]
    check(ref, "QLinearWhere", [floats(3, 9) > 0, *choices, *result])


def test_convolution_and_pooling_with_channels_last(ref):
    inputs = [*quantized(np.uint8, 1, 5, 6, 3), *quantized(np.int8, 4, 3, 2, 2), SCALE * 9, levels(np.uint8)]
    check(ref, "QLinearConv", [*inputs, ints([9, -90, 900, 0])], channels_last=1, pads=[1, 0, 0, 1])
    check(ref, "NhwcMaxPool", inputs[:1], kernel_shape=[2, 3], strides=[2, 1])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(("shape", "attributes"), [((), {}), ((3,), {}), ((2,), {"axis": 0})])
def test_quantize_and_dequantize(ref, dtype, shape, attributes):
    check(ref, "QuantizeLinear", [floats(2, 3, 9) * 9, *parameters(dtype, *shape)], **attributes)
    check(ref, "DequantizeLinear", [levels(dtype, 2, 3, 9), *parameters(dtype, *shape)], **attributes)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_the_fast_kernels_saturate_at_16_bits(ref, dtype):
    x = np.float32([-1e9, -33000, -900.5, -0.5, 1.5, 31767, 64535, 64536, np.inf, np.nan])
    parameters, fast = [np.float32(1), dtype(1000)], Runtime(fallback="raise")
    y = fast.run("QuantizeLinear", [x, *parameters])
    np.testing.assert_array_equal(y, ref.run("QuantizeLinear", [x, *parameters]), strict=True)
    np.testing.assert_array_equal(fast.run("DequantizeLinear", [y, *parameters]), y - 1000.0)


@pytest.mark.parametrize("depth", [258, 2000])
def test_a_product_of_two_batches_of_bytes_is_exact(ref, depth):
    """float32 holds the sums of the shallower one, and not those of the deeper."""
    a, b = rng.integers(250, 256, (2, 3, depth), np.uint8), rng.integers(250, 256, (2, depth, 4), np.uint8)
    source, feeds = one_node("MatMulInteger", [a, b], domain="")
    np.testing.assert_array_equal(ref.load(source).run(feeds)["out0"], a.astype(np.int32) @ b, strict=True)


@each_byte_type
@pytest.mark.parametrize("is_result_quantized", [True, False])
@pytest.mark.parametrize("bias", [None, (5,), (1, 5), (4, 1), (4, 5)], ids=str)
@pytest.mark.parametrize("attributes", [{}, {"transA": 1, "transB": 1, "alpha": 0.5}], ids=str)
def test_qgemm(ref, attributes, bias, is_result_quantized, dtype):
    a, b = ((7, 4), (5, 7)) if attributes else ((4, 7), (7, 5))
    c = bias and ints(rng.integers(-999, 999, bias))
    result = [SCALE * 4, levels(dtype)] if is_result_quantized else []
    inputs = [*quantized(dtype, *a), levels(np.int8, *b), *parameters(np.int8, 5), c, *result]
    check(ref, "QGemm", inputs, **attributes)


@each_byte_type
@pytest.mark.parametrize(("weights", "by_column"), [((7, 5), ()), ((7, 5), (5,)), ((2, 7, 5), ())])
def test_dynamic_products(ref, dtype, weights, by_column):
    b, (b_scale, b_zero) = levels(dtype, *weights), parameters(dtype, *by_column)
    check(ref, "DynamicQuantizeMatMul", [floats(2, 3, 7), b, b_scale, b_zero, floats(5)])
    check(ref, "DynamicQuantizeMatMul", [floats(2, 3, 7), b, b_scale])
    a, a_scale, a_zero = quantized(np.uint8, 2, 3, 7)
    check(ref, "MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, floats(5)])


@each_byte_type
@pytest.mark.parametrize("by_gate", [(), (16,)])
def test_dynamic_quantize_lstm(ref, dtype, by_gate):
    """ONNX Runtime rounds the hidden state to 8 bits at each step, and we do not."""
    w_scale, w_zero = parameters(dtype, 2, *by_gate)
    w_zero[...] = 0 if dtype == np.int8 else 64
    states = [ints([5, 5, 5]), floats(2, 3, 4) / 4, floats(2, 3, 4), floats(2, 12)]
    inputs = [floats(5, 3, 6), levels(dtype, 2, 6, 16), levels(dtype, 2, 4, 16), floats(2, 32), *states]
    inputs += [w_scale / 4, w_zero, w_scale[::-1] / 4, w_zero]
    check(ref, "DynamicQuantizeLSTM", inputs, 1e-2, outputs=3, hidden_size=4, direction="bidirectional")


@pytest.mark.parametrize("by_column", [(), (24,)])
@pytest.mark.parametrize("past", [None, 2])
def test_qattention(ref, by_column, past):
    x, x_scale, x_zero = quantized(np.uint8, 2, 3, 8)
    scale, zero = parameters(np.int8, *by_column)
    inputs = [x, levels(np.int8, 8, 24), floats(24), x_scale, np.array(scale / 9), ints([3, 2]), x_zero, zero]
    inputs.append(past and floats(2, 2, 2, past, 4))
    check(ref, "QAttention", inputs, outputs=2 if past else 1, num_heads=2, unidirectional=int(bool(past)))


@each_byte_type
@pytest.mark.parametrize("has_segments", [True, False])
def test_qembed_layer_normalization(ref, dtype, has_segments):
    tables = [quantized(dtype, *shape) for shape in [(7, 8), (5, 8), (2, 8), (8,), (8,)]]
    if not has_segments:
        tables[2] = [None] * 3
    stored, scales, zeros = zip(*tables)
    segment_ids = ints([[0, 1, 1], [1, 0, 0]]) if has_segments else None
    inputs = [
        ints([[1, 6, 2], [0, 3, 3]]),
        segment_ids,
        *stored,
        ints([[1, 1, 0], [1, 0, 0]]),
        *scales,
        *zeros,
    ]
    check(ref, "QEmbedLayerNormalization", inputs, outputs=2)


@pytest.mark.parametrize(
    ("activation", "values"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(ref, activation, values):
    inputs = [floats(1, 4, 5, 5), floats(6, 2, 3, 3), floats(6), floats(1, 6, 3, 3)]
    extra = {"activation_params": values} if values else {}
    check(ref, "FusedConv", inputs, activation=activation, group=2, **extra)


@pytest.mark.parametrize(
    ("activation", "names"),
    [
        *((name, []) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, ["alpha"]) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, ["alpha", "beta"]) for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", ["alpha", "gamma"]),
    ],
)
def test_fused_gemm(ref, activation, names):
    values = {f"activation_{name}": value for name, value in zip(names, (0.3, 0.7))}
    inputs = [floats(3, 4), floats(5, 4), floats(5)]
    check(ref, "FusedGemm", inputs, activation=activation, transB=1, alpha=0.5, beta=2.0, **values)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("k", "n"), [(32, 4), (7, 9)])
def test_matmul_bnb4(ref, quant_type, k, n):
    weights = [rng.integers(0, 256, (k * n + 1) // 2, np.uint8), abs(floats(-(-k * n // 16)))]
    check(ref, "MatMulBnb4", [floats(2, 3, k), *weights], K=k, N=n, block_size=16, quant_type=quant_type)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, -3.0]}),
        ("Affine", {"alpha": 0.5, "beta": 2.0}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 0.5, "beta": 2.0}),
        ("ParametricSoftplus", {"alpha": 0.5, "beta": 2.0}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("Crop", {"border": [1, 2, 1, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("MeanVarianceNormalization", {}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ],
)
def test_experiments_of_old_opsets(ref, op, attributes):
    check(ref, op, [floats(2, 3, 4, 5)], opset=8, domain="", **attributes)


def test_dynamic_slice(ref):
    check(ref, "DynamicSlice", [floats(3, 4), ints([1]), ints([-1]), ints([1])], opset=9, domain="")


def test_a_crop_that_leaves_the_image_raises(ref):
    source, feeds = one_node("Crop", [floats(1, 1, 4, 4)], domain="", border=[2, 2, 0, 0], scale=[3, 3])
    with pytest.raises(ShapeError, match="fused"):
        ref.load(source).run(feeds)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("FusedGemm", [floats(2, 2)] * 2, {"activation": "Mish"}, "activation 'Mish'"),
        ("FusedConv", [floats(1, 1, 2, 2)] * 2, {"activation": "Clip"}, r"'Clip' with the parameters \[\]"),
        ("QLinearConcat", [SCALE, levels(np.uint8), levels(np.uint8, 2)], {"axis": 0}, "for each part"),
        ("QLinearSigmoid", [levels(np.uint8, 2), None, None, SCALE], {}, "'scale' is missing"),
        ("MatMulBnb4", [SCALE] * 3, {"K": 1, "N": 1, "block_size": 16, "quant_type": 2}, "quant_type"),
    ],
)
def test_a_wrong_node_is_refused_at_load(ref, op, inputs, attributes, cause):
    with pytest.raises(ModelError, match=rf"{op} \(node 'fused'\): .*{cause}"):
        ref.load(one_node(op, inputs, **attributes)[0])


def test_the_nchwc_layout_is_refused_with_its_reason(ref):
    source = parse("g (float[1,8,2,2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(ModelError, match="NCHWc layout, which is tied to the processor"):
        ref.load(source)
