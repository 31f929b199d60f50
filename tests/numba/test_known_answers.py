"""Calls that once gave wrong answers, with the right ones."""

import numpy as np
import pytest
from onnx import numpy_helper

from kernelbay import Op
from kernelbay.native import Address, Epilogue, GemmProblem, Matrices
from onnx_helpers import assert_agrees, one_node, parse


def with_constants(model, **constants):
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), n) for n, x in constants.items())
    return model


def test_an_integer_product_whose_inner_size_is_one(runtime):
    a, b = np.array([[2]], np.uint8), np.array([[3, 5]], np.uint8)
    assert runtime.run("MatMulInteger", [a, b], backend="numba").tolist() == [[6, 10]]


def test_an_integer_depthwise_convolution_of_one_tap(runtime):
    x, w = np.array([3, 7], np.uint8).reshape(1, 2, 1, 1), np.array([2, 4], np.int8).reshape(2, 1, 1, 1)
    assert runtime.run(Op("ConvInteger", group=2), [x, w], backend="numba").ravel().tolist() == [6, 28]
    source = parse("g (uint8[1,2,1,1] x) => (int32[1,2,1,1] y) { y = ConvInteger<group=2>(x, w) }")
    assert runtime.load(with_constants(source, w=w)).run({"x": x})["y"].ravel().tolist() == [6, 28]


@pytest.mark.parametrize("weight_scale", [0.5, [0.5, 0.25, 1.0]], ids=["one scale", "a scale to a filter"])
def test_a_depthwise_convolution_of_one_tap_between_dequantize_and_quantize(runtime, weight_scale):
    source = parse("""g (uint8[1,3,2,2] x) => (uint8[1,3,2,2] y) {
        real_x = DequantizeLinear(x, one, ten)
        real_w = DequantizeLinear<axis=0>(w, weight_scale)
        real_y = Conv<group=3>(real_x, real_w)
        y = QuantizeLinear(real_y, one, hundred)
    }""")
    w, weight_scale = np.array([4, -8, 12], np.int8), np.array(weight_scale, np.float32)
    constants = {"one": np.float32(1), "ten": np.uint8(10), "hundred": np.uint8(100)}
    model = runtime.load(
        with_constants(source, w=w.reshape(3, 1, 1, 1), weight_scale=weight_scale, **constants)
    )
    x = np.arange(5, 17, dtype=np.uint8).reshape(1, 3, 2, 2)
    expected = (x - 10.0) * (w * weight_scale).reshape(3, 1, 1) + 100
    assert model.run({"x": x})["y"].tolist() == expected.tolist()
    assert "QLinearConv" in [step.choice.call.name for step in model.explain({"x": x}).steps]


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(("depth", "block_size"), [(384, 256), (100, 256), (300, 256)])
def test_packed_weights_whose_last_block_is_partly_filled(runtime, rows, depth, block_size):
    random, columns, blocks = np.random.default_rng(0), 384, -(-depth // block_size)
    a = random.standard_normal((rows, depth), np.float32)
    levels = random.integers(0, 256, (columns, blocks, block_size // 2), np.uint8)
    scales = random.uniform(0.01, 0.1, (columns, blocks)).astype(np.float32)
    source, feeds = one_node(
        "MatMulNBits", [a, levels, scales], constants=(1, 2), K=depth, N=columns, block_size=block_size
    )
    assert not assert_agrees(runtime, source, feeds).fallbacks


@pytest.mark.parametrize(("activation", "is_taken"), [("Sigmoid", False), ("Gelu", False), ("Relu", True)])
def test_the_float64_gemm_declines_an_activation_that_it_has_only_in_float32(runtime, activation, is_taken):
    context = runtime.dispatcher.context("cpu", "numba")
    delegate = context.delegates.matching("gemm", "float64")[0]
    a, b = (Matrices(Address.input(position), 2, 1) for position in range(2))
    problem = GemmProblem((), 2, 2, 2, a, b, Address.output(), False, Epilogue(activation=activation))
    assert (delegate.factory(context, "float64").declines(problem) is None) == is_taken
