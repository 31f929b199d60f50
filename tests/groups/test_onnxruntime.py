"""The backend `kernelbay-onnxruntime`. It is not installed, so these tests give it to their runtimes."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import kernelbay
import kernelbay_onnxruntime
from groups.toy import Toy, plugin, steps_of
from kernelbay import KernelbayWarning, KernelError, ModelError, UnknownOperatorError
from kernelbay.onnx import replace_onnxruntime
from onnx_helpers import assert_agrees, floats, one_node, parse, peer

INVERSE = parse("""g (float[n, 3, 3] x) => (float[n, 3, 3] y) {
    [transpose] t = Transpose<perm = [0, 2, 1]>(x)
    [square] s = MatMul(x, t)
    [invert] i = com.microsoft.Inverse(s)
    [negate] y = Neg(i)
}""")


def runtime_with(*backends):
    return kernelbay.Runtime(list(backends), threads=2, plugins={"onnxruntime": kernelbay_onnxruntime})


@pytest.fixture(scope="module")
def runtime():
    return runtime_with()


@pytest.fixture(scope="module")
def all_there():
    return runtime_with("onnxruntime")


def matrices(count):
    return {"x": floats(count, 3, 3) / 10 + np.eye(3, dtype=np.float32)}


def assert_is_one_group(model, feeds):
    explanation = model.explain(feeds)
    assert [step[0] for step in steps_of(explanation)] == ["onnxruntime"], explanation


def test_an_operator_that_we_lack_runs_there_and_the_rest_here(runtime):
    for count in (1, 4):
        model = assert_agrees(runtime, INVERSE, matrices(count))
    assert [step for step in steps_of(model.explain(matrices(2))) if step[0] != "ref"] == [
        ("onnxruntime", "invert")
    ]


@pytest.mark.parametrize("plugins", [{}, {"toy": plugin(Toy())}], ids=["alone", "beside another compiler"])
def test_without_the_package_the_refusal_names_it(plugins):
    with pytest.raises(UnknownOperatorError, match=r"com\.microsoft\.Inverse .*kernelbay-onnxruntime"):
        kernelbay.Runtime(backends=[], plugins=plugins).load(INVERSE)


def test_an_operator_that_it_lacks_too_is_refused_at_load(runtime):
    source, _ = one_node("BiasSplitGelu", [floats(1, 2, 4), floats(4)])
    with pytest.raises(UnknownOperatorError, match=r"no kernel for BiasSplitGelu on the CPU\)$"):
        runtime.load(source)


def test_a_feature_that_a_lowering_lacks_runs_there(runtime):
    inputs = [
        floats(1, 3, 16),
        floats(1, 3, 8),
        floats(1, 3, 8),
        None,
        None,
        np.int32([2]),
        np.array(3, np.int32),
    ]
    source, feeds = one_node(
        "GroupQueryAttention", inputs, outputs=3, num_heads=2, kv_num_heads=1, smooth_softmax=1
    )
    for plugins in ({}, {"toy": plugin(Toy())}):
        with pytest.raises(ModelError, match=r"no support for .*kernelbay-onnxruntime"):
            kernelbay.Runtime(backends=[], plugins=plugins).load(source)
    assert_is_one_group(assert_agrees(runtime, source, feeds), feeds)


def test_an_unknown_operator_in_a_body_reads_the_names_around_it(runtime):
    source = parse("""g (float[n, 3, 3] x, bool c) => (y) {
        s = Add(x, x)
        y = If(c) <then_branch = t () => (float[n, 3, 3] i) { i = com.microsoft.Inverse(s) },
                   else_branch = e () => (float[n, 3, 3] m) { m = Neg(s) }>
    }""")
    for condition in (True, False):
        assert_agrees(runtime, source, {**matrices(2), "c": np.array(condition)})


def test_an_unknown_operator_may_hold_a_graph(runtime):
    """GreedySearch's decoder reads a table from the graph around it. Each token gives the one after it."""
    source = parse(
        """g (int32[1, n] prompt) => (int32[1, m] tokens) <int32[1] most = {6}> {
        tokens = com.microsoft.GreedySearch<eos_token_id = 7, pad_token_id = 7, decoder = d (
            int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask,
            float[2, b, 1, p, 1] past_0
        ) => (float[b, s, 8] logits, float[2, b, 1, t, 1] present_0) {
            logits = Gather(table, input_ids)
            present_0 = Identity(past_0)
        }>(prompt, most)
    }""",
        opset=17,
    )
    table = np.roll(np.eye(8, dtype=np.float32), 1, axis=1)
    source.graph.initializer.append(numpy_helper.from_array(table, "table"))
    assert runtime.load(source).run({"prompt": np.int32([[0, 1]])})["tokens"].tolist() == [[0, 1, 2, 3, 4, 5]]


