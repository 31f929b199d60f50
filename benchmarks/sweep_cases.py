"""The cases of `operator_sweep.py` for ONNX's own operators, at sizes that real models have."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from onnx import TensorProto, numpy_helper, parser
from sweep_inputs import (
    Case,
    Input,
    between,
    fed,
    flags,
    floats,
    integers,
    sequence,
    signed_bytes,
    unsigned_bytes,
    weight,
    weights,
    words,
)

TOKENS = (8, 128, 384)
"""The shape of a small transformer's activations."""
IMAGE = (1, 64, 80, 80)
"""The shape of a detector's activations."""
HIDDEN = floats(*TOKENS)
FEATURES = floats(*IMAGE)
PER_CHANNEL = weight(between(0.5, 1.5, 64))
LOGITS = floats(8, 32_000)
SCALE = np.float32(0.05)
MIDDLE = np.uint8(128)
ONE_LEVEL = 0.01
"""A tolerance that lets a quantised result be rounded the other way."""


def elementwise() -> Iterator[Case]:
    for op in (
        *("Abs", "Asinh", "Atan", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu"),
        *("HardSigmoid", "IsInf", "IsNaN", "LeakyRelu", "Neg", "Relu", "Round", "Selu", "Shrink", "Sigmoid"),
        *("Sign", "Sin", "Sinh", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
    ):
        yield Case(op, "8×128×384", [HIDDEN])
    for op in ("Acos", "Asin", "Atanh", "Tan"):
        yield Case(op, "8×128×384", [between(-0.9, 0.9, *TOKENS)])
    for op in ("Acosh", "Log", "Reciprocal", "Sqrt"):
        yield Case(op, "8×128×384", [between(1, 9, *TOKENS)])
    for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Greater", "GreaterOrEqual", "Less"):
        yield Case(op, "8×128×384", [HIDDEN, HIDDEN])
    yield Case("LessOrEqual", "8×128×384", [HIDDEN, HIDDEN])
    yield Case("Add", "by channel", [FEATURES, weights(64, 1, 1)])
    for op in ("Sum", "Mean"):
        yield Case(op, "of three", [HIDDEN, HIDDEN, HIDDEN])
    for op in ("Add", "Div", "Mod"):
        yield Case(op, "int64", [integers(0, 10_000, 256, 256), np.int64(7)])
    yield Case("Mod", "float32", [HIDDEN, np.float32(0.7)], fmod=1)
    yield Case("Pow", "square", [HIDDEN, np.float32(2)])
    yield Case("Pow", "any power", [between(1, 9, *TOKENS), HIDDEN])
    yield Case("PRelu", "by channel", [FEATURES, weights(64, 1, 1)])
    yield Case("Clip", "8×128×384", [HIDDEN, np.float32(0), np.float32(6)])
    yield Case("Where", "8×128×384", [flags(*TOKENS), HIDDEN, HIDDEN])
    yield Case("Where", "a mask on scores", [flags(8, 1, 1, 128), floats(8, 6, 128, 128), np.float32(-9)])
    yield Case("Not", "8×128×384", [flags(*TOKENS)])
    for op in ("And", "Or", "Xor"):
        yield Case(op, "8×128×384", [flags(*TOKENS), flags(*TOKENS)])
    bits = integers(0, 1 << 20, *TOKENS, dtype=np.int32)
    yield Case("BitwiseNot", "int32", [bits])
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield Case(op, "int32", [bits, bits])
    yield Case("BitShift", "uint8", [unsigned_bytes(*TOKENS), np.uint8(4)], direction="RIGHT")
    yield Case("BitCast", "float32 to int32", [HIDDEN], to=TensorProto.INT32, opset=26, tolerance=0)
    yield Case("Cast", "float32 to float16", [HIDDEN], to=TensorProto.FLOAT16)
    yield Case("Cast", "uint8 to float32", [unsigned_bytes(1, 3, 640, 640)], to=TensorProto.FLOAT)
    yield Case(
        "Cast", "int16 to float32", [integers(-999, 999, 480_000, dtype=np.int16)], to=TensorProto.FLOAT
    )
    yield Case("Dropout", "not training", [HIDDEN])


def experimental() -> Iterator[Case]:
    """Operators that left the standard at opset 10, and that ONNX Runtime still runs."""
    for op in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        yield Case(op, "8×128×384", [HIDDEN], opset=9, alpha=0.5, beta=1.5)
    yield Case("Scale", "8×128×384", [HIDDEN], opset=9, scale=0.5)
    yield Case("ImageScaler", "3×224×224", [floats(1, 3, 224, 224)], opset=9, scale=0.5, bias=[0.1, 0.2, 0.3])
    yield Case("Crop", "64×80×80", [FEATURES], opset=9, border=[4, 4, 4, 4])
    yield Case("DynamicSlice", "half of each row", [HIDDEN, [0], [192], [2]], opset=9)


def reductions() -> Iterator[Case]:
    for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
        yield Case(f"Reduce{name}", "last axis", [between(0.9, 1.1, *TOKENS), [-1]])
        yield Case(f"Reduce{name}", "middle axis", [between(0.9, 1.1, *TOKENS), [1]])
    yield Case("ReduceSum", "int64", [integers(0, 2, 256, 512), [-1]])
    yield Case("ReduceMax", "int32", [integers(0, 999, 256, 512, dtype=np.int32), [-1]])
    for op in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax"):
        yield Case(op, "8×32000", [LOGITS], axis=-1)
        yield Case(op, "over channels", [FEATURES], axis=1)
    yield Case("CumSum", "last axis", [HIDDEN, np.int64(2)])
    yield Case("CumSum", "int64", [integers(0, 2, 64, 512), np.int64(1)])
    yield Case("CumProd", "middle axis", [between(0.9, 1.1, *TOKENS), np.int64(1)], opset=26)
    yield Case("TopK", "50 of 8×32000", [LOGITS, [50]], outputs=2)
    yield Case("TopK", "300 of 8400", [floats(1, 8400), [300]], outputs=2)
    yield Case("Unique", "20000 ids", [integers(0, 5000, 20_000)], outputs=4)


def normalizations() -> Iterator[Case]:
    scale = weight(between(0.5, 1.5, 384))
    yield Case("LayerNormalization", "8×128×384", [HIDDEN, scale, scale])
    yield Case("RMSNormalization", "8×128×384", [HIDDEN, scale])
    yield Case("SimplifiedLayerNormalization", "8×128×384", [HIDDEN, scale], opset=17)
    yield Case("LpNormalization", "8×128×384", [HIDDEN])
    yield Case(
        "BatchNormalization", "64×80×80", [FEATURES, PER_CHANNEL, PER_CHANNEL, PER_CHANNEL, PER_CHANNEL]
    )
    yield Case("InstanceNormalization", "64×80×80", [FEATURES, PER_CHANNEL, PER_CHANNEL])
    yield Case("MeanVarianceNormalization", "64×80×80", [FEATURES])
    yield Case("LRN", "64×80×80", [FEATURES], size=5)


def products() -> Iterator[Case]:
    heads = floats(8, 6, 128, 64)
    yield Case("MatMul", "1024×384×384", [HIDDEN, weights(384, 384)])
    yield Case("MatMul", "48×128×64×128", [heads, floats(8, 6, 64, 128)])
    yield Case("Gemm", "1×2048×1000", [floats(1, 2048), weights(1000, 2048), weights(1000)], transB=1)
    yield Case("Einsum", "attention scores", [heads, heads], equation="bhqd,bhkd->bhqk")
    yield Case("Einsum", "masks", [floats(1, 100, 64), FEATURES], equation="bqc,bchw->bqhw")
    yield Case("Det", "1000×3×3", [floats(1000, 3, 3)])
    yield Case("Attention", "8×6×128×64", [heads, heads, heads])
    angles = weight(between(-1, 1, 128, 32))
    yield Case("RotaryEmbedding", "8×6×128×64", [heads, angles, angles, integers(0, 128, 8, 128)])
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        matrix = weights(1, gates * 128, 128)
        yield Case(op, "100 steps of 128", [floats(100, 1, 128), matrix, matrix], hidden_size=128)


def convolutions() -> Iterator[Case]:
    same = [1, 1, 1, 1]
    small = floats(1, 64, 40, 40)
    yield Case("Conv", "3×3", [FEATURES, weights(64, 64, 3, 3)], pads=same)
    yield Case("Conv", "depthwise", [FEATURES, weights(64, 1, 3, 3)], pads=same, group=64)
    yield Case("Conv", "1-D, dilated", [floats(1, 64, 4096), weights(64, 64, 7)], pads=[9, 9], dilations=[3])
    yield Case("Conv", "3-D", [floats(1, 16, 16, 32, 32), weights(16, 16, 3, 3, 3)], pads=[1] * 6)
    yield Case("ConvTranspose", "4×4", [small, weights(64, 32, 4, 4)], strides=[2, 2], pads=same)
    yield Case("ConvTranspose", "1-D", [floats(1, 128, 512), weights(128, 64, 16)], strides=[8], pads=[4, 4])
    yield Case("DeformConv", "3×3", [small, weights(64, 64, 3, 3), floats(1, 18, 40, 40)], pads=same)
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield Case(op, "3×3", [FEATURES], kernel_shape=[3, 3], strides=[2, 2], pads=same)
    yield Case("MaxPool", "with indices", [FEATURES], outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield Case(op, "64×80×80", [FEATURES])
    yield Case("GlobalLpPool", "64×80×80", [FEATURES], opset=21)
    corners = np.arange(np.prod(IMAGE)).reshape(IMAGE)[..., ::2, ::2].copy()
    yield Case("MaxUnpool", "2×2", [small, fed(corners)], kernel_shape=[2, 2], strides=[2, 2])
    yield Case("Col2Im", "3×3", [floats(1, 32 * 9, 1600), [40, 40], [3, 3]], pads=same)


def _boxes(random: Generator, count: int) -> np.ndarray:
    corners = random.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + random.uniform(4, 19, (count, 2))]).astype(np.float32)


def sampling() -> Iterator[Case]:
    small = floats(1, 64, 40, 40)
    double = np.float32([1, 1, 2, 2])
    for mode in ("nearest", "linear", "cubic"):
        yield Case("Resize", mode, [small, None, double], mode=mode)
    photo = [1, 3, 224, 224]
    yield Case("Resize", "antialias", [floats(1, 3, 480, 640), None, None, photo], mode="linear", antialias=1)
    picture = unsigned_bytes(1, 3, 480, 640)
    yield Case("Resize", "uint8", [picture, None, None, photo], mode="linear", tolerance=ONE_LEVEL)
    yield Case("Upsample", "nearest", [small, double], opset=9)
    yield Case("GridSample", "a warp", [FEATURES, between(-1, 1, 1, 80, 80, 2)])
    yield Case("GridSample", "300×4 points", [floats(8, 32, 40, 40), between(-1, 1, 8, 300, 4, 2)])
    yield Case("AffineGrid", "4×224×224", [floats(4, 2, 3), [4, 3, 224, 224]])
    boxes = Input(lambda random: _boxes(random, 100))
    yield Case(
        "RoiAlign",
        "100 boxes",
        [FEATURES, boxes, fed(np.zeros(100, np.int64))],
        opset=21,
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )
    regions = Input(lambda random: np.pad(_boxes(random, 100), [(0, 0), (1, 0)]))
    yield Case("MaxRoiPool", "100 boxes", [FEATURES, regions], opset=21, pooled_shape=[7, 7])
    candidates = Input(lambda random: _boxes(random, 2000)[None])
    limits = [[100], np.float32([0.5]), np.float32([0.7])]
    yield Case("NonMaxSuppression", "2000 boxes, 8 classes", [candidates, between(0, 1, 1, 8, 2000), *limits])


def movement() -> Iterator[Case]:
    yield Case("Identity", "8×128×384", [HIDDEN])
    yield Case("Reshape", "8×128×384", [HIDDEN, [8, 128, 6, 64]])
    yield Case("Flatten", "8×128×384", [HIDDEN])
    yield Case("Squeeze", "64×80×80", [FEATURES, [0]])
    yield Case("Unsqueeze", "8×128×384", [HIDDEN, [0]])
    yield Case("Shape", "8×128×384", [HIDDEN])
    yield Case("Size", "8×128×384", [HIDDEN])
    yield Case("Transpose", "heads", [floats(8, 128, 6, 64)], perm=[0, 2, 1, 3])
    yield Case("Transpose", "to channels last", [FEATURES], perm=[0, 2, 3, 1])
    yield Case("Transpose", "a uint8 picture", [unsigned_bytes(1, 640, 640, 3)], perm=[0, 3, 1, 2])
    yield Case("Concat", "channels", [FEATURES, FEATURES], axis=1)
    yield Case("Concat", "single columns", [floats(50_000, 1), floats(50_000, 1)], axis=1)
    yield Case("Split", "in three", [HIDDEN], outputs=3, axis=2, num_outputs=3)
    yield Case("Slice", "half of each row", [HIDDEN, [0], [192], [2]])
    yield Case("Slice", "every other pixel", [FEATURES, [0, 0], [80, 80], [2, 3], [2, 2]])
    yield Case("Expand", "8×128×384", [floats(8, 1, 384), list(TOKENS)])
    yield Case("Tile", "8×128×384", [floats(1, 128, 96), [8, 1, 4]])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Case("Pad", mode, [FEATURES, [0, 0, 2, 2, 0, 0, 2, 2]], mode=mode)
    yield Case("DepthToSpace", "64×80×80", [FEATURES], blocksize=2, mode="CRD")
    yield Case("SpaceToDepth", "64×80×80", [FEATURES], blocksize=2)
    yield Case("ReverseSequence", "8×128×384", [HIDDEN, integers(1, 129, 8)], batch_axis=0, time_axis=1)
    yield Case("Trilu", "512×512", [floats(512, 512)])


def indexing() -> Iterator[Case]:
    table = floats(5000, 64)
    distinct_rows = Input(lambda random: random.permutation(5000)[:2000, None])
    shuffles = Input(lambda random: random.random((512, 256)).argsort())
    yield Case("Gather", "embeddings", [weights(8000, 384), integers(0, 8000, 8, 128)])
    yield Case("Gather", "last axis", [HIDDEN, integers(0, 384, 192)], axis=2)
    yield Case("GatherElements", "last axis", [floats(12, 128, 512), integers(0, 512, 12, 128, 128)], axis=2)
    yield Case("GatherND", "rows", [table, integers(0, 5000, 5000, 1)])
    yield Case("GatherND", "single values", [floats(512, 512), integers(0, 512, 50_000, 2)])
    yield Case("Scatter", "last axis", [floats(512, 256), shuffles, floats(512, 256)], opset=10, axis=1)
    yield Case("ScatterElements", "last axis", [floats(512, 256), shuffles, floats(512, 256)], axis=1)
    targets = Input(lambda random: random.integers(5000, size=(10_000, 1)).repeat(64, axis=1))
    yield Case("ScatterElements", "add", [table, targets, floats(10_000, 64)], reduction="add")
    yield Case("ScatterND", "rows", [table, distinct_rows, floats(2000, 64)])
    yield Case("ScatterND", "add", [table, distinct_rows, floats(2000, 64)], reduction="add")
    yield Case(
        "TensorScatter", "one token", [floats(2, 8, 512, 64), floats(2, 8, 1, 64), integers(0, 512, 2)]
    )
    yield Case("OneHot", "1024×256", [integers(0, 256, 1024), np.int64(256), np.float32([0, 1])])
    yield Case("NonZero", "512×512", [flags(512, 512)])
    yield Case("Compress", "rows", [table, flags(5000)], axis=0)


def generators() -> Iterator[Case]:
    one = numpy_helper.from_array(np.float32([1]))
    yield Case("ConstantOfShape", "8×128×384", [fed(TOKENS)], value=one)
    yield Case("Range", "100000", [np.int64(0), fed(100_000), np.int64(1)])
    yield Case("EyeLike", "512×512", [floats(512, 512)])
    for op in ("RandomNormal", "RandomUniform"):
        yield Case(op, "8×128×384", [], opset=21, is_random=True, shape=TOKENS)
        yield Case(f"{op}Like", "8×128×384", [HIDDEN], opset=21, is_random=True)
    yield Case("Multinomial", "64 from 8×32000", [LOGITS], opset=21, is_random=True, sample_size=64)


def signals() -> Iterator[Case]:
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield Case(op, "2048", [fed(2048)])
    yield Case("MelWeightMatrix", "80×512", [fed(80), 512, 16_000, np.float32(0), np.float32(8000)])
    yield Case("DFT", "100×512", [floats(100, 512, 1)], onesided=1)
    yield Case("DFT", "complex, 100×400", [floats(100, 400, 2)], tolerance=1e-3)
    for frame in (400, 512):
        window = np.hanning(frame).astype(np.float32)
        yield Case("STFT", f"frames of {frame}", [floats(1, 16_000, 1), 160, window], tolerance=1e-3)


def quantization() -> Iterator[Case]:
    activations = [unsigned_bytes(*TOKENS), SCALE, MIDDLE]
    matrix = weight(signed_bytes(384, 384))
    image = unsigned_bytes(1, 64, 40, 40)
    filters = weight(signed_bytes(64, 64, 3, 3))
    result = [np.float32(4), MIDDLE]
    yield Case("QuantizeLinear", "uint8", [HIDDEN, SCALE, MIDDLE], tolerance=ONE_LEVEL)
    yield Case("QuantizeLinear", "int16", [HIDDEN, SCALE, np.int16(0)], tolerance=2 * ONE_LEVEL)
    yield Case("DequantizeLinear", "uint8", activations)
    yield Case("DequantizeLinear", "int16", [integers(-999, 999, *TOKENS, dtype=np.int16), SCALE])
    yield Case("DequantizeLinear", "by channel", [signed_bytes(*IMAGE), PER_CHANNEL])
    yield Case("DynamicQuantizeLinear", "8×128×384", [HIDDEN], outputs=3, tolerance=ONE_LEVEL)
    yield Case("MatMulInteger", "1024×384×384", [unsigned_bytes(*TOKENS), matrix, MIDDLE])
    yield Case(
        "QLinearMatMul",
        "1024×384×384",
        [*activations, matrix, SCALE, np.int8(0), *result],
        tolerance=ONE_LEVEL,
    )
    yield Case("ConvInteger", "3×3", [image, weight(unsigned_bytes(64, 64, 3, 3)), MIDDLE], pads=[1, 1, 1, 1])
    yield Case(
        "QLinearConv",
        "3×3",
        [image, SCALE, MIDDLE, filters, SCALE, np.int8(0), *result],
        tolerance=ONE_LEVEL,
        pads=[1, 1, 1, 1],
    )


def strings() -> Iterator[Case]:
    yield Case("StringConcat", "2000 words", [words(2000), words(2000)])
    yield Case("StringSplit", "200 sentences", [words(200, each=10)], outputs=2)
    yield Case("RegexFullMatch", "2000 words", [words(2000)], pattern=r"\w+[0-4]")
    yield Case(
        "StringNormalizer",
        "2000 words",
        [words(2000)],
        case_change_action="UPPER",
        stopwords=["word1"],
        locale="C",
    )
    yield Case(
        "TfIdfVectorizer",
        "20×100 words",
        [words(20, 100)],
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=list(range(1000)),
        pool_strings=[f"word{number}" for number in range(1000)],
    )


def sequences_and_control_flow() -> Iterator[Case]:
    part = floats(128, 384)
    parts = sequence(8, part)
    yield Case("SequenceEmpty", "of floats", [])
    yield Case("SequenceConstruct", "of three", [part, part, part])
    yield Case("SequenceAt", "of eight", [parts, 3])
    yield Case("SequenceErase", "of eight", [parts, 3])
    yield Case("SequenceInsert", "into eight", [parts, part])
    yield Case("SequenceLength", "of eight", [parts])
    yield Case("ConcatFromSequence", "of eight", [parts], axis=0)
    yield Case("SplitToSequence", "into eight", [HIDDEN])
    for op in ("Optional", "OptionalGetElement", "OptionalHasElement"):
        yield Case(op, "128×384", [part])
    branch = parser.parse_graph("branch () => (bool result) { result = Not(input0) }")
    yield Case("If", "a scalar", [fed(True)], then_branch=branch, else_branch=branch)
    turn = parser.parse_graph(
        """turn (int64 count, bool going, float[256] state) => (bool still, float[256] next) {
            still = Identity(going)
            next = Tanh(state)
        }"""
    )
    yield Case("Loop", "100 turns", [fed(100), True, floats(256)], body=turn)
    step = parser.parse_graph(
        """step (float[256] state, float[256] row) => (float[256] next, float[256] shown) {
            next = Add(state, row)
            shown = Tanh(next)
        }"""
    )
    yield Case("Scan", "100 rows", [floats(256), floats(100, 256)], outputs=2, body=step, num_scan_inputs=1)


GROUPS = (
    elementwise,
    experimental,
    reductions,
    normalizations,
    products,
    convolutions,
    sampling,
    movement,
    indexing,
    generators,
    signals,
    quantization,
    strings,
    sequences_and_control_flow,
)
