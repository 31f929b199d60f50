"""Small models with known answers, of kinds on which runtimes have been reported wrong."""

import numpy as np
import pytest

from onnx_helpers import parse

CASES = {
    "a Relu between int4 Q and DQ": (
        """(float[4] x) => (y) <float s = {0.5}, int64 zero = {0}> {
            z = Cast<to = 22>(zero)
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  r = Relu(a)
            p = QuantizeLinear(r, s, z)  y = DequantizeLinear(p, s, z) }""",
        np.float32([-2, -0.5, 0.5, 2]),
        np.float32([0, 0, 0.5, 2]),
    ),
    "QLinearAdd saturates": (
        """(uint8[3] x) => (y) <float s = {0.5}, uint8 z = {10}, uint8[3] b = {0, 30, 250}> {
            y = com.microsoft.QLinearAdd(x, s, z, b, s, z, s, z) }""",
        np.uint8([0, 20, 250]),
        np.uint8([0, 40, 255]),
    ),
    "QGemm of one column": (
        """(uint8[1,2] x) => (y)
        <float s = {1}, uint8 z = {10}, int8[2,1] w = {1, 2}, int8 wz = {0}, int32[1] b = {5}> {
            y = com.microsoft.QGemm(x, s, z, w, s, wz, b, s, z) }""",
        np.uint8([[11, 13]]),
        np.uint8([[22]]),
    ),
    "Microsoft's Q and DQ at 16 bits": (
        """(float[2] x) => (y) <float s = {0.5}, uint16 z = {1000}> {
            q = com.microsoft.QuantizeLinear(x, s, z)  y = com.microsoft.DequantizeLinear(q, s, z) }""",
        np.float32([1.1, -900]),
        np.float32([1, -500]),
    ),
    "FusedConv": (
        """(float[1,1,1,2] x) => (y) <float[1,1,1,1] w = {2}> {
            y = com.microsoft.FusedConv<activation = "Relu">(x, w) }""",
        np.float32([[[[-1, 3]]]]),
        np.float32([[[[0, 6]]]]),
    ),
    "ImageScaler": (
        "(float[1,2,1,1] x) => (y) { y = ImageScaler<scale = 0.5, bias = [1.0, 2.0]>(x) }",
        np.float32([[[[2]], [[4]]]]),
        np.float32([[[[2]], [[4]]]]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_known_answer(either_runtime_slowly, name):
    text, x, expected = CASES[name]
    model = either_runtime_slowly.load(parse(f"g {text}"))
    np.testing.assert_array_equal(model.run({"x": x})["y"], expected, strict=True)
