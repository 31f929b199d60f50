"""A session's description, runs and errors, next to ONNX Runtime's."""

import gc
import json
import pickle
import queue
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import kernelbay
from dropin.models import ADD, GATHER, TWO_OUTPUTS, X, model
from kernelbay.onnx import InferenceSession, RunOptions, SessionOptions, replace_onnxruntime
from onnx_helpers import parse, peer


@pytest.fixture
def content():
    proto = parse("""named (float[batch,2] x, float[2] w, seq(int64[?]) s) => (float[batch,2] y, int64 count)
        <float[2] w = {10, 20}> { y = Add(x, w)  count = SequenceLength(s) }""")
    proto.producer_name, proto.model_version, proto.doc_string = "a test", 3, "adds"
    helper.set_model_props(proto, {"character": "é\n007"})
    return proto.SerializeToString()


def test_it_describes_a_model_as_onnx_runtime_does(make, content):
    ours, theirs = make(content), peer(content)
    for call in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert list(map(str, getattr(ours, call)())) == list(map(str, getattr(theirs, call)()))
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)
    for call in ("get_providers", "get_provider_options", "get_tuning_results", "end_profiling"):
        assert getattr(ours, call)() == getattr(theirs, call)()
    assert [info.name for info in ours.get_input_memory_infos()] == ["Cpu", "Cpu"]


def test_it_has_every_public_name_of_onnx_runtimes_classes():
    for name in ("InferenceSession", "IOBinding"):
        theirs, ours = getattr(onnxruntime, name), getattr(kernelbay.onnx, name)
        assert [key for key in dir(theirs) if not key.startswith("_") and not hasattr(ours, key)] == []


def test_it_has_the_private_names_that_libraries_read(make, tmp_path):
    path = tmp_path / "add.onnx"
    path.write_bytes(ADD)
    for source in (path, ADD):
        ours, theirs = make(source), peer(source)
        for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
            assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n,3] x) => (float[?,?] y) { y = Transpose(x) }",
        "g (float[n,3] x) => (float[rows,columns] y) { y = Concat<axis=1>(x, x) }",
        "g (float[n,3] x) => (float[] y, int64[] z) { y = Relu(x)  z = NonZero(x) }",
        "g (float[n,3] x) => (y) { y = ArgMax<axis=1>(x) }",
        "g (float[2,3] x) => (float[] y) <int64[1] s = {-1}> { y = Reshape(x, s) }",
        "g (float[2,3] x, float[6] v) => (float[] y) { s = Shape(x)  y = Reshape(v, s) }",
        "g (float[2,3] x) => (float[2,4] y) { y = Relu(x) }",
        "g (float[] x) => (float[] y) { y = Relu(x) }",
    ],
)
def test_output_shapes_are_inferred(make, text):
    assert list(map(str, make(model(text)).get_outputs())) == list(map(str, peer(model(text)).get_outputs()))


def test_run_gives_a_list_in_the_order_asked(make, content):
    session, feeds = make(content), {"x": X, "s": []}
    for everything in (None, []):
        assert [result.tolist() for result in session.run(everything, feeds)] == [[[11, 18]], 0]
    count, y, again = session.run(output_names=["count", "y", "y"], input_feed=feeds, run_options=None)
    assert count == 0 and y.tolist() == again.tolist() and not np.shares_memory(y, again)


def test_the_order_holds_when_a_run_is_repeated(make):
    session = make(TWO_OUTPUTS)
    for _ in range(3):
        assert [result.tolist() for result in session.run(["z", "y"], {"x": X})] == [[[1, 2]], [[-1, 2]]]


def test_an_initializer_that_is_an_input_can_be_fed(make, content):
    feeds = {"x": X, "s": [], "w": np.float32([1, 1])}
    assert make(content).run(["y"], feeds, onnxruntime.RunOptions())[0].tolist() == [[2, -1]]


def test_run_async_calls_back_on_another_thread(make):
    session, calls = make(GATHER), queue.Queue()

    def callback(outputs, user_data, message):
        calls.put((outputs, user_data, message, threading.get_ident()))

    session.run_async(None, {"i": np.int64([1])}, callback, "mine")
    outputs, user_data, message, thread = calls.get(timeout=60)
    assert (outputs[0].tolist(), user_data, message) == ([20], "mine", "") and thread != threading.get_ident()
    session.run_async(None, {"i": np.int32([1])}, callback, None)
    outputs, _, message, _ = calls.get(timeout=60)
    assert outputs == [] and "int32" in message


@pytest.mark.parametrize("kind", [RunOptions, onnxruntime.RunOptions])
def test_terminate_refuses_a_run_until_it_is_cleared(make, kind):
    session, options = make(ADD), kind()
    options.terminate = True
    with pytest.raises(their_errors.Fail, match="terminate flag") as caught:
        session.run(None, {"x": X}, options)
    assert isinstance(caught.value, kernelbay.RunCancelled)
    options.terminate = False
    assert session.run(None, {"x": X}, options)[0].tolist() == [[11, 18]]


@pytest.mark.parametrize("body", ["y = Neg(v)", "y = Identity(v)"])
def test_terminate_ends_a_loop_that_is_running(make, body):
    session = make(
        model(f"""g (float[1,2] x) => (float[1,2] z) <bool forever = {{1}}> {{
            z = Loop("", forever, x) <body = b (int64 i, bool c, float[1,2] v) => (bool d, float[1,2] y) {{
                d = Identity(c)  {body} }}> }}""")
    )
    options, messages = onnxruntime.RunOptions(), queue.Queue()
    session.run_async(None, {"x": X}, lambda outputs, data, message: messages.put(message), None, options)
    try:
        with pytest.raises(queue.Empty):
            messages.get(timeout=0.1)
    finally:
        options.terminate = True
    assert "terminate flag" in messages.get(timeout=60) and isinstance(session, InferenceSession)


