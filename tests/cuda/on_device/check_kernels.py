"""The kernels against the reference, where the conformance kit does not reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuda_device import PLUGINS, cpu, floats, gpu, needs_a_driver, simulating
from kernelbay import Op, OutOfRangeError, Runtime
from kernelbay_cuda.kernels import convolution
from kernelbay_cuda.kernels.tiles import Product, Tiles


def fused(name, **attributes):
    return Op(name, domain="kernelbay", **attributes)


def assert_matches(op, inputs, tolerance=1e-5):
    assert gpu.explain(op, inputs).chosen.backend == "cuda"
    assert_allclose(gpu.run(op, inputs), cpu.run(op, inputs), rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (Op("Gelu"), [(3, 7)]),
        (Op("Less"), [(3, 7), (7,)]),
        (Op("ReduceMean", axes=[0]), [(9, 2)]),
        (Op("LayerNormalization"), [(2, 19), (19,), (19,)]),
        (Op("Conv", pads=[1, 1, 1, 1]), [(1, 2, 3, 3), (3, 2, 3, 3), (3,)]),
        (fused("FusedAttention", scale=0.5), [(3, 9), (9, 5), (5, 9), (5,)]),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_float16_is_stored_and_float32_is_computed(op, shapes):
    assert_matches(op, [floats(*shape).astype(np.float16) for shape in shapes], 1e-2)


def test_float16_sums_do_not_stall():
    ones = np.ones(2100, np.float16)  # in float16, 2048 + 1 is 2048
    assert gpu.run("ReduceSum", [ones]) == 2100
    assert gpu.run("MatMul", [np.float16([2048, *[1] * 8]), ones[:9]]) == 2056


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_float_beyond_int32_becomes_a_byte_of_zero(dtype):
    x = np.float32([np.inf, -np.inf, np.nan, 3e9, -3e9, 300])
    assert gpu.run(Op("Cast", to=dtype), [x]).tolist() == [0, 0, 0, 0, 0, 44]


def test_a_chain_rounds_a_product_before_it_subtracts():
    x = floats(99)
    root_of_difference = (("Mul", (0, 0), ()), ("Sub", (1, 2), ()), ("Sqrt", (3,), ()))
    assert_array_equal(gpu.run(fused("Elementwise", program=root_of_difference), [x, x * x]), 0)


def test_integers_keep_every_bit():
    big = np.int64([2**62 + 1, -(2**53) - 1])
    lowest = np.int32([-(2**31), 1])
    assert gpu.run("Sub", [lowest[::-1], lowest]).tolist() == [1 - 2**31, 2**31 - 1]
    for op, inputs in [("Add", [big, big]), ("Max", [big, big - 1]), ("Equal", [big, big - [0, 1]])]:
        assert_array_equal(gpu.run(op, inputs), cpu.run(op, inputs), strict=True)


@pytest.mark.parametrize(
    "tiles",
    [Tiles(side=8, each=8, depth=2), Tiles(side=4, each=4, depth=2), Tiles(side=4, each=1, depth=8)],
    ids=str,
)
@pytest.mark.parametrize("turned", [0, 1])
def test_the_kinds_of_tile_that_a_gpu_uses(monkeypatch, tiles, turned):
    """Runs of four lines to a thread, and several threads to a line."""
    monkeypatch.setattr(Product, "choices", lambda self, device: [tiles])
    size = tiles.side * tiles.each
    a, b = floats(size - 1, 9), floats(9, size + 3)
    a[0, 0], b[-1, -1] = np.nan, np.inf  # the zeros beyond an edge must not meet these
    fresh, op = Runtime([], device="cuda", plugins=PLUGINS), Op("Gemm", transA=turned, transB=turned)
    result = fresh.run(op, [a.T, b.T] if turned else [a, b], kernel="cuda/Gemm/cuda/float32/plain/tiled")
    assert_allclose(result, cpu.run("MatMul", [a, b]), atol=1e-5)


@pytest.mark.parametrize("zero_nan", [0, 1])
def test_attention_with_rows_masked_in_part_and_in_full(zero_nan):
    mask = np.zeros((3, 5), np.float32)
    mask[0], mask[1, :4] = -np.inf, -np.inf
    assert_matches(
        fused("FusedAttention", zero_nan=zero_nan), [floats(3, 2), floats(2, 5), floats(5, 2), mask]
    )


def test_attention_to_no_keys():
    assert_matches(fused("FusedAttention"), [floats(3, 2), floats(2, 0), floats(0, 2)])


@pytest.mark.parametrize(("shape", "index"), [((4, 3), 4), ((4, 3), -5), ((4, 0), 2**40), ((0, 3), 0)])
def test_an_index_out_of_range_raises_as_on_the_cpu(shape, index):
    messages = []
    for runtime in (cpu, gpu):
        with pytest.raises(OutOfRangeError) as caught:
            runtime.run("Gather", [floats(*shape), [index]])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert_matches("Gather", [floats(4, 3), [-4, 3]])


def test_each_coordinate_and_each_element_is_checked():
    for op, indices in [("GatherND", [[1, 2], [0, 3]]), (Op("GatherElements", axis=1), [[0], [-4]])]:
        with pytest.raises(OutOfRangeError, match=r"index (3|-4) is outside axis 1, of size 3"):
            gpu.run(op, [floats(4, 3), indices])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_that_remove_and_that_reach_beyond_the_input(mode):
    assert_matches(Op("Pad", mode=mode), [floats(3, 4, 1).T, [2, -1, 7, 0, 5, -1]], tolerance=0)


def test_a_tensor_with_more_axes_than_routines_are_compiled_for():
    x = floats(2, 3, 2, 3, 2, 3)
    assert_matches(Op("Transpose", perm=[5, 3, 1, 4, 2, 0]), [x], tolerance=0)


@pytest.mark.parametrize(("queries", "keys", "head_size"), [(70, 131, 40), (1, 65, 70)])
def test_attention_over_several_tiles(queries, keys, head_size):
    if simulating():  # Its tiles are a sixteenth as wide.
        queries, keys, head_size = (size // 16 + 1 for size in (queries, keys, head_size))
    q, k, v = floats(2, queries, head_size), floats(2, head_size, keys), floats(2, keys, head_size + 27)
    assert_matches(fused("FusedAttention", scale=0.3), [q, k, v, floats(queries, keys)])


CONVOLUTIONS = {
    "pointwise": (fused("FusedConv", activation="Relu"), [(1, 9, 5, 5), (6, 9, 1, 1), (6,), (1, 6, 5, 5)]),
    "pointwise by image": (Op("Conv"), [(2, 3, 23, 23), (4, 3, 1, 1), (4,)]),
    "groups": (Op("Conv", group=2, strides=[2, 1], pads=[1, 0, 2, 1]), [(3, 4, 9, 7), (6, 2, 3, 2), (6,)]),
    "transposed": (Op("ConvTranspose", strides=[3], pads=[1, 2]), [(1, 4, 9), (4, 3, 5), (3,)]),
    "transposed batch": (Op("ConvTranspose", group=2, strides=[2, 2]), [(2, 4, 3, 5), (4, 3, 3, 3)]),
}


@needs_a_driver
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 4e-3)])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_go_to_cublas(name, dtype, tolerance):
    op, shapes = CONVOLUTIONS[name]
    inputs = [floats(*shape).astype(dtype) for shape in shapes]
    assert gpu.explain(op, inputs).chosen.id.endswith("/cublas")
    assert_matches(op, inputs, tolerance)


@needs_a_driver
def test_a_large_image_is_unfolded_in_runs_of_pixels(monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_SCRATCH_BYTES", 5000)
    op = fused("FusedConv", pads=[1, 1, 1, 1], activation="Relu")
    assert_matches(op, [floats(2, 3, 11, 13), floats(5, 3, 3, 3), floats(5), floats(2, 5, 11, 13)])


@needs_a_driver
def test_tf32_is_used_only_when_high_precision_is_asked_for():
    a, b = floats(128, 256), floats(256, 128)
    exact = a.astype(np.float64) @ b
    errors = {}
    for precision, name in [("highest", "cublas"), ("high", "cublas_tf32")]:
        assert gpu.explain("MatMul", [a, b], precision=precision).chosen.id.endswith(f"/{name}")
        difference = gpu.run("MatMul", [a, b], precision=precision) - exact
        errors[precision] = np.linalg.norm(difference) / np.linalg.norm(exact)
    assert errors["highest"] < 1e-6 < errors["high"] < 2e-3


@needs_a_driver
def test_a_float16_sum_may_overflow_before_its_bias_brings_it_back():
    a, b = np.full((8, 8), 100, np.float16), np.full((8, 8), 100, np.float16)
    result = gpu.run("Gemm", [a, b, np.float16([-60_000])])
    assert_array_equal(result, np.full((8, 8), 20_000, np.float16))