def test_it_gets_the_files_own_operators_opsets_and_functions(all_there):
    source = parse(
        """g (float[n, 200] x) => (y) {
            p = MatMul(x, w)
            a = com.microsoft.FastGelu(p)
            u = Unsqueeze<axes = [0]>(a)
            y = local.Normalised(u)
        }
        <domain: "local", opset_import: ["": 12]> Normalised (v) => (r) { r = Softmax<axis = 1>(v) }""",
        opset=11,
    )
    source.graph.initializer.append(numpy_helper.from_array(floats(200, 200) / 10, "w"))
    feeds = {"x": floats(3, 200)}
    model = assert_agrees(all_there, source, feeds)
    assert_is_one_group(model, feeds)
    assert model.verify(feeds).passed


def test_text_maps_and_tables_cross_over(all_there):
    source = parse("g (map(string, float) row) => (string[1] label, seq(map(string, float)) scores) {}")
    nodes = [
        ("DictVectorizer", ["row"], ["x"], {"string_vocabulary": ["a", "b"]}),
        (
            "LinearClassifier",
            ["x"],
            ["label", "p"],
            {"coefficients": [1.0, 0, 0, 1], "intercepts": [0.0, 0], "classlabels_strings": ["no", "yes"]},
        ),
        ("ZipMap", ["p"], ["scores"], {"classlabels_strings": ["no", "yes"]}),
    ]
    for op, inputs, outputs, attributes in nodes:
        source.graph.node.append(helper.make_node(op, inputs, outputs, domain="ai.onnx.ml", **attributes))
    feeds = {"row": {"a": 1.0, "b": 2.0}}
    model = all_there.load(source)
    label, scores = model.run(feeds).values()
    assert (label.tolist(), scores) == (["yes"], [{"no": 1.0, "yes": 2.0}])
    assert_is_one_group(model, feeds)
    assert model.verify(feeds).passed


def test_a_text_in_bytes_means_what_it_does_here(runtime, all_there):
    source = parse("g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }")
    feeds = {"x": np.array(["é".encode(), "b"], object)}
    for model in (runtime.load(source), all_there.load(source)):
        for _ in range(2):  # The second run takes a shortcut.
            assert model.run(feeds)["y"].tolist() == ["éé", "bb"]
    assert_is_one_group(model, feeds)


def test_a_matrix_that_would_crash_its_inverse_is_refused(runtime):
    model = runtime.load(parse("g (float[m, n] x) => (float[m, n] y) { y = com.microsoft.Inverse(x) }"))
    with pytest.raises(KernelError, match=r"takes square matrices, and 'x' has the shape \[2, 3\]"):
        model.run({"x": floats(2, 3)})


def test_a_model_with_a_group_can_be_quantised(runtime):
    source = parse(
        "g (float[n, 3, 3] x) => (float[n, 3, 8] y) { i = com.microsoft.Inverse(x) y = MatMul(i, w) }"
    )
    source.graph.initializer.append(numpy_helper.from_array(floats(3, 8), "w"))
    model = runtime.load(source)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model stays in float32")
        quantized = model.quantize([matrices(2), matrices(3)])
    assert [step.nodes for step in quantized.quantization.steps] == [("MatMul",)]
    feeds = matrices(2)
    np.testing.assert_allclose(quantized.run(feeds)["y"], model.run(feeds)["y"], atol=0.2)


def test_a_dtype_that_it_lacks_goes_back(all_there):
    source, feeds = one_node("Conv", [np.ones((1, 1, 3, 3)), np.ones((1, 1, 3, 3))], domain="")
    with pytest.warns(KernelbayWarning, match="Could not find an implementation for Conv"):
        assert all_there.load(source).run(feeds)["out0"].item() == 9


def test_an_output_that_it_would_give_as_bytes_goes_back(all_there):
    model = all_there.load(parse("g (float[2] x) => (y) { y = Cast<to = 17>(x) }"))
    with pytest.warns(KernelbayWarning, match="float8e4m3fn"):
        assert model.run({"x": floats(2)})["y"].dtype.name == "float8_e4m3fn"


def test_a_type_among_the_attributes_crosses_over(all_there):
    source = parse(
        "g (float[2] x) => (y) { o = Optional<type = seq(float[5])>()  y = OptionalHasElement(o) }"
    )
    model = assert_agrees(all_there, source, {"x": floats(2)})
    assert_is_one_group(model, {"x": floats(2)})


