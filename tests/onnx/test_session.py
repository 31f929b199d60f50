"""`InferenceSession` and `Backend`, as their callers use them."""

import sys
import types

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from kernelbay.onnx import Backend, InferenceSession, SessionOptions, replace_onnxruntime
from onnx_helpers import parse, peer

X = np.array([[1, -2]], np.float32)


@pytest.fixture
def content():
    model = parse("""named (float[batch,2] x, float[2] w, seq(int64[?]) s) => (float[batch,2] y, int64 count)
        <float[2] w = {10, 20}> { y = Add(x, w)  count = SequenceLength(s) }""")
    model.producer_name, model.model_version, model.doc_string = "a test", 3, "adds"
    helper.set_model_props(model, {"character": "é\n007"})
    return model.SerializeToString()


def test_it_describes_a_model_as_onnx_runtime_does(content):
    ours, theirs = InferenceSession(content), peer(content)
    for call in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        mine, wanted = ([(a.name, a.type, a.shape) for a in getattr(s, call)()] for s in (ours, theirs))
        assert mine == wanted
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)
    assert ours.get_providers() == theirs.get_providers()


def test_run_gives_a_list_in_the_order_asked(content):
    session, feeds = InferenceSession(content), {"x": X, "s": []}
    for everything in (None, []):
        assert [result.tolist() for result in session.run(everything, feeds)] == [[[11, 18]], 0]
    count, y, again = session.run(output_names=["count", "y", "y"], input_feed=feeds, run_options=None)
    assert count == 0 and y.tolist() == again.tolist() and not np.shares_memory(y, again)


@pytest.mark.parametrize("kind", [SessionOptions, onnxruntime.SessionOptions])
def test_the_thread_count_is_honoured(content, kind):
    options = kind()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    assert InferenceSession(content, sess_options=options, providers=providers).runtime.threads == 3


def test_replacing_reaches_every_import_and_is_undone(content, monkeypatch):
    theirs, existing = onnxruntime.InferenceSession, peer(content)
    for name in ("early", "late"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    early, late = sys.modules["early"], sys.modules["late"]
    exec("from onnxruntime import InferenceSession as Session", vars(early))
    with replace_onnxruntime():
        exec("from onnxruntime import InferenceSession as Session", vars(late))
        replace_onnxruntime().undo()  # an inner use leaves the outer one standing
        for make in (onnxruntime.InferenceSession, early.Session, late.Session):
            assert isinstance(make(content), InferenceSession)
        assert existing.run(["y"], {"x": X, "s": [np.zeros(1, np.int64)]})[0].tolist() == [[11, 18]]
    assert onnxruntime.InferenceSession is early.Session is late.Session is theirs


def test_the_backend_runs_a_model_and_a_lone_node():
    model = parse("g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }")
    for inputs in (X, [X], {"x": X}):
        assert Backend.run_model(model, inputs)["y"].tolist() == [[-1, 2]]
    assert Backend.run_node(helper.make_node("Mul", ["a", "a"], ["b"]), [X, X])[0].tolist() == [[1, 4]]
    assert Backend.supports_device("CPU") and not Backend.supports_device("CUDA")
