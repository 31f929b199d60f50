"""A loaded model gives the answers of the one that was saved, with as little as possible at hand."""

import gc
import platform
import re
import shlex
import sys
import threading
import weakref
from collections import UserDict
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kernelbay
from kernelbay import ArgumentError, DTypeError, KernelbayWarning, OutOfRangeError, RunCancelled, Runtime
from kernelbay.cli import main
from onnx_helpers import floats, parse
from saved_helpers import assert_same, ids, in_new_process, run_without_compiler, with_weights

pytestmark = pytest.mark.filterwarnings("error")


def test_it_is_a_model_like_the_one_that_was_saved(runtime, model, path):
    loaded = runtime.load_saved(path)
    assert isinstance(loaded, kernelbay.Model)
    assert (loaded.inputs, loaded.outputs, loaded.about) == (model.inputs, model.outputs, model.about)
    assert_same(loaded.run(ids()), model.run(ids()))
    assert loaded.rules == model.rules
    chosen = [[step.choice.chosen.id for step in own.explain(ids()).steps] for own in (loaded, model)]
    assert chosen[0] == chosen[1]
    assert loaded.verify(ids()).passed
    assert loaded.fallbacks == []
    assert not hasattr(loaded, "nothing")


def test_saved_shapes_need_no_compiler_no_planner_and_no_folder(model, path):
    script = """
    model = kernelbay.Runtime(threads=2).load_saved("model.kbay")
    np.save("y.npy", model.run({"ids": np.arange(18).reshape(2, 9)})["y"])
    print(*sys.modules)
    """
    imported = set(in_new_process(script, path.parent, KERNELBAY_CACHE_DIR=path.parent / "cache").split())
    np.testing.assert_array_equal(np.load(path.parent / "y.npy"), model.run(ids())["y"])
    assert not imported & {"numba", "onnx", "pluggy", "kernelbay.planning", "kernelbay.ops.standard"}
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        assert "llvmlite" not in imported
    assert not (path.parent / "cache").exists()


@pytest.mark.parametrize("threads", [1, pytest.param(3, marks=pytest.mark.slow), 64])
def test_any_number_of_threads_runs_with_numba_and_onnx_uninstalled(model, path, threads):
    assert_same(run_without_compiler(path, ids(), threads), model.run(ids()), 1e-6)


def test_feeds_and_outputs_are_taken_as_any_model_takes_them(runtime, model, path):
    loaded = runtime.load_saved(path)
    expected = model.run(ids())
    by_columns = np.asfortranarray(ids()["ids"])
    for feeds in (UserDict(ids()), {"ids": by_columns}, {"ids": ids()["ids"].tolist()}):
        assert_same(loaded.run(feeds), expected)
    assert list(loaded.run(ids(), ["hidden", "y"])) == ["hidden", "y"]
    assert_same(loaded.run(ids(), ["y"]), {"y": expected["y"]})
    with pytest.raises(RunCancelled):
        loaded.run(ids(), should_stop=lambda: True)
    with pytest.raises(DTypeError, match="int32"):
        loaded.run({"ids": ids()["ids"].astype(np.int32)})
    with pytest.raises(ArgumentError, match="no input 'mask'"):
        loaded.run(ids() | {"mask": by_columns})
    with pytest.raises(ArgumentError, match="no output 'z'"):
        loaded.run(ids(), ["y", "z"])


