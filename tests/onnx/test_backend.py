"""`Backend`, as ONNX's test runner uses it."""

import numpy as np
from onnx import helper

from kernelbay.onnx import Backend
from onnx_helpers import parse

X = np.array([[1, -2]], np.float32)


def test_the_backend_runs_a_model_and_a_lone_node():
    model = parse("g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }")
    for inputs in (X, [X], {"x": X}):
        assert Backend.run_model(model, inputs)["y"].tolist() == [[-1, 2]]
    assert Backend.run_node(helper.make_node("Mul", ["a", "a"], ["b"]), [X, X])[0].tolist() == [[1, 4]]
    assert Backend.supports_device("CPU") and not Backend.supports_device("CUDA")
