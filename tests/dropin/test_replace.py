"""`replace_onnxruntime`: whom it reaches, and what stays on ONNX Runtime."""

import pickle
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedEarly

import kernelbay
from dropin.models import ADD, GATHER, INVERSE, SQUARE, UNKNOWN, UNKNOWN_NODE, X, model
from kernelbay.onnx import InferenceSession, UnsupportedSessionError, peer, replace_onnxruntime, source

pytestmark = pytest.mark.filterwarnings("error::kernelbay.KernelbayWarning")


class Picklable(ImportedEarly):
    """A subclass from before any replacement, like insightface's."""

    def __init__(self, content, **options):
        super().__init__(content, **options)
        self.model = content

    def __getstate__(self):
        return self.model, self.get_providers()

    def __setstate__(self, state):
        self.__init__(state[0], providers=state[1])

    def add(self, x):
        return super().run(None, {"x": x})[0].tolist()


@contextmanager
def one_warning(match):
    with pytest.warns(kernelbay.KernelbayWarning, match=match) as caught:
        yield
    assert [warning.filename for warning in caught if warning.category is kernelbay.KernelbayWarning] == [
        __file__
    ]


def test_it_reaches_every_import_and_subclass_and_is_undone(ref):
    existing = ImportedEarly(ADD)
    with replace_onnxruntime(runtime=ref) as replacement:

        class Late(onnxruntime.InferenceSession):
            pass

        replace_onnxruntime().undo()  # an inner use leaves the outer one standing
        kinds = [onnxruntime.InferenceSession, ImportedEarly, Picklable, Late]
        sessions = [kind(ADD) for kind in kinds]
        existing.set_providers(["CPUExecutionProvider"])
    for kind, session in zip(kinds, sessions):
        session.set_providers(["CPUExecutionProvider"])
        assert type(session) is kind and isinstance(session, InferenceSession)
        assert isinstance(session, onnxruntime.InferenceSession)
        assert session.run(None, {"x": X})[0].tolist() == [[11, 18]]
    assert sessions[2].add(X) == [[11, 18]] and sessions[2].model == ADD
    assert [record.runs_on for record in replacement.sessions] == ["kernelbay"] * 4
    for session in (existing, *(kind(ADD) for kind in kinds)):
        assert not isinstance(session, InferenceSession) and not hasattr(session, "runtime")
        binding = onnxruntime.IOBinding(session)
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [[11, 18]]


def test_a_subclass_that_could_be_pickled_still_can(replaced):
    copy = pickle.loads(pickle.dumps(Picklable(ADD)))
    assert isinstance(copy, InferenceSession) and copy.add(X) == [[11, 18]]


def test_a_replaced_session_has_onnx_runtimes_attributes_and_no_others(ref):
    with replace_onnxruntime():
        ours = ImportedEarly(ADD, runtime=ref)
    assert vars(ours).keys() == vars(ImportedEarly(ADD)).keys() and ours.runtime is ref


IN_A_SUBGRAPH = model(f"""g (float[2,2] x) => (float[2,2] z) <bool c = {{1}}> {{
    z = If(c) <then_branch = t () => (float[2,2] y) {{ {UNKNOWN_NODE} }},
               else_branch = e () => (float[2,2] b) {{ b = Neg(x) }}> }}""")


@pytest.mark.parametrize("content", [UNKNOWN, IN_A_SUBGRAPH], ids=["graph", "subgraph"])
def test_an_unknown_operator_stays_on_onnx_runtime(replaced, content, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with one_warning(r"model\.onnx' runs on ONNX Runtime.*Inverse"):
        session = Picklable(path)
        assert session.add(SQUARE) == session.add(SQUARE) == INVERSE
    Picklable(ADD)
    first, second = replaced.sessions
    assert (first.path, first.runs_on) == (str(path), "onnxruntime") and "Inverse" in first.reason
    assert (second.path, second.runs_on, second.reason) == (None, "kernelbay", "")
    assert not isinstance(session, InferenceSession)


def test_strict_asks_for_an_error_instead(tmp_path, capsys):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    with replace_onnxruntime(strict=True) as replacement:
        with pytest.raises(kernelbay.UnknownOperatorError, match="Inverse"):
            ImportedEarly(UNKNOWN)
        with pytest.raises(UnsupportedSessionError, match="optimized_model_filepath"):
            ImportedEarly(ADD, options)
    assert replacement.sessions == [] and capsys.readouterr().out == "" and not list(tmp_path.iterdir())


def test_an_optimised_file_is_written_and_an_ort_file_is_read(replaced, tmp_path):
    options, path = onnxruntime.SessionOptions(), tmp_path / "model.ort"
    options.optimized_model_filepath = str(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with one_warning("optimized_model_filepath"):
        ImportedEarly(ADD, options)
    for given in (path, path.read_bytes()):
        with one_warning(r"\.ort format"):
            assert Picklable(given).add(X) == [[11, 18]]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_custom_operator_library_stays_on_onnx_runtime(replaced, tmp_path):
    library, code = (
        tmp_path / "libnothing.so",
        "void *RegisterCustomOps(void *options, void *api) { return 0; }",
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=code, text=True, check=True)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library))
    with one_warning("libnothing.so"):
        assert Picklable(ADD, sess_options=options).add(X) == [[11, 18]]