def test_outputs_are_the_callers_own_and_threads_share_the_model(runtime, model, path):
    loaded = runtime.load_saved(path)
    feeds = [{"ids": (ids()["ids"] + shift) % 50} for shift in range(4)]
    results = [[] for _ in feeds]

    def work(number):
        results[number] = [loaded.run(feeds[number]) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for own, outputs in zip(feeds, results):
        assert len(outputs) == 50
        for output in outputs:
            assert_same(output, model.run(own))
            assert output["y"].flags.writeable and output["y"].flags.owndata


def test_a_failed_step_raises_what_it_would_have_before_saving(runtime, model, path):
    feeds = {"ids": ids()["ids"] + 40}
    with pytest.raises(OutOfRangeError) as before:
        model.run(feeds)
    loaded = runtime.load_saved(path)
    with pytest.raises(OutOfRangeError) as after:
        loaded.run(feeds)
    assert str(after.value) == str(before.value)
    assert_same(loaded.run(ids()), model.run(ids()))


def test_other_shapes_run_on_the_files_packed_weights(runtime, model, path):
    loaded = runtime.load_saved(path)
    assert_same(loaded.run(ids(3, 7)), model.run(ids(3, 7)))
    packs = loaded._resources.planning.packs.in_use()
    assert len(packs) == 2
    assert all(np.shares_memory(pack.prepared.array, loaded._file.section("weights")) for pack in packs)


@pytest.mark.slow
def test_other_shapes_compile_what_they_need_or_else_use_the_reference(model, path):
    script = """
    model = kernelbay.Runtime(threads=2).load_saved("model.kbay")
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        model.run({"ids": np.zeros((1, 1), np.int64)})
        np.savez("outputs.npz", **model.run({"ids": np.zeros((1, 1), np.int64)}))
    print([str(warning.message) for warning in given], "onnx" in sys.modules)
    """
    for uninstalled in ([], ["numba", "onnx"], ["numba", "llvmlite", "onnx"]):
        printed = in_new_process(script, path.parent, uninstalled, KERNELBAY_CACHE_DIR=path.parent / "cache")
        assert printed.count("runs on the reference") == (1 if uninstalled else 0)
        assert printed.endswith("False\n")
        assert_same(dict(np.load(path.parent / "outputs.npz")), model.run(ids(1, 1)), 1e-5)


def test_feeds_are_one_set_a_list_or_none_for_samples(runtime, model, tmp_path):
    path = tmp_path / "model.kbay"
    for given, saved_for in ((None, [model.sample_feeds()]), ([ids(), ids(3, 7)], [ids(), ids(3, 7)])):
        model.save(str(path), given)
        loaded = runtime.load_saved(str(path))
        for feeds in saved_for:
            assert_same(loaded.run(feeds), model.run(feeds))
        assert "graph" not in vars(loaded), "it was planned again"


def test_a_plan_that_follows_an_inputs_values_serves_only_those(runtime, tmp_path):
    model = runtime.load(
        parse("g (float[12] x, int64[2] shape) => (float[a, b] y) { r = Reshape(x, shape) y = Relu(r) }")
    )
    x = floats(12)
    model.save(tmp_path / "m.kbay", {"x": x, "shape": np.array([3, 4])})
    loaded = runtime.load_saved(tmp_path / "m.kbay")
    for shape in ((3, 4), (2, 6)):
        assert_same(loaded.run({"x": x, "shape": np.array(shape)}), {"y": np.maximum(x, 0).reshape(shape)})


STAGES = """
g (float[4, 16] x, bool flag, int64 turns) => (float[4, 16] y, int64[2, n] positive, float[2] constant) {
    chosen = If(flag) <
        then_branch = yes () => (float[4, 16] a) { a = MatMul(x, w) },
        else_branch = no () => (float[4, 16] b) { b = Relu(x) }
    >
    y = Loop(turns, , chosen) <body = b (int64 i, bool go, float[4, 16] h) => (bool on, float[4, 16] next) {
        on = Identity(go)
        product = MatMul(h, w)
        next = Tanh(product)
    }>
    kept = Relu(y)
    positive = NonZero(kept)
    constant = Constant <value = float[2] {1, 2}> ()
}"""


@pytest.mark.slow
def test_branches_loops_and_shapes_from_data_need_no_compiler(runtime, tmp_path):
    model = runtime.load(with_weights(STAGES, w=(16, 16)))
    feed_sets = [{"x": floats(4, 16), "flag": np.array(flag), "turns": np.array(3)} for flag in (True, False)]
    model.save(tmp_path / "m.kbay", feed_sets)
    for feeds in feed_sets:
        assert_same(run_without_compiler(tmp_path / "m.kbay", feeds), model.run(feeds))


def test_the_policy_on_fallbacks_is_the_loading_runtimes(model, tmp_path):
    Runtime(backends=["ref"]).load(parse("g (float[3] x) => (float[3] y) { y = Relu(x) }")).save(
        tmp_path / "m.kbay"
    )
    loaded = Runtime(backends=["ref"], fallback="warn").load_saved(tmp_path / "m.kbay")
    with pytest.warns(KernelbayWarning, match="Relu"):
        loaded.run({"x": floats(3)})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("feeds", [ids(), ids(3, 7)])
def test_the_file_is_mapped_for_as_long_as_the_model_lives(runtime, path, feeds):
    gc.disable()
    try:
        loaded = runtime.load_saved(path)
        outputs = loaded.run(feeds)
        (mapping,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
        assert mapping.split()[1] == "r--s"
        reference = weakref.ref(loaded)
        del loaded
        assert reference() is None
        assert str(path) not in Path("/proc/self/maps").read_text()
        assert np.isfinite(outputs["y"]).all()
    finally:
        gc.enable()


@pytest.mark.slow
def test_the_manuals_samples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "saved-models.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(
        with_weights("g (float[batch, 4] x) => (y) { y = Relu(x) }").SerializeToString()
    )
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["outputs"]["y"].shape == (8, 4)
    commands = re.findall(r"^kernelbay (.*)", page, re.MULTILINE)
    assert len(commands) == 3
    for command in commands:
        result = CliRunner().invoke(main, shlex.split(command, comments=True))
        assert result.exit_code == 0, result.output
