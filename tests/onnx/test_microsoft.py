"""The optimiser's com.microsoft operators, against ONNX Runtime itself."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from kernelbay import ModelError, ShapeError
from kernelbay.graph.order import all_nodes
from onnx_helpers import assert_agrees, floats, ints, one_node, rng


def check(runtime, *arguments, **keywords):
    model = assert_agrees(runtime, *one_node(*arguments, **keywords))
    assert all(node.op.domain != "com.microsoft" for node in all_nodes(model.graph))


@pytest.mark.parametrize(
    ("op", "count"), [("Gelu", 1), ("BiasGelu", 2), ("FastGelu", 1), ("FastGelu", 2), ("QuickGelu", 1)]
)
def test_gelus(either_runtime, op, count):
    check(either_runtime, op, [floats(2, 3, 8), floats(8)][:count])


@pytest.mark.parametrize("ranked", [True, False])
@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        ((4, 2, 3), (5, 2, 4), {"transBatchA": 1, "transBatchB": 1, "transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(ref, a, b, attributes, ranked):
    check(ref, "FusedMatMul", [floats(*a), floats(*b)], ranked=ranked, **attributes)


@pytest.mark.parametrize("count", [3, 4, 5])
@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
def test_skip_layer_normalization(either_runtime, count, skip):
    inputs = [floats(2, 3, 8), floats(*skip), floats(8), floats(8), floats(8)][:count]
    check(either_runtime, "SkipLayerNormalization", inputs, outputs=["y", "", "", "sum"], epsilon=0.1)


@pytest.mark.parametrize("segments", [True, False])
@pytest.mark.parametrize("mask", [None, ints([[1, 1, 0], [1, 0, 0]])])
@pytest.mark.parametrize("positions", [None, ints([[4, 0, 2]])])
def test_embed_layer_normalization(either_runtime, segments, mask, positions):
    segment_ids, table = (ints([[0, 1, 1], [1, 0, 0]]), floats(2, 8)) if segments else (None, None)
    inputs = [
        ints([[1, 6, 2], [0, 3, 3]]),
        segment_ids,
        floats(7, 8),
        floats(5, 8),
        table,
        floats(8),
        floats(8),
    ]
    check(either_runtime, "EmbedLayerNormalization", [*inputs, mask, positions], (2, 3, 5, 6), outputs=3)


MASKS = {
    "none": None,
    "ends": ints([3, 4]),
    "ends and starts": ints([3, 4, 0, 2]),
    "ends and offsets": ints([3, 2, 1, 2, 3, 1, 2, 3]),
    "starts out of range": ints([3, 9, -1, 2]),
    "a placeholder": ints([[0], [1]]),
    "flags": ints([[1, 0, 1, 1], [1, 1, 0, 0]]),
    "flags for each query": ints(rng.integers(0, 2, (2, 4, 4)) | np.eye(4, dtype=int)),
}


@pytest.mark.parametrize("ranked", [True, False])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(either_runtime, mask, ranked):
    inputs = [floats(2, 4, 6), floats(6, 24), floats(24), MASKS[mask]]
    check(either_runtime, "Attention", inputs, (1, 2) if ranked else (), ranked=ranked, num_heads=2)


@pytest.mark.parametrize(
    "attributes",
    [{"unidirectional": 1}, {"scale": 0.1, "mask_filter_value": -1.0}, {"qkv_hidden_sizes": [6, 6, 12]}],
)
def test_attention_attributes(either_runtime, attributes):
    inputs = [floats(2, 4, 6), floats(6, 24), floats(24), MASKS["flags"], None, floats(1, 2, 4, 4)]
    check(either_runtime, "Attention", inputs, (1, 2), num_heads=2, **attributes)


@pytest.mark.parametrize("past", [0, 2])
def test_attention_with_a_past(either_runtime, past):
    inputs = [floats(2, 4 - past, 6), floats(6, 24), floats(24), MASKS["flags"], floats(2, 2, 2, past, 4)]
    check(either_runtime, "Attention", inputs, (1, 2), outputs=2, num_heads=2, unidirectional=1)


def test_layers_share_the_mask_from_the_embedding(either_runtime):
    inputs = [ints([[1, 6, 2], [0, 3, 3]]), None, floats(7, 8), floats(5, 8), None, floats(8), floats(8)]
    model, feeds = one_node("EmbedLayerNormalization", [*inputs, ints([[1, 1, 0], [1, 0, 0]])], outputs=2)
    model.graph.initializer.extend(map(numpy_helper.from_array, [floats(8, 24) / 3, floats(24)], "wb"))
    for source, result in (("out0", "hidden"), ("hidden", "y")):
        names = [source, "w", "b", "out1"]
        model.graph.node.append(
            helper.make_node("Attention", names, [result], domain="com.microsoft", num_heads=2)
        )
    model.graph.output.add(name="y")
    steps = assert_agrees(either_runtime, model, feeds).explain(feeds).steps
    assert [step.choice.call.name for step in steps].count("Where") == 1


@pytest.mark.parametrize("mask", [ints([3, 4, 1]), ints([[1, 1, 0]] * 2), ints(np.ones((2, 3, 4)))])
def test_a_mask_of_no_known_form_is_named(ref, mask):
    model, feeds = one_node("Attention", [floats(2, 4, 6), floats(6, 24), floats(24), mask], num_heads=2)
    with pytest.raises(ShapeError, match=r"fused.*mask must be \[2\], \[4\], \[8\], \[2, 4\] or \[2, 4, 4\]"):
        ref.load(model).run(feeds)


def halves(values):
    return np.array(values, np.float16)


LARGE = halves([[[60000, 1, -60000, 5]]])
ONES = halves([1, 1, 1, 1])


@pytest.mark.parametrize("are_constant", [True, False])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("SkipLayerNormalization", [LARGE, LARGE, ONES, ONES, ONES], {}),
        ("SkipSimplifiedLayerNormalization", [LARGE, LARGE, ONES], {}),
        ("FusedMatMul", [LARGE, LARGE[0].T / 64], {"alpha": 2.0**-12}),
        (
            "Attention",
            [LARGE / 100, np.tile(np.eye(4, dtype=np.float16), 3), np.tile(ONES, 3)],
            {"num_heads": 1},
        ),
        (
            "EmbedLayerNormalization",
            [ints([[0]]), None, LARGE[0], LARGE[0], None, ONES, ONES],
            {"outputs": 2},
        ),
    ],
)
def test_half_precision_does_not_overflow_inside_a_node(
    either_runtime_slowly, op, inputs, attributes, are_constant
):
    constants = [position for position, x in enumerate(inputs) if are_constant and position and x is not None]
    model, feeds = one_node(op, inputs, constants, **attributes)
    assert np.isfinite(assert_agrees(either_runtime_slowly, model, feeds, 1e-3).run(feeds)["out0"]).all()


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
def test_gelu_of_a_sum_below_the_range_of_float16_is_zero(ref, op):
    model, feeds = one_node(op, [halves([-60000]), halves([-60000])])
    assert ref.load(model).run(feeds)["out0"] == 0


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"num_heads": 2, "do_rotary": 1}, "rotary"), ({"num_heads": 5}, "5 heads"), ({}, "num_heads")],
)
def test_what_cannot_be_lowered_is_refused_at_load(ref, attributes, cause):
    model, _ = one_node("Attention", [floats(2, 4, 6), floats(6, 24), floats(24)], (1, 2), **attributes)
    with pytest.raises(ModelError, match=rf"Attention \(node 'fused'\): .*{cause}"):
        ref.load(model)
