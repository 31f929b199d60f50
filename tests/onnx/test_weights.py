"""Large constants: private, aligned, read-only, and still readable once released."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from kernelbay import Runtime
from kernelbay.onnx.weights import release

W = np.random.default_rng(0).integers(-3, 4, (129, 257)).astype(np.float32)
X = np.ones((2, 129), np.float32)


def product_model():
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", 1, ["rows", 129])],
        [helper.make_tensor_value_info("y", 1, None), helper.make_tensor_value_info("w", 1, None)],
        [numpy_helper.from_array(np.ones(70_001, np.uint8), "odd"), numpy_helper.from_array(W, "w")],
    )
    return helper.make_model(graph)


@pytest.mark.parametrize("external", [False, True])
def test_weights_outlive_their_files(tmp_path, external):
    onnx.save(product_model(), tmp_path / "m.onnx", save_as_external_data=external)
    model = Runtime(["ref"]).load(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    weight = model.graph.constants["w"]
    assert weight.ctypes.data % 64 == 0 and not weight.flags.writeable
    release(weight)
    release(weight[5:, ::-2].T)
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ W)


def test_release_leaves_other_arrays_alone():
    array = W.copy()
    release(array[1:])
    np.testing.assert_array_equal(array, W)


def test_the_callers_proto_is_unchanged_and_not_shared():
    proto = product_model()
    model = Runtime(["ref"]).load(proto)
    assert proto == product_model()
    proto.Clear()
    model.run({"x": X})["w"][:] = 0
    np.testing.assert_array_equal(model.run({"x": X})["w"], W)