def test_a_profile_has_onnx_runtimes_form(make, tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "runs")
    session = make(TWO_OUTPUTS, options)
    for _ in range(3):
        session.run(None, {"x": X})
    path = Path(session.end_profiling())
    assert list(tmp_path.iterdir()) == [path] and path.name.startswith("runs_")
    events = json.loads(path.read_text())
    assert [event["name"] for event in events].count("model_run") == 3
    nodes = [event for event in events if event["cat"] == "Node"]
    assert sorted(event["args"]["op_name"] for event in nodes) == ["Abs"] * 3 + ["Neg"] * 3
    assert all(event["name"].endswith("_kernel_time") and event["dur"] >= 0 for event in nodes)
    assert session.get_profiling_start_time_ns() > 0 and session.end_profiling() == ""
    assert session.run(["y"], {"x": X})[0].tolist() == [[-1, 2]]


def assert_raises_as_theirs(ours, theirs):
    with pytest.raises(Exception) as expected:
        theirs()
    with pytest.raises(expected.type) as caught:
        ours()
    assert isinstance(caught.value, kernelbay.KernelbayError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is caught.type and str(copy) == str(caught.value)


@pytest.mark.parametrize(
    ("source", "names", "feeds"),
    [
        (ADD, None, {}),
        (ADD, None, {"x": X, "extra": X}),
        (ADD, ["absent"], {"x": X}),
        (ADD, None, {"x": X.astype("float64")}),
        (ADD, None, {"x": X[0]}),
        (ADD, None, {"x": X.T}),
        (GATHER, None, {"i": np.int64([2])}),
        (
            model("g (float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }"),
            None,
            {"a": [1, 2], "b": [1] * 3},
        ),
    ],
    ids=["missing", "extra", "output", "dtype", "rank", "size", "index", "broadcast"],
)
def test_a_bad_run_raises_what_onnx_runtime_raises(make, source, names, feeds):
    session = make(source)
    for _ in range(2):
        assert_raises_as_theirs(lambda: session.run(names, feeds), lambda: peer(source).run(names, feeds))
    assert isinstance(session, InferenceSession)


@pytest.mark.parametrize(
    "source",
    ["absent.onnx", b"no model", ADD[:-30], model("g (float x) => (float y) { y = local.Nothing(x) }")],
    ids=["absent", "garbage", "truncated", "operator"],
)
def test_a_bad_model_raises_what_onnx_runtime_raises(make, source):
    assert_raises_as_theirs(lambda: make(source), lambda: peer(source))


@pytest.mark.parametrize("kind", [SessionOptions, onnxruntime.SessionOptions])
@pytest.mark.parametrize(("count", "expected"), [(3, 3), (0, None), (-1, None)])
def test_the_thread_count_is_honoured(kind, count, expected):
    options = kind()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = count, False
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    own = InferenceSession(ADD, sess_options=options, providers=providers)
    with replace_onnxruntime():
        replaced = onnxruntime.InferenceSession(ADD, sess_options=options, providers=providers)
    assert own.runtime.threads == replaced.runtime.threads == (expected or kernelbay.runtime.threads)


def test_kernelbays_session_can_be_pickled(ref):
    session = InferenceSession(ADD, SessionOptions(intra_op_num_threads=1), runtime=ref)
    onnxruntime.IOBinding(session)
    copy = pickle.loads(pickle.dumps(session))
    assert copy.run(None, {"x": X})[0].tolist() == [[11, 18]] and copy.get_outputs() == session.get_outputs()


def test_a_dropped_session_is_freed_at_once(make):
    gc.disable()
    try:
        session = make(ADD)
        session.get_outputs()[0].shape  # noqa: B018
        session.run(None, {"x": X})
        dropped = weakref.ref(session), weakref.ref(session.model)
        del session
        assert [reference() for reference in dropped] == [None, None]
    finally:
        gc.enable()


def test_it_works_where_onnx_runtime_is_not_installed():
    program = f"""
import sys
sys.modules["onnxruntime"] = None
import numpy as np, kernelbay, kernelbay.onnx as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2])))
session = ort.InferenceSession({ADD!r}, options, runtime=kernelbay.Runtime(["ref"]))
x, binding = np.ones((1, 2), np.float32), session.io_binding()
binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
binding.bind_output("y")
session.run_with_iobinding(binding, ort.RunOptions())
(value,) = session.run_with_ort_values(None, dict(x=binding.get_outputs()[0]))
print(type(value) is ort.OrtValue, value.data_type(), value.numpy().tolist())
for call in (lambda: session.run(None, dict(x=x.T)), ort.replace_onnxruntime):
    try:
        call()
    except kernelbay.KernelbayError as error:
        print(type(error).__name__)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    expected = ["True tensor(float) [[3.0, 5.0]]", "ShapeError", "BackendUnavailable"]
    assert printed.stdout.splitlines() == expected, printed.stderr


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_an_input_that_is_declared_a_scalar_takes_any_shape(make, shape):
    content = parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString()
    session, feeds = make(content), {"x": np.full(shape, 2, np.float32)}
    np.testing.assert_array_equal(session.run(None, feeds)[0], peer(content).run(None, feeds)[0], strict=True)
    assert isinstance(session, InferenceSession)
    assert session.get_inputs()[0].shape == []
