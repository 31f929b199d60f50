"""No option that changes the result is ignored, wherever and whenever the options were made."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import kernelbay
from dropin.models import ADD, X, model, with_external_weights
from kernelbay.onnx import InferenceSession, SessionOptions, UnsupportedSessionError, replace_onnxruntime
from onnx_helpers import parse

value_of = onnxruntime.OrtValue.ortvalue_from_numpy
W = value_of(np.float32([100, 200]))
EXTERNAL = np.arange(64, dtype=np.float32)
EXTERNAL_VALUE = value_of(EXTERNAL)
EXTERNAL_FILE = bytes(8) + EXTERNAL.tobytes()

ADDING_EXTERNAL_WEIGHTS = {
    "values": lambda options: options.add_external_initializers(["w"], [EXTERNAL_VALUE]),
    "files": lambda options: options.add_external_initializers_from_files_in_memory(
        ["weights.bin"], [EXTERNAL_FILE], [len(EXTERNAL_FILE)]
    ),
}


@pytest.fixture(params=["own options", "during", "before", "during an earlier one", "not replaced"])
def session_with(request, ref):
    """Makes a session on Kernelbay, from options that a function fills in."""

    def make(source, fill):
        options = SessionOptions() if request.param == "own options" else onnxruntime.SessionOptions()
        if request.param == "during an earlier one":
            with replace_onnxruntime():
                options = onnxruntime.SessionOptions()
        if request.param != "during":
            fill(options)
        if request.param in ("own options", "not replaced"):
            return InferenceSession(source, options, runtime=ref)
        with replace_onnxruntime(strict=True, runtime=ref):
            if request.param == "during":
                options = onnxruntime.SessionOptions()
                fill(options)
            return onnxruntime.InferenceSession(source, options)

    make.can_read_everything = request.param in ("own options", "during")
    return make


def test_added_initializers_are_used(session_with, capfd):
    def fill(options):
        options.add_initializer("w", W)
        options.add_initializer("of another model", W)

    assert session_with(ADD, fill).run(None, {"x": X})[0].tolist() == [[101, 198]]
    assert capfd.readouterr() == ("", "")


def test_added_initializers_of_other_types_and_in_subgraphs(session_with):
    source = model("""g (bool c, int64[2] x) => (int64[2] y) {
        y = If(c) <then_branch = t () => (int64[2] a) <int64[2] w = {1, 2}> { a = Add(x, w) },
                   else_branch = e () => (int64[2] b) { b = Neg(x) }> }""")
    value, feeds = value_of(np.int64([7, 8])), {"c": np.array(True), "x": np.int64([0, 0])}
    session = session_with(source, lambda options: options.add_initializer("w", value))
    assert session.run(None, feeds)[0].tolist() == [7, 8]


@pytest.mark.parametrize("fill", ADDING_EXTERNAL_WEIGHTS.values(), ids=ADDING_EXTERNAL_WEIGHTS)
def test_external_weights_are_used_or_refused(session_with, fill, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(with_external_weights())
    (tmp_path / "weights.bin").write_bytes(bytes(len(EXTERNAL_FILE)))
    feeds = {"x": np.zeros(64, np.float32)}
    for source in (path, path.read_bytes()):
        if session_with.can_read_everything:
            assert session_with(source, fill).run(None, feeds)[0].tolist() == EXTERNAL.tolist()
        else:
            with pytest.raises(UnsupportedSessionError, match="cannot be read back"):
                session_with(source, fill)
    assert not session_with(path, lambda options: None).run(None, feeds)[0].any()


@pytest.mark.parametrize("fill", ADDING_EXTERNAL_WEIGHTS.values(), ids=ADDING_EXTERNAL_WEIGHTS)
def test_options_that_cannot_be_read_stay_on_onnx_runtime(fill):
    options = onnxruntime.SessionOptions()
    fill(options)
    with replace_onnxruntime(), pytest.warns(kernelbay.KernelbayWarning, match="cannot be read back"):
        session = onnxruntime.InferenceSession(with_external_weights(), options)
    assert session.run(None, {"x": np.zeros(64, np.float32)})[0].tolist() == EXTERNAL.tolist()


def test_free_dimensions_are_fixed(session_with):
    proto = parse("g (float[n,m,k] x) => (float[n,m,k] y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"

    def fill(options):
        options.add_free_dimension_override_by_name("n", 1)
        options.add_free_dimension_override_by_denotation("data_channel", 3)

    session = session_with(proto.SerializeToString(), fill)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [1, 3, "k"]
    assert session.run(None, {"x": np.ones((1, 3, 2), np.float32)})[0].sum() == -6
    with pytest.raises(InvalidArgument, match=r"takes the shape \[1, 3, 'k'\]"):
        session.run(None, {"x": np.ones((2, 3, 2), np.float32)})


def test_config_entries_about_onnx_runtimes_workings_are_passed_over(session_with):
    def fill(options):
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.set_denormal_as_zero", "0")
        options.add_session_config_entry("session.load_model_format", "ONNX")

    session = session_with(ADD, fill)
    assert session.run(None, {"x": X})[0].tolist() == [[11, 18]]
    assert session.get_session_options().get_session_config_entry("session.load_model_format") == "ONNX"


def test_a_config_entry_that_changes_the_model_is_refused(session_with, tmp_path):
    key = "session.model_external_initializers_file_folder_path"
    with pytest.raises(UnsupportedSessionError, match=key):
        session_with(ADD, lambda options: options.add_session_config_entry(key, str(tmp_path)))


def test_kernelbays_session_says_what_it_does_not_do(ref, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    with pytest.warns(kernelbay.KernelbayWarning, match="optimized_model_filepath"):
        InferenceSession(ADD, options, runtime=ref)
    assert not list(tmp_path.iterdir()) and options.optimized_model_filepath


def test_a_probe_leaves_no_file(ref, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.collect_node_memory_stats_to_file", "stats.csv")
    with pytest.raises(UnsupportedSessionError, match=r"stats\.csv"):
        InferenceSession(ADD, options, runtime=ref)
    assert not list(tmp_path.iterdir())


def test_an_adapter_in_the_run_options_is_not_ignored(replaced, ref, tmp_path):
    source = model("g (float[1,2] x, float[2] w) => (float[1,2] y) <float[2] w = {0, 0}> { y = Add(x, w) }")
    contents, path = onnxruntime.AdapterFormat(), str(tmp_path / "adapter.onnx_adapter")
    contents.set_parameters({"w": W})
    contents.export_adapter(path)
    adapter, options = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
    adapter.Load(path)
    options.add_active_adapter(adapter)
    with pytest.raises(UnsupportedSessionError, match="LoRA"):
        InferenceSession(source, runtime=ref).run(None, {"x": X}, options)
    with pytest.warns(kernelbay.KernelbayWarning, match="LoRA"):
        assert onnxruntime.InferenceSession(source).run(None, {"x": X}, options)[0].tolist() == [[101, 198]]