def test_large_outputs_are_not_copied_and_stay_the_callers_own(all_there):
    model = all_there.load(parse("g (float[n] x) => (y) { y = Neg(x) }"))
    results = [model.run({"x": np.full(20_000, value, np.float32)})["y"] for value in range(3)]
    del model
    assert [set(y) for y in results] == [{0}, {-1}, {-2}]
    assert all(y.flags.writeable and not y.flags.owndata for y in results)


def test_a_tuning_checks_and_times_the_whole_model(tmp_path):
    runtime = kernelbay.Runtime([], cache_dir=tmp_path, plugins={"onnxruntime": kernelbay_onnxruntime})
    runtime.load(INVERSE).tune(matrices(2), budget=0.001)
    [(signature, ranking)] = runtime.dispatcher.records.newest_rankings("group", "cpu")
    assert "nodes=4" in signature
    assert len(ranking) == 2 and all(found.seconds and found.error < 1e-5 for found in ranking)


def test_standing_in_for_onnx_runtime_does_not_recurse(runtime):
    feeds = matrices(2)
    expected = peer(INVERSE).run(None, feeds)
    with replace_onnxruntime(strict=True, runtime=runtime) as replacement:
        session = onnxruntime.InferenceSession(INVERSE.SerializeToString())
        np.testing.assert_allclose(session.run(None, feeds), expected, rtol=1e-4, atol=1e-6)
    assert [record.runs_on for record in replacement.sessions] == ["kernelbay"]


def test_its_fingerprint_is_onnx_runtimes_version():
    assert kernelbay_onnxruntime.kernelbay_fingerprint() == onnxruntime.__version__


@pytest.mark.slow
def test_the_manuals_page_runs_and_quotes_the_source(tmp_path, monkeypatch, capsys):
    source = Path(kernelbay_onnxruntime.__file__).parents[1]
    page = (Path(__file__).parents[2] / "docs" / "subgraphs.md").read_text("utf-8")
    (_, sample), *excerpts = re.findall(r'```python(?: title="(.*?)")?\n(.*?)```', page, re.DOTALL)
    installed = kernelbay.Runtime([], cache_dir=tmp_path, plugins={"onnxruntime": kernelbay_onnxruntime})
    monkeypatch.setattr(kernelbay, "runtime", installed)
    exec(sample, {})
    printed = capsys.readouterr().out
    assert "[[0.5 ]\n [0.25]]" in printed and re.search(r"invert +onnxruntime/kernelbay.Group/", printed)
    assert excerpts and all(text in (source / name).read_text("utf-8") for name, text in excerpts)


LAZY = """
import os, sys
import kernelbay, kernelbay_onnxruntime
runtime = kernelbay.Runtime([], plugins={"onnxruntime": kernelbay_onnxruntime})
runtime.run("Add", [[1.0], [2.0]])
assert "onnx" not in sys.modules
runtime.load("plain.onnx").run({"x": [1.0]})
assert "onnxruntime" not in sys.modules and "ORT_DISABLE_TELEMETRY" not in os.environ

class Watch:
    def find_spec(self, name, path, target):
        if name == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(3)

sys.meta_path.insert(0, Watch())
runtime.load("inverse.onnx")
assert "onnxruntime" in sys.modules
"""
FORKING = """
import os, signal, sys
import numpy as np
import kernelbay, kernelbay_onnxruntime
model = kernelbay.Runtime([], threads=2, plugins={"onnxruntime": kernelbay_onnxruntime}).load("inverse.onnx")
feeds = {"x": np.tile(np.eye(3, dtype=np.float32), (100, 1, 1))}
model.run(feeds)
if os.fork() == 0:
    signal.alarm(120)
    assert (model.run(feeds)["y"] == -feeds["x"]).all()
    del model
    sys.exit(0)
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.slow
def test_onnx_runtime_is_imported_only_when_needed_and_then_without_telemetry(tmp_path):
    run_script(LAZY, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_a_group_and_can_exit(tmp_path):
    run_script(FORKING, tmp_path)


def run_script(script, tmp_path):
    (tmp_path / "plain.onnx").write_bytes(parse("g (float[1] x) => (y) { y = Neg(x) }").SerializeToString())
    (tmp_path / "inverse.onnx").write_bytes(INVERSE.SerializeToString())
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    folders = [str(Path(kernelbay_onnxruntime.__file__).parents[1]), environment.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(folders)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
