"""MatMulNBits: the forms of its packs, its ways to share out the work, and what `accuracy_level` 4 means."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from kernelbay import Op, Runtime
from kernelbay.ops import dtype_named
from kernelbay_numba.isa import AVX2, AVX2_VNNI, AVX512, BASELINE
from kernelbay_numba.plugin import Plugin
from onnx_helpers import peer

slow = pytest.mark.slow
OTHER_SETS = (AVX512, AVX2_VNNI, AVX2, BASELINE)


def product(depth, columns, bits=4, block=32, level=4):
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return Op("MatMulNBits", domain="com.microsoft", accuracy_level=level, **sizes)


def weights_for(op, scale_dtype="float32", zero_points=None, seed=0):
    random = np.random.default_rng(seed)
    depth, columns, bits, block = (op.attributes[name] for name in ("K", "N", "bits", "block_size"))
    blocks = -(-depth // block)
    levels = random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = random.uniform(-1, 1, (columns, blocks)) / 2**bits
    points = {
        None: None,
        "packed": random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "float": random.uniform(0, 2**bits - 1, (columns, blocks)).astype(np.float32),
    }
    return [levels, scales.astype(dtype_named(scale_dtype)).astype(np.float32), points[zero_points]]


def run(runtime, op, a, weights, backend="numba"):
    tensors = [a, *(given for given in weights if given is not None)]
    return runtime.prepare(op, tensors, range(1, len(tensors)), backend=backend)(a)


def assert_agrees(runtime, op, a, weights):
    expected = run(runtime, op, a, weights, backend="ref")
    np.testing.assert_allclose(run(runtime, op, a, weights), expected, atol=1e-5 * abs(expected).max())


def activations(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@pytest.mark.parametrize("backend", ["ref", "numba"])
def test_level_4_rounds_each_block_to_its_own_peak(runtime, backend):
    a = np.zeros((1, 32), np.float32)
    a[0, :4] = 127, 0.4, 2.5, -3.6  # These become 127, 0, 2 and -4.
    a[0, 16:18] = 254, 3  # The scale here is 2, so 3 is a half that rounds to 4.
    ones = [np.full((1, 2, 8), 0x99, np.uint8), np.ones((1, 2), np.float32)]
    assert run(runtime, product(32, 1, block=16), a, ones, backend).item() == 125 + 258
    unrounded = run(runtime, product(32, 1, block=16, level=0), a, ones, backend)
    assert unrounded.item() == pytest.approx(a.sum())


@pytest.mark.parametrize("backend", ["ref", "numba"])
def test_a_value_that_is_not_finite_spoils_only_its_row(runtime, backend):
    op = product(64, 5)
    a = activations(4, 64)
    a[0, 3], a[1, 40], a[2] = np.nan, -np.inf, 0
    y = run(runtime, op, a, weights_for(op), backend)
    assert np.isnan(y[:2]).all()
    assert not y[2].any()
    assert np.isfinite(y[3]).all()


@pytest.mark.parametrize("isa", [None, *(pytest.param(isa, marks=slow, id=isa.name) for isa in OTHER_SETS)])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_sums_are_exact(isa, bits):
    op = product(256, 3, bits, block=128)
    a = np.array([[127] * 256, [-127] * 256], np.float32)
    weights = [np.full((3, 2, 16 * bits), 255, np.uint8), np.ones((3, 2), np.float32)]
    runtime = Runtime(plugins={"numba": Plugin(isa)})
    y = run(runtime, op, a, weights)
    total = 256 * 127 * (2 ** (bits - 1) - 1)
    assert y.tolist() == [[total] * 3, [-total] * 3]
    assert_agrees(runtime, op, activations(2, 256), weights_for(op))


@pytest.mark.parametrize(
    ("scale_dtype", "zero_points", "level", "rows"),
    [
        ("bfloat16", None, 4, 1),
        ("float16", "packed", 4, 5),
        pytest.param("float32", "packed", 4, 1, marks=slow),
        pytest.param("bfloat16", "float", 0, 3, marks=slow),
        pytest.param("float16", None, 0, 20, marks=slow),
        pytest.param("bfloat16", "packed", 0, 20, marks=slow),
    ],
)
def test_large_weights_with_narrow_scales(runtime, scale_dtype, zero_points, level, rows):
    op = product(330, 150, level=level)
    assert_agrees(runtime, op, activations(rows, 330), weights_for(op, scale_dtype, zero_points))


@pytest.mark.parametrize(("depth", "block"), [(700, 512), (4400, 256)])
def test_a_block_that_is_packed_in_parts_is_rounded_whole(runtime, depth, block):
    op = product(depth, 5, block=block)
    assert_agrees(runtime, op, activations(2, depth), weights_for(op))


def test_a_row_has_the_same_bits_in_any_company_and_on_any_threads(runtime):
    op = product(512, 333)
    weights = weights_for(op, "bfloat16")
    a = activations(131, 512)
    assert_agrees(runtime, op, a, weights)
    whole = run(runtime, op, a, weights)
    for threads, rows in [(1, 131), (5, 131), (3, 40), (2, 7), (4, 2), (2, 1)]:
        np.testing.assert_array_equal(run(Runtime(threads=threads), op, a[:rows], weights), whole[:rows])


def gated_layers(layers, width=64):
    """A chain of x + down(silu(gate(x)) · up(x)), as decoders have it."""
    nodes, constants = [], []
    op = product(width, width)

    def project(x, name):
        for suffix, array in zip("ws", weights_for(op, seed=len(constants))):
            constants.append(numpy_helper.from_array(array, name + suffix))
        inputs = [x, f"{name}w", f"{name}s"]
        nodes.append(helper.make_node("MatMulNBits", inputs, [name], domain=op.domain, **op.attributes))
        return name

    def apply(name, *inputs):
        nodes.append(helper.make_node(name, inputs, [f"t{len(nodes)}"]))
        return nodes[-1].output[0]

    x = "x"
    for layer in range(layers):
        normal = apply("Tanh", x)
        gate = project(normal, f"gate{layer}")
        hidden = apply("Mul", apply("Mul", gate, apply("Sigmoid", gate)), project(normal, f"up{layer}"))
        x = apply("Add", x, project(hidden, f"down{layer}"))
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width]) for name in ("x", x)]
    graph = helper.make_graph(nodes, "layers", ends[:1], ends[1:], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(op.domain, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def test_a_gated_layer_is_two_products_that_round_as_onnx_runtime_does(runtime):
    source, feeds = gated_layers(1), {"x": activations(5, 64)}
    model = runtime.load(source)
    ops = [step.choice.call.definition.name for step in model.explain(feeds).steps]
    assert ops == ["Tanh", "FusedMatMulNBits", "FusedMatMulNBits"]
    (ours,) = model.run(feeds).values()
    # A level that rounds the other way, or a processor on which it does not round at all, shows this much.
    np.testing.assert_allclose(ours, peer(source).run(None, feeds)[0], atol=0.02 * abs(ours).max())


def test_verify_passes_a_deep_model_whose_roundings_drift(runtime):
    model, feeds = runtime.load(gated_layers(6)), {"x": activations(600, 64)}
    (ours,) = model.run(feeds).values()
    (reference,) = Runtime(["ref"]).load(gated_layers(6)).run(feeds).values()
    assert abs(ours - reference).max() > 1e-4 * abs(reference).max()
    assert model.verify(feeds).passed
    assert not model.verify(feeds, tolerance=1e-9).passed
