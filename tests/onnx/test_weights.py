"""Large constants: private, aligned, read-only, and still readable once released."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from kernelbay import ModelError, Runtime
from kernelbay.graph.weights import release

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


@pytest.mark.parametrize("in_a_node", [False, True])
def test_loading_never_holds_a_large_weight(tmp_path, in_a_node):
    proto, large = product_model(), np.arange(2**22, dtype=np.float32)
    tensor = numpy_helper.from_array(large, "large")
    if in_a_node:
        proto.graph.node.append(helper.make_node("Constant", [], ["large"], value=tensor))
    else:
        proto.graph.initializer.append(tensor)
    onnx.save(proto, tmp_path / "m.onnx")
    runtime = Runtime(["ref"])
    runtime.load(product_model())
    tracemalloc.start()
    model = runtime.load(tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 4
    np.testing.assert_array_equal(model.graph.constants["large"], large)
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ W)


def test_a_file_cut_inside_or_between_its_weights():
    whole, runtime = product_model().SerializeToString(), Runtime(["ref"])
    for length in [*range(1, 120), *range(70_000, 70_160), *range(len(whole) - 90, len(whole) - 4)]:
        with pytest.raises(ModelError, match="truncated"):
            runtime.load(whole[:length])


@pytest.mark.parametrize(("begin", "cause"), [(-8, "segments"), (2**62, "truncated")])
def test_a_segment_outside_the_file(begin, cause):
    proto = product_model()
    proto.graph.initializer.add(name="s", dims=[2], data_type=1, segment={"begin": begin, "end": begin + 8})
    with pytest.raises(ModelError, match=cause):
        Runtime(["ref"]).load(proto.SerializeToString())
