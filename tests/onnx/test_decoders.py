"""The operators of ONNX Runtime's decoders, against ONNX Runtime itself."""

import numpy as np
import pytest
from onnx import numpy_helper

from kernelbay import ModelError, OutOfRangeError, ShapeError
from kernelbay.tensors import dtype_named
from onnx_helpers import assert_agrees, floats, ints, one_node, parse, peer, rng


def check(runtime, *arguments, **keywords):
    return assert_agrees(runtime, *one_node(*arguments, **keywords))


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_normalization(either_runtime, axis):
    inputs = [floats(2, 3, 8), floats(*(2, 3, 8)[axis:])]
    check(either_runtime, "SimplifiedLayerNormalization", inputs, domain="", axis=axis, epsilon=0.1)


@pytest.mark.parametrize("count", [3, 4])
def test_skip_simplified_layer_normalization(either_runtime, count):
    inputs = [floats(2, 3, 8), floats(2, 3, 8), floats(8), floats(8)][:count]
    check(
        either_runtime, "SkipSimplifiedLayerNormalization", inputs, outputs=["y", "", "", "sum"], epsilon=0.1
    )


@pytest.mark.parametrize("ranked", [True, False])
@pytest.mark.parametrize("positions", [[2], [[0, 6, 2], [3, 4, 5]]])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 32), 4, {}),
        ((2, 4, 3, 8), 4, {"interleaved": 1}),
        ((2, 3, 32), 2, {"num_heads": 4, "rotary_embedding_dim": 4}),
        ((2, 3, 32), 4, {"num_heads": 4, "rotary_embedding_dim": 4}),
        ((2, 4, 3, 8), 4, {"num_heads": 4, "rotary_embedding_dim": 6, "interleaved": 1}),
    ],
)
def test_rotary_embedding(either_runtime, shape, pairs, attributes, positions, ranked):
    inputs = [floats(*shape), np.array(positions), floats(7, pairs), floats(7, pairs)]
    check(either_runtime, "RotaryEmbedding", inputs, ranked=ranked, **attributes)


def grouped(tokens, lengths, rows, packed=False, pairs=8):
    """The inputs of GroupQueryAttention with 4 heads of 16, which share 2 heads of keys."""
    batch = len(lengths)
    new = [floats(batch, tokens, width) for width in (64, 32, 32)]
    caches = [None if rows is None else floats(batch, 2, rows, 16) for _ in "kv"]
    new = [np.concatenate(new, 2), None, None] if packed else new
    return [*new, *caches, ints(lengths) - 1, ints(max(lengths)), floats(12, pairs), floats(12, pairs)]


HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
STEPS = {
    "a prompt with no cache": (5, [5, 5], None),
    "a prompt": (5, [5, 5], 0),
    "a token": (1, [6, 6], 5),
    "a token after a padded prompt": (1, [6, 4], 5),
    "a second prompt": (3, [8], 5),
    "a prompt in a cache of fixed size": (3, [3, 3], 10),
    "a token in a cache of fixed size": (1, [6, 2], 10),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("do_rotary", [0, 1])
def test_group_query_attention(either_runtime, step, do_rotary):
    inputs = grouped(*STEPS[step])[: 9 if do_rotary else 7]
    check(either_runtime, "GroupQueryAttention", inputs, do_rotary=do_rotary, **HEADS)


@pytest.mark.parametrize("step", ["a prompt", "a token"])
@pytest.mark.parametrize(
    "attributes",
    [
        *({"local_window_size": size} for size in (-2, 0, 1, 2)),
        {"softcap": 0.5, "scale": 0.4},
        {"softcap": -1.0},
        {"rotary_interleaved": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_query_attention_attributes(either_runtime, step, attributes):
    inputs = grouped(*STEPS[step], packed=True)
    check(either_runtime, "GroupQueryAttention", inputs, do_rotary=1, **HEADS, **attributes)


@pytest.mark.parametrize("step", ["a prompt", "a token"])
def test_group_query_attention_with_positions_and_a_bias(either_runtime, step):
    tokens, lengths, rows = STEPS[step]
    more = [rng.integers(0, 7, (2, tokens)), floats(2, 1, tokens, lengths[0])]
    check(either_runtime, "GroupQueryAttention", grouped(tokens, lengths, rows) + more, do_rotary=1, **HEADS)


@pytest.mark.parametrize("chunk", [False, True])
def test_group_query_attention_with_padding_on_the_right(either_runtime, chunk):
    """What a padding token's own row holds is unspecified."""
    inputs = [*grouped(3, [6, 4], 10), *[None] * 7, ints([3, 2])] if chunk else grouped(3, [3, 2], 0)
    model, feeds = one_node("GroupQueryAttention", inputs, do_rotary=1, **HEADS)
    got, expected = either_runtime.load(model).run(feeds)["out0"], peer(model).run(None, feeds)[0]
    valid = np.arange(3) < [[3], [2]]
    np.testing.assert_allclose(got[valid], expected[valid], atol=1e-5)


def test_a_length_beyond_the_cache_raises(either_runtime):
    model, feeds = one_node("GroupQueryAttention", grouped(1, [9], 5)[:7], **HEADS)
    with pytest.raises(OutOfRangeError, match="fused"):
        either_runtime.load(model).run(feeds)


@pytest.mark.parametrize(
    ("options", "cause"), [({"smooth_softmax": 1}, "smooth_softmax"), ({"outputs": 4}, "the output 'out3'")]
)
def test_what_has_no_support_is_refused_at_load(ref, options, cause):
    model, _ = one_node("GroupQueryAttention", grouped(1, [6], 5), **HEADS | options)
    with pytest.raises(ModelError, match=rf"GroupQueryAttention \(node 'fused'\): .*{cause}"):
        ref.load(model)


MASKS = {
    "none": None,
    "ends": ints([5, 3]),
    "ends and offsets": ints([5, 3, 0, 3, 6, 0, 5, 10]),
    "flags": ints([[1, 0, 1, 1, 1], [1, 1, 0, 0, 1]]),
    "flags for each query": ints(rng.integers(0, 2, (2, 3, 5)) | np.eye(3, 5, dtype=int)),
}


@pytest.mark.parametrize("ranked", [True, False])
@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention(either_runtime, mask, ranked):
    inputs = [floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 12), floats(28), MASKS[mask], floats(1, 2, 3, 5)]
    check(either_runtime, "MultiHeadAttention", inputs, ranked=ranked, num_heads=2, scale=0.2)


@pytest.mark.parametrize(("tokens", "past"), [(5, None), (5, 0), (1, 4), (3, 2)])
def test_multi_head_attention_with_a_past(either_runtime, tokens, past):
    caches = [None if past is None else floats(2, 2, past, 4) for _ in "kv"]
    inputs = [*(floats(2, tokens, 8) for _ in "qkv"), None, MASKS["flags"], None, *caches]
    check(either_runtime, "MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(("queries", "keys", "past"), [(3, 5, 0), (1, 5, 0), (5, 3, 0), (2, 4, 2), (3, 1, 2)])
def test_unidirectional_attention_to_another_number_of_keys(
    either_runtime_slowly, queries, keys, past, has_mask
):
    mask = ints(np.arange(past + keys) != [[1], [2]]) if has_mask else None
    caches = [floats(2, 2, past, 4) if past else None for _ in "kv"]
    inputs = [floats(2, queries, 8), floats(2, keys, 8), floats(2, keys, 8), None, mask, None, *caches]
    check(either_runtime_slowly, "MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1)


def test_multi_head_attention_to_an_encoders_cache(either_runtime):
    inputs = [floats(2, 3, 8), floats(2, 2, 5, 4), floats(2, 2, 5, 4), floats(24)]
    model, feeds = one_node("MultiHeadAttention", inputs, outputs=["y", "", "", "scores"], num_heads=2)
    model.graph.output[1].type.tensor_type.elem_type = 1  # which ONNX Runtime cannot infer
    assert_agrees(either_runtime, model, feeds)


def octets(*shape):
    return rng.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize(("rows", "depth", "block"), [((1, 1), 96, 32), ((2, 5), 40, 16)])
def test_matmul_nbits(either_runtime, bits, zero_points, rows, depth, block):
    weights = [octets(19, 3, block * bits // 8), floats(19 * 3)]
    terms = [octets(19, -(-3 * bits // 8)) if zero_points else None, None, floats(19)]
    constants = (1, 2, 3, 5) if zero_points else (1, 2, 5)
    sizes = {"K": depth, "N": 19, "bits": bits, "block_size": block}
    model = check(either_runtime, "MatMulNBits", [floats(*rows, depth), *weights, *terms], constants, **sizes)
    assert model.graph.constants["in1"].nbytes == weights[0].nbytes  # still packed


def test_matmul_nbits_with_float_zero_points_and_reordered_rows(either_runtime):
    inputs = [floats(3, 32), octets(5, 2, 8), floats(5, 2), floats(5, 2) + 8, ints([1, 0] * 16)]
    check(either_runtime, "MatMulNBits", inputs, (1, 2, 3, 4), K=32, N=5, block_size=16)


def test_matmul_nbits_names_weights_of_the_wrong_size(ref):
    model, feeds = one_node(
        "MatMulNBits", [floats(3, 32), octets(5, 2, 8), floats(5)], K=32, N=5, block_size=16
    )
    with pytest.raises(ShapeError, match=r"scales must have the shape \[5, 2\]"):
        ref.load(model).run(feeds)


@pytest.mark.parametrize(("dtype", "bits"), [("uint8", 4), ("uint8", 8), ("int4", 4), ("uint4", 4)])
@pytest.mark.parametrize("zero_points", [False, True])
def test_gather_block_quantized(either_runtime_slowly, dtype, bits, zero_points):
    per_element = 8 // bits if dtype == "uint8" else 1
    data, zeros = (octets(7, -(-size // per_element)).astype(dtype_named(dtype)) for size in (48, 3))
    inputs = [data, np.array([[6, 0, -2]]), floats(7, 3), zeros][: 3 + zero_points]
    constants = (0, 2, 3)[: 2 + zero_points]
    check(either_runtime_slowly, "GatherBlockQuantized", inputs, constants, bits=bits, block_size=16)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 0), (1, 0), (1, 1), (0, 1), (-1, 1)])
def test_gather_block_quantized_along_other_axes(either_runtime_slowly, gather_axis, quantize_axis):
    shape = [40, 20, 2]
    data = octets(*shape).astype(dtype_named("int4"))
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    inputs = [data, np.array([[1, 0, -2]]), floats(*shape), octets(*shape).astype(data.dtype)]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check(either_runtime_slowly, "GatherBlockQuantized", inputs, (0, 2, 3), block_size=16, **axes)


LAYER = """
    n{i}, "", "", s{i} = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>({x}, {skip}, gamma)
    qkv{i} = com.microsoft.MatMulNBits<K=64, N=128, block_size=32>(n{i}, w, scales)
    a{i}, new_k{i}, new_v{i} = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        qkv{i}, "", "", k{i}, v{i}, last, total, cos, sin)
"""
DECODER = f"""
decoder (float[1,S,64] x, int64[1,T] mask, float[1,2,P,16] k0, float[1,2,P,16] v0, float[1,2,P,16] k1,
         float[1,2,P,16] v1) => (a1, new_k0, new_v0, new_k1, new_v1)
<int64[1] axes = {{1}}, int64 one = {{1}}> {{
    seen = ReduceSum(mask, axes)
    before = Sub(seen, one)
    last = Cast<to=6>(before)
    shape = Shape(mask)
    length = Gather(shape, one)
    total = Cast<to=6>(length)
    {LAYER.format(i=0, x="x", skip="x")}
    {LAYER.format(i=1, x="a0", skip="s0")}
}}"""


def test_a_decoder_fed_with_its_own_caches(either_runtime):
    proto, angles = parse(DECODER), floats(12, 8)
    weights = {"gamma": floats(64), "w": octets(128, 2, 16), "scales": floats(256) / 40}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    proto.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
    model, session = either_runtime.load(proto), peer(proto)
    assert [node.op.name for node in model.graph.nodes].count("Range") == 1  # the layers share positions
    caches, seen = dict.fromkeys(["k0", "v0", "k1", "v1"], floats(1, 2, 0, 16)), 0
    for tokens in (4, 1, 1, 2, 1):
        seen += tokens
        feeds = {"x": floats(1, tokens, 64), "mask": np.ones((1, seen), np.int64), **caches}
        results = model.run(feeds)
        for got, expected in zip(results.values(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)
        caches = {name: results[f"new_{name}"] for name in caches}
