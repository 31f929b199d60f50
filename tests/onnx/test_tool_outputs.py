"""The files that ONNX Runtime's own quantisers and optimiser write: they agree with it, on fast kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import kernelbay
from onnx_helpers import parse

pytestmark = pytest.mark.slow

IMAGES = """images (float[batch, 3, 12, 12] x) => (float[batch, 10] y, float[batch, 10] logits)
<float[4] twice = {1, 1, 2, 2}, int64[8] margin = {0, 0, 1, 1, 0, 0, 1, 1},
 float low = {0}, float high = {6}> {
    c1 = Conv<pads = [1, 1, 1, 1]>(x, w16x3x3x3, b16)  r1 = Relu(c1)
    p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
    c2 = Conv<pads = [1, 1, 1, 1], group = 16>(p1, w16x1x3x3)  r2 = Clip(c2, low, high)
    sum = Add(r2, p1)
    c3 = Conv(sum, w16x16x1x1)  leaky = LeakyRelu<alpha = 0.1>(c3)
    gate = Sigmoid(sum)  gated = Mul(leaky, gate)
    chosen = Where(checks, gated, sum)
    up = Resize(chosen, "", twice)
    spread = ConvTranspose<strides = [2, 2]>(p1, w16x8x2x2)
    joined = Concat<axis = 1>(up, spread)
    padded = Pad(joined, margin)
    p2 = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(padded)
    p3 = GlobalAveragePool(p2)  flat = Flatten(p3)
    hidden = Gemm<transB = 1>(flat, w32x24, b32)  bent = Tanh(hidden)
    logits = Gemm(bent, w32x10, b10)  y = Softmax(logits)
}"""
TEXT = """text (int64[batch, tokens] ids) => (float[batch, tokens, 32] y)
<int64[4] heads = {0, 0, 2, 16}, int64[3] whole = {0, 0, 32}, float four = {4}, float root = {1.4142135},
 float one = {1}, float half = {0.5}> {
    rows = Gather(w50x32, ids)  x = LayerNormalization(rows, gain, b32)
    q1 = MatMul(x, w32x32q)  q2 = Add(q1, b32)  q3 = Reshape(q2, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(q3)
    k1 = MatMul(x, w32x32k)  k2 = Reshape(k1, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v1 = MatMul(x, w32x32v)  v2 = Reshape(v1, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
    s1 = MatMul(q, k)  s2 = Div(s1, four)  weights = Softmax(s2)
    a1 = MatMul(weights, v)  a2 = Transpose<perm = [0, 2, 1, 3]>(a1)  a3 = Reshape(a2, whole)
    skip = Add(a3, x)  n = LayerNormalization(skip, gain, b32)
    f1 = MatMul(n, w32x64)  f2 = Add(f1, b64)
    g1 = Div(f2, root)  g2 = Erf(g1)  g3 = Add(g2, one)  g4 = Mul(f2, g3)  gelu = Mul(g4, half)
    u1 = MatMul(n, w32x64u)  u2 = Sigmoid(u1)  silu = Mul(u1, u2)  gated = Mul(silu, gelu)
    y = MatMul(gated, w64x32)
}"""
FUSED_TEXT = """fused (int32[batch, tokens] ids, int32[batch, tokens] mask) => (float[tokens, 2, batch, 8] y)
<float[tokens, batch, 32] steps> {
    x, lengths = com.microsoft.EmbedLayerNormalization(ids, mask, w50x32, w16x32, w2x32, gain, b32, mask)
    a = com.microsoft.Attention<num_heads = 2>(x, w32x96, b96, lengths)
    n = com.microsoft.SkipLayerNormalization(a, x, gain, b32)
    steps = Transpose<perm = [1, 0, 2]>(n)
    y = LSTM<hidden_size = 8, direction = "bidirectional">(steps, w2x32x32, w2x32x8, b2x64)
}"""
MODELS = {"images": IMAGES, "text": TEXT, "fused text": FUSED_TEXT}


def build(name, path, opset=21):
    """A weight's name gives its shape, as w16x3 does. A letter at its end tells equal shapes apart."""
    model, random = parse(MODELS[name], opset), np.random.default_rng(0)
    del model.opset_import[2:]
    graph = model.graph
    made = {value.name for value in (*graph.input, *graph.initializer)}
    made.update(output for node in graph.node for output in node.output)
    for weight in sorted({name for node in graph.node for name in node.input if name} - made):
        if weight == "checks":
            values = random.random((16, 1, 1)) < 0.5
        elif weight == "gain":
            values = random.uniform(0.5, 1.5, 32).astype(np.float32)
        else:
            shape = [int(size) for size in weight[1:].rstrip("qkvu").split("x")]
            values = random.standard_normal(shape, np.float32) / 5
        graph.initializer.append(numpy_helper.from_array(values, weight))
    for number, node in enumerate(graph.node):
        node.name = f"{node.op_type}{number}"
    onnx.save(model, path)
    return path


def feeds_for(name, seed):
    random = np.random.default_rng(seed)
    if name == "images":
        return {"x": random.standard_normal((2, 3, 12, 12), np.float32)}
    ids = random.integers(0, 50, (2, 7))
    if name == "text":
        return {"ids": ids}
    return {"ids": ids.astype(np.int32), "mask": np.int32(np.arange(7) < [[7], [4]])}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, name):
        self.feeds = (feeds_for(name, seed) for seed in range(4))

    def get_next(self):
        return next(self.feeds, None)


def optimised(path, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    options.log_severity_level = 3
    # By default, the MatMulNBits that it makes may round its input to 8 bits, which nobody asked for.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return options.optimized_model_filepath


def as_written(path):
    """Run a file on ONNX Runtime without its optimiser, which would change what is rounded."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def check(name, path, tolerance, *, optimise=True):
    """Check the file, and what the optimiser makes of it. Return the operators in the two.

    A level that rounds the other way spreads through later layers, so the mean error is what is held.
    """
    feeds, seen = feeds_for(name, 0), set()
    for file in (path, optimised(path)) if optimise else (path,):
        seen.update(node.op_type for node in onnx.load(file).graph.node)
        model = kernelbay.runtime.load(file)
        for got, expected in zip(model.run(feeds).values(), as_written(file).run(None, feeds), strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            assert np.abs(got - expected).mean() <= tolerance * np.abs(expected).mean(), file
        assert not model.fallbacks, file
    return seen


@pytest.mark.parametrize(
    ("name", "written"), [("images", {"FusedConv", "FusedGemm"}), ("text", {"FusedMatMul", "BiasGelu"})]
)
def test_the_optimiser(tmp_path, name, written):
    assert written <= check(name, build(name, tmp_path / "float.onnx", opset=17), 1e-5)


@pytest.mark.parametrize(("weight_type", "per_channel"), [(QuantType.QInt8, True), (QuantType.QUInt8, False)])
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("images", {"ConvInteger", "DynamicQuantizeMatMul"}),
        ("text", {"MatMulIntegerToFloat", "DynamicQuantizeMatMul"}),
        ("fused text", {"QAttention", "QEmbedLayerNormalization", "DynamicQuantizeLSTM"}),
    ],
)
def test_quantize_dynamic(tmp_path, name, written, weight_type, per_channel):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(
        build(name, tmp_path / "float.onnx"),
        path,
        weight_type=weight_type,
        per_channel=per_channel,
        reduce_range=True,  # Or ONNX Runtime's own sums saturate, on processors without VNNI.
        extra_options={"MatMulConstBOnly": per_channel, "DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    assert written <= check(name, path, 5e-3)


def quantize_static(tmp_path, name, opset=21, **options):
    path = tmp_path / "quantised.onnx"
    source = build(name, tmp_path / "float.onnx", opset)
    is_in_bytes = options["weight_type"] in (QuantType.QInt8, QuantType.QUInt8)
    quantization.quantize_static(source, path, Samples(name), reduce_range=is_in_bytes, **options)
    return path


QLINEAR = {
    "images": "Conv Add Mul Sigmoid LeakyRelu Softmax Concat Where AveragePool GlobalAveragePool",
    "text": "MatMul Add Mul Softmax",
}


@pytest.mark.parametrize(
    ("activation_type", "per_channel"), [(QuantType.QUInt8, True), (QuantType.QInt8, False)]
)
@pytest.mark.parametrize("name", QLINEAR)
def test_the_operator_form(tmp_path, name, activation_type, per_channel):
    path = quantize_static(
        tmp_path,
        name,
        quant_format=QuantFormat.QOperator,
        activation_type=activation_type,
        weight_type=QuantType.QInt8,
        per_channel=per_channel,
        extra_options={"ForceQuantizeNoInputCheck": True},  # Or the quantiser fails on Where.
    )
    assert {f"QLinear{op}" for op in QLINEAR[name].split()} <= check(name, path, 5e-3)


@pytest.mark.parametrize(
    ("activation_type", "weight_type", "opset"),
    [
        ("QUInt8", "QInt8", 21),
        ("QInt8", "QInt4", 21),
        ("QUInt8", "QUInt4", 17),
        ("QUInt16", "QInt8", 17),
        ("QInt16", "QInt16", 21),
        ("QInt4", "QInt4", 21),
    ],
)
@pytest.mark.parametrize("name", ["images", "text"])
def test_the_qdq_form(tmp_path, name, activation_type, weight_type, opset):
    """Before opset 21, the types of 4 and 16 bits need Microsoft's own Q and DQ."""
    path = quantize_static(
        tmp_path,
        name,
        opset,
        activation_type=QuantType[activation_type],
        weight_type=QuantType[weight_type],
        per_channel=weight_type != "QInt16",
        extra_options={"UseQDQContribOps": opset < 21},
    )
    # The optimiser gives MaxPool activations of four bits, and then refuses its own graph.
    check(name, path, 5e-3, optimise=(name, activation_type) != ("images", "QInt4"))


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ({"op_types_to_quantize": ("MatMul", "Gather")}, {"MatMulNBits", "GatherBlockQuantized"}),
        ({"op_types_to_quantize": ("MatMul", "Gather"), "is_symmetric": True}, {"GatherBlockQuantized"}),
        ({"bits": 8}, {"MatMulNBits"}),
        ({"quant_format": QuantFormat.QDQ}, {"DequantizeLinear", "MatMulNBits"}),
    ],
)
def test_the_quantiser_of_blocks(tmp_path, options, written):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(build("text", tmp_path / "float.onnx")), block_size=16, **options
    )
    quantizer.process()
    onnx.save(quantizer.model.model, tmp_path / "quantised.onnx")
    assert written <= check("text", tmp_path / "quantised.onnx", 1e-5)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_the_quantiser_for_bitsandbytes(tmp_path, quant_type):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(build("text", tmp_path / "float.onnx")), quant_type, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, tmp_path / "quantised.onnx")
    assert "MatMulBnb4" in check("text", tmp_path / "quantised.onnx", 1e-5)


def test_the_highest_level_of_the_optimiser_on_a_quantised_model(tmp_path):
    """It moves the channels last, which unlike the NCHWc layout of floats suits every processor."""
    options = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    path = optimised(
        quantize_static(tmp_path, "images", **options), onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    )
    model, feeds = kernelbay.runtime.load(path), feeds_for("images", 0)
    np.testing.assert_allclose(model.run(feeds)["y"], as_written(path).run(["y"], feeds)[0], atol=0.01)
    assert not model.fallbacks


def test_a_model_in_half_precision(tmp_path):
    """Its scales are float16 too."""
    source = onnx.load(build("text", tmp_path / "float.onnx"))
    for tensor in source.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name)
            )
    source.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    path = tmp_path / "quantised.onnx"
    quantization.quantize_static(
        source, path, Samples("text"), reduce_range=True, op_types_to_quantize=["MatMul", "Add"]
    )
    # ONNX Runtime divides by a scale in float32, where the operator asks for the scale's own precision.
    check("text", path, 5e-2)
