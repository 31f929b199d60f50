"""The cases of `operator_sweep.py` for ai.onnx.ml and com.microsoft, and why some operators have none."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper
from sweep_cases import FEATURES, HIDDEN, IMAGE, MIDDLE, ONE_LEVEL, SCALE, TOKENS
from sweep_inputs import (
    MICROSOFT,
    ML,
    Case,
    between,
    fed,
    flags,
    floats,
    integers,
    signed_bytes,
    unsigned_bytes,
    weight,
    weights,
    words,
)

ROWS = floats(1000, 32)
_TREES = 50
_BRANCHES = 63
"""In each tree, which is full and six levels deep."""


def _numbers(count: int) -> list[float]:
    return np.random.default_rng(count).uniform(-0.5, 0.5, count).tolist()


def preprocessing() -> Iterator[Case]:
    vocabulary = [f"word{number}" for number in range(1000)]
    numbers = list(range(1000))
    row = dict.fromkeys(range(0, 1000, 5), 1.0)
    yield Case(f"{ML}.ArrayFeatureExtractor", "1000×32", [ROWS, list(range(0, 32, 2))])
    yield Case(f"{ML}.Binarizer", "1000×32", [ROWS])
    yield Case(f"{ML}.Normalizer", "1000×32", [ROWS], norm="L2")
    yield Case(f"{ML}.Scaler", "1000×32", [ROWS], offset=_numbers(32), scale=_numbers(32))
    yield Case(
        f"{ML}.Imputer", "1000×32", [ROWS], imputed_value_floats=_numbers(32), replaced_value_float=np.nan
    )
    yield Case(f"{ML}.FeatureVectorizer", "1000×32, twice", [ROWS, ROWS], inputdimensions=[32, 32])
    yield Case(
        f"{ML}.CategoryMapper", "2000 words", [words(2000)], cats_strings=vocabulary, cats_int64s=numbers
    )
    yield Case(
        f"{ML}.LabelEncoder", "2000 words", [words(2000)], keys_strings=vocabulary, values_int64s=numbers
    )
    yield Case(f"{ML}.OneHotEncoder", "1000 ids", [integers(0, 50, 1000, 1)], cats_int64s=numbers[:50])
    yield Case(f"{ML}.CastMap", "200 keys", [fed(row)])
    yield Case(f"{ML}.DictVectorizer", "200 keys", [fed(row)], int64_vocabulary=numbers)
    yield Case(f"{ML}.ZipMap", "1000×4", [floats(1000, 4)], classlabels_int64s=numbers[:4])


def _forest(leaves_prefix: str) -> dict[str, Any]:
    """The attributes of a forest with one target, in the form of opset 3."""
    nodes = np.tile(np.arange(2 * _BRANCHES + 1), _TREES)
    trees = np.arange(_TREES).repeat(2 * _BRANCHES + 1)
    is_leaf = nodes >= _BRANCHES
    leaves = int(is_leaf.sum())
    return {
        "nodes_treeids": trees.tolist(),
        "nodes_nodeids": nodes.tolist(),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_featureids": np.random.default_rng(0).integers(32, size=nodes.size).tolist(),
        "nodes_values": _numbers(nodes.size),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1).tolist(),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2).tolist(),
        f"{leaves_prefix}_treeids": trees[is_leaf].tolist(),
        f"{leaves_prefix}_nodeids": nodes[is_leaf].tolist(),
        f"{leaves_prefix}_ids": [0] * leaves,
        f"{leaves_prefix}_weights": _numbers(leaves),
    }


def _forest_of_opset_5() -> dict[str, Any]:
    """Branches and leaves are numbered apart here, each through the whole forest."""
    nodes = np.tile(np.arange(_BRANCHES), _TREES)
    trees = np.arange(_TREES).repeat(_BRANCHES)
    leaves = _TREES * (_BRANCHES + 1)
    attributes = {
        "n_targets": 1,
        "tree_roots": list(range(0, nodes.size, _BRANCHES)),
        "nodes_modes": numpy_helper.from_array(np.zeros(nodes.size, np.uint8)),
        "nodes_featureids": np.random.default_rng(0).integers(32, size=nodes.size).tolist(),
        "nodes_splits": numpy_helper.from_array(np.float32(_numbers(nodes.size))),
        "leaf_targetids": [0] * leaves,
        "leaf_weights": numpy_helper.from_array(np.float32(_numbers(leaves))),
    }
    for side, children in (("true", 2 * nodes + 1), ("false", 2 * nodes + 2)):
        is_leaf = children >= _BRANCHES
        leaf_numbers = trees * (_BRANCHES + 1) + children - _BRANCHES
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(
            is_leaf, leaf_numbers, trees * _BRANCHES + children
        ).tolist()
    return attributes


def estimators() -> Iterator[Case]:
    machine = {
        "kernel_type": "RBF",
        "kernel_params": [0.03, 0.0, 3.0],
        "support_vectors": _numbers(200 * 32),
        "coefficients": _numbers(200),
        "rho": [0.1],
    }
    yield Case(f"{ML}.LinearRegressor", "1000×32", [ROWS], coefficients=_numbers(32), intercepts=[0.5])
    yield Case(
        f"{ML}.LinearClassifier",
        "1000×32, 4 classes",
        [ROWS],
        outputs=2,
        coefficients=_numbers(4 * 32),
        intercepts=_numbers(4),
        classlabels_ints=[0, 1, 2, 3],
        post_transform="SOFTMAX",
    )
    yield Case(f"{ML}.SVMRegressor", "1000×32", [ROWS], n_supports=200, **machine)
    yield Case(
        f"{ML}.SVMClassifier",
        "1000×32",
        [ROWS],
        outputs=2,
        vectors_per_class=[100, 100],
        classlabels_ints=[0, 1],
        **machine,
    )
    yield Case(f"{ML}.TreeEnsembleRegressor", "1000 rows", [ROWS], n_targets=1, **_forest("target"))
    yield Case(
        f"{ML}.TreeEnsembleClassifier",
        "1000 rows",
        [ROWS],
        outputs=2,
        classlabels_int64s=[0, 1],
        post_transform="LOGISTIC",
        **_forest("class"),
    )
    yield Case(f"{ML}.TreeEnsemble", "1000 rows", [ROWS], opset=5, **_forest_of_opset_5())


def _microsoft(op: str, label: str, inputs: list[Any], **settings: Any) -> Case:
    return Case(f"{MICROSOFT}.{op}", label, inputs, **settings)


def fused_floats() -> Iterator[Case]:
    row = weight(between(0.5, 1.5, 384))
    matrix = weights(384, 384)
    heads = floats(8, 6, 128, 64)
    angles = weight(between(-1, 1, 128, 32))
    ids = integers(0, 8000, 8, 128, dtype=np.int32)
    for op in ("Gelu", "QuickGelu"):
        yield _microsoft(op, "8×128×384", [HIDDEN])
    for op in ("BiasGelu", "FastGelu"):
        yield _microsoft(op, "8×128×384", [HIDDEN, row])
    yield _microsoft("SkipLayerNormalization", "8×128×384", [HIDDEN, HIDDEN, row, row])
    yield _microsoft("SkipSimplifiedLayerNormalization", "8×128×384", [HIDDEN, HIDDEN, row])
    tables = [weights(8000, 384), weights(128, 384), None]
    yield _microsoft("EmbedLayerNormalization", "8×128×384", [ids, None, *tables, row, row], outputs=2)
    yield _microsoft(
        "FusedConv", "3×3", [FEATURES, weights(64, 64, 3, 3)], pads=[1, 1, 1, 1], activation="Relu"
    )
    yield _microsoft("FusedGemm", "1024×384×384", [floats(1024, 384), matrix, row], activation="Relu")
    for op in ("FusedMatMul", "TransposeMatMul"):
        yield _microsoft(op, "attention scores", [heads, heads], transB=1, alpha=0.125)
    yield _microsoft("Attention", "8×128×384", [HIDDEN, weights(384, 1152), weights(1152)], num_heads=6)
    yield _microsoft("MultiHeadAttention", "8×128×384", [HIDDEN, HIDDEN, HIDDEN], num_heads=6)
    token, past = floats(1, 1, 192), floats(1, 3, 511, 64)
    yield _microsoft(
        "GroupQueryAttention",
        "one token after 511",
        [floats(1, 1, 576), token, token, past, past, fed(np.int32([511])), fed(np.int32(512))],
        outputs=3,
        num_heads=9,
        kv_num_heads=3,
    )
    yield _microsoft("RotaryEmbedding", "8×6×128×64", [heads, integers(0, 128, 8, 128), angles, angles])
    yield _microsoft("CDist", "1000×200×32", [ROWS, weights(200, 32)], metric="sqeuclidean")
    yield _microsoft("MurmurHash3", "2000 words", [words(2000)], tolerance=0)
    yield _microsoft(
        "Tokenizer",
        "200 sentences",
        [words(200, each=10)],
        mark=0,
        mincharnum=1,
        pad_value="#",
        tokenexp=r"\w+",
    )


def quantized_products() -> Iterator[Case]:
    matrix = weight(signed_bytes(384, 384))
    zero = np.int8(0)
    result = [np.float32(4), MIDDLE]
    yield _microsoft("DynamicQuantizeMatMul", "1024×384×384", [HIDDEN, matrix, SCALE], tolerance=ONE_LEVEL)
    yield _microsoft(
        "MatMulIntegerToFloat", "1024×384×384", [unsigned_bytes(*TOKENS), matrix, SCALE, SCALE, MIDDLE]
    )
    yield _microsoft(
        "QGemm",
        "1024×384×384",
        [unsigned_bytes(1024, 384), SCALE, MIDDLE, matrix, SCALE, zero, None, *result],
        tolerance=ONE_LEVEL,
    )
    yield _microsoft(
        "QLinearConv",
        "channels last",
        [
            unsigned_bytes(1, 40, 40, 64),
            SCALE,
            MIDDLE,
            weight(signed_bytes(64, 64, 3, 3)),
            SCALE,
            zero,
            *result,
        ],
        tolerance=ONE_LEVEL,
        pads=[1, 1, 1, 1],
        channels_last=1,
    )
    small = np.float32(0.002)
    projections = [weight(signed_bytes(384, 1152)), weights(1152)]
    yield _microsoft(
        "QAttention",
        "8×128×384",
        [unsigned_bytes(*TOKENS), *projections, small, small, None, MIDDLE],
        num_heads=6,
    )
    gates = weight(signed_bytes(1, 128, 512))
    levels = [np.float32([0.002]), np.int8([0])]
    yield _microsoft(
        "DynamicQuantizeLSTM",
        "100 steps of 128",
        [floats(100, 1, 128), gates, gates, None, None, None, None, None, *levels, *levels],
        tolerance=0.05,
        hidden_size=128,
    )
    sizes = {"K": 1024, "N": 1024, "block_size": 32}
    scales = weight(between(0.01, 0.02, 1024 * 32))
    for rows in (1, 64):
        x = floats(rows, 1024)
        label = f"{rows}×1024×1024"
        yield _microsoft(
            "MatMulNBits", label, [x, weight(unsigned_bytes(1024, 32, 16)), scales], bits=4, **sizes
        )
        yield _microsoft(
            "MatMulBnb4", label, [x, weight(unsigned_bytes(1024 * 512)), scales], quant_type=1, **sizes
        )


def quantized_others() -> Iterator[Case]:
    levels = [SCALE, MIDDLE]
    image = [unsigned_bytes(*IMAGE), *levels]
    result = [np.float32(0.07), MIDDLE]

    def rounded(op: str, inputs: list[Any], **attributes: Any) -> Case:
        return _microsoft(op, "64×80×80", inputs, tolerance=ONE_LEVEL, **attributes)

    yield rounded("QuantizeLinear", [FEATURES, *levels])
    yield rounded("DequantizeLinear", image)
    yield rounded("QLinearAdd", [*image, *image, *result])
    yield rounded("QLinearMul", [*image, *image, *result])
    yield rounded("QLinearLeakyRelu", [*image, *result], alpha=0.1)
    yield rounded("QLinearSigmoid", [*image, np.float32(1 / 256), np.uint8(0)])
    yield rounded("QLinearAveragePool", [*image, *result], kernel_shape=[2, 2], strides=[2, 2])
    yield rounded("QLinearGlobalAveragePool", [*image, *result])
    yield rounded("QLinearConcat", [*result, *image, *image], axis=1)
    yield rounded("QLinearWhere", [flags(*IMAGE), *image, *image, *result])
    softmax = [*image, np.float32(1 / 256), np.uint8(0)]
    # The attribute has the name of one of Case's own settings, so it is set afterwards.
    case = _microsoft("QLinearSoftmax", "64×80×80", softmax, tolerance=0.03, axis=-1)
    case.attributes["opset"] = 13
    yield case
    yield rounded("NhwcMaxPool", [unsigned_bytes(1, 80, 80, 64)], kernel_shape=[3, 3], strides=[2, 2])
    tables = [weight(unsigned_bytes(8000, 384)), weight(unsigned_bytes(128, 384)), None]
    row = weight(unsigned_bytes(384))
    scales = [SCALE, SCALE, None, SCALE, SCALE]
    zeros = [MIDDLE, MIDDLE, None, MIDDLE, MIDDLE]
    ids = integers(0, 8000, 8, 128, dtype=np.int32)
    yield _microsoft(
        "QEmbedLayerNormalization",
        "8×128×384",
        [ids, None, *tables, row, row, None, *scales, *zeros],
        outputs=2,
    )
    yield _microsoft(
        "GatherBlockQuantized",
        "8×128×384",
        [weight(unsigned_bytes(8000, 192)), integers(0, 8000, 8, 128), weight(between(0.01, 0.02, 8000, 12))],
        block_size=32,
    )


GROUPS = (preprocessing, estimators, fused_floats, quantized_products, quantized_others)