def test_flushing_denormals_stays_on_onnx_runtime():
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # Strictly, since ONNX Runtime would set this thread's mode for the rest of the tests.
    with replace_onnxruntime(strict=True), pytest.raises(UnsupportedSessionError, match="denormal"):
        ImportedEarly(ADD, options)


def test_a_seed_for_random_operators_stays_on_onnx_runtime(replaced):
    onnxruntime.set_seed(1)
    assert isinstance(ImportedEarly(ADD), InferenceSession)
    with one_warning("set_seed"):
        ImportedEarly(model("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }"))


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_onnx_runtime_has_stays_there(replaced, monkeypatch):
    gpu, cpu = ("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"
    for providers in ([gpu, cpu], onnxruntime.get_available_providers()):
        assert isinstance(ImportedEarly(ADD, providers=providers), InferenceSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [gpu[0], cpu])
    session = Picklable(ADD, providers=[cpu, gpu])
    assert isinstance(session, InferenceSession)
    with one_warning("CUDAExecutionProvider"):
        session.set_providers([gpu, cpu])
    assert session.add(X) == [[11, 18]] and replaced.sessions[-1].runs_on == "onnxruntime"
    with one_warning("CUDAExecutionProvider"):
        assert not isinstance(ImportedEarly(ADD, providers=[gpu, cpu]), InferenceSession)


@pytest.fixture
def refusing():
    """A runtime that loads any model and refuses each node when it is first run."""
    return kernelbay.Runtime(["ref"], fallback="raise")


def by_run(session):
    return session.run(None, {"x": X})[0]


def by_values(session):
    return session.run_with_ort_values(None, {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X)})[0].numpy()


def by_binding(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == binding.copy_outputs_to_cpu()[0].tolist()
    return binding.get_outputs()[0].numpy()


def by_buffers(session):
    binding, y = session.io_binding(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    return y


@pytest.mark.parametrize("run", [by_run, by_values, by_binding, by_buffers])
def test_a_session_that_is_refused_at_its_first_run_moves(refusing, run):
    weights = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([100, 200]))
    with replace_onnxruntime(runtime=refusing) as replacement:
        options = onnxruntime.SessionOptions()
        options.add_initializer("w", weights)
        session = ImportedEarly(ADD, options)
    assert isinstance(session, InferenceSession)
    with one_warning("Add"):
        assert run(session).tolist() == run(session).tolist() == [[101, 198]]
    assert replacement.sessions[0].runs_on == "onnxruntime" and not isinstance(session, InferenceSession)

    with replace_onnxruntime(strict=True, runtime=refusing), pytest.raises(kernelbay.NoKernelError):
        run(ImportedEarly(ADD))


def test_a_result_that_only_onnx_runtime_can_wrap_moves_the_session(replaced):
    session = ImportedEarly(model("g (float[1,2] x) => (seq(float[1,2]) y) { y = SequenceConstruct(x, x) }"))
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    with one_warning("sequences"):
        session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].is_tensor_sequence()


def test_a_move_never_loads_another_model(refusing, tmp_path, monkeypatch):
    path, other = tmp_path / "model.onnx", model("g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
    path.write_bytes(ADD)
    with replace_onnxruntime(runtime=refusing):
        kept = Picklable(path)
        monkeypatch.setattr(source, "SMALL_FILE", 0)
        too_large_to_keep = Picklable(path)
        options = onnxruntime.SessionOptions()
        with_options = Picklable(ADD, sess_options=options)
    path.write_bytes(other)
    weights = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([100, 200]))
    options.add_initializer("w", weights)
    with one_warning("Add"):
        assert kept.add(X) == [[11, 18]]
    with pytest.raises(kernelbay.NoKernelError, match="has changed or gone"):
        too_large_to_keep.add(X)
    with pytest.raises(kernelbay.NoKernelError, match="options have changed"):
        with_options.add(X)


def test_bad_data_moves_nothing_and_loads_the_model_at_most_once(replaced, monkeypatch):
    session, loads, load = ImportedEarly(GATHER), [], peer.their_session
    monkeypatch.setattr(peer, "their_session", lambda *args: loads.append(args) or load(*args))
    for indices in (np.int32([0]), np.int64([[0]]), np.int64([5]), np.int64([77]), np.int64([-9])):
        with pytest.raises(kernelbay.KernelbayError):
            session.run(None, {"i": indices})
    assert len(loads) == 1 and isinstance(session, InferenceSession)
    assert session.run(None, {"i": np.int64([1])})[0].tolist() == [20]


def test_the_manuals_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "onnxruntime.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert isinstance(names["session"], InferenceSession)


def test_a_model_that_both_refuse_prints_nothing(replaced, tmp_path, capsys):
    for given in (tmp_path / "missing.onnx", b"junk"):
        with pytest.raises(kernelbay.ModelError, match="ONNX Runtime refuses it too"):
            onnxruntime.InferenceSession(given)
    assert capsys.readouterr().out == ""
