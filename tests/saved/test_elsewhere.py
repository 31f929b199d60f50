"""What a saved model keeps, and how it runs where its plans do not hold."""

import json
import platform
import sys
import warnings

import numpy as np
import pytest

import kernelbay
from kernelbay import KernelbayWarning, Runtime, UnknownOperatorError, version
from kernelbay.ops import Input, OpDefinition
from kernelbay_numba import code_store
from onnx_helpers import floats, parse
from saved_helpers import (
    assert_same,
    ids,
    in_new_process,
    network,
    run_without_compiler,
    sections_of,
    with_weights,
)

pytestmark = pytest.mark.filterwarnings("error")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names levels of x86-64")


def assert_planned_afresh(runtime, path, model, cause):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        loaded = runtime.load_saved(path)
        for feeds in (ids(), ids(), ids(3, 7)):
            assert_same(loaded.run(feeds), model.run(feeds), 1e-5)
    (warning,) = given
    assert warning.category is KernelbayWarning and warning.filename == __file__
    assert "planned afresh" in str(warning.message) and cause in str(warning.message)
    return loaded


def test_a_later_release_plans_afresh(runtime, model, path, monkeypatch):
    monkeypatch.setattr(version, "__version__", "10.0.0")
    loaded = assert_planned_afresh(runtime, path, model, "and this is 10.0.0")
    assert loaded.fallbacks == []
    loaded.save(path, ids())
    assert_same(runtime.load_saved(path).run(ids()), model.run(ids()))


def test_a_changed_backend_plans_afresh(runtime, model, path, monkeypatch):
    monkeypatch.setattr(code_store, "fingerprint", lambda: "edited")
    assert_planned_afresh(runtime, path, model, "another version of the backend 'numba'")


def test_another_system_plans_afresh(runtime, model, path, monkeypatch):
    monkeypatch.setattr("kernelbay.saved.builds.sys", type("sys", (), {"platform": "sunos5"}))
    assert_planned_afresh(runtime, path, model, "this system is sunos5")


def test_without_the_numba_backend_it_runs_on_the_reference(model, path, monkeypatch):
    loaded = assert_planned_afresh(Runtime(backends=["ref"]), path, model, "backend 'numba'")
    assert loaded.fallbacks
    monkeypatch.setitem(sys.modules, "kernelbay_numba.code_store", None)
    assert_planned_afresh(Runtime(), path, model, "'numba', which is not installed")


@on_x86
@pytest.mark.slow
def test_a_lesser_processor_plans_afresh(model, path):
    script = """
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        model = kernelbay.runtime.load_saved("model.kbay")
        np.savez("outputs.npz", **model.run({"ids": np.arange(18).reshape(2, 9)}))
    (warning,) = given
    print(warning.message)
    """
    printed = in_new_process(script, path.parent, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert f"its code is for {code_store.levels()[0]}, and this processor is x86-64." in printed
    assert_same(dict(np.load(path.parent / "outputs.npz")), model.run(ids()), 1e-5)


@on_x86
@pytest.mark.slow
def test_a_file_for_several_levels_serves_each_and_any_better_machine(runtime, model, path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    model.save(path, ids(), levels=["x86-64", code_store.levels()[0], "aarch64"])
    assert_same(run_without_compiler(path, ids()), model.run(ids()))
    assert_same(run_without_compiler(path, ids(), **generic), model.run(ids()), 1e-5)

    model.save(path, ids(), levels=["x86-64"])
    assert_same(run_without_compiler(path, ids()), model.run(ids()), 1e-5)
    script = (
        "kernelbay.runtime.load_saved('model.kbay').run({'ids': [[0] * 9] * 2})"  # A list is planned for.
    )
    in_new_process(script, path.parent, ("numba", "onnx"), KERNELBAY_CACHE_DIR=path / "cache")

    model.save(path, ids(), levels=["aarch64"])
    assert_planned_afresh(runtime, path, model, "its code is for aarch64")


@on_x86
@pytest.mark.slow
def test_a_runtime_at_a_level_saves_for_that_level(runtime, path):
    runtime.at_level("x86-64-v2").load(network()).save(path, ids())
    plans = json.loads(path.read_bytes()[sections_of(path)["plans"]])
    assert [build["level"] for build in plans["builds"]] == ["x86-64-v2"]


def plugin(**offers):
    hooks = {
        f"kernelbay_{name}": staticmethod(kernelbay.hookimpl(lambda o=o: o)) for name, o in offers.items()
    }
    return type("Plugin", (), hooks)()


class InPython(kernelbay.Kernel):
    """A third party's product, whose pack means nothing outside its process."""

    op = "MatMul"
    priority = 500

    def __init__(self):
        self.handles = []

    def prepare(self, call, record, context):
        self.handles.append(call.input(1).value)
        return len(self.handles) - 1

    def run(self, launch, inputs, outputs, context):
        np.matmul(inputs[0], self.handles[launch], out=outputs[0])


def test_a_python_kernel_is_prepared_again_or_done_without(runtime, model, tmp_path):
    path = tmp_path / "model.kbay"
    original = Runtime(plugins={"mine": plugin(kernels=[InPython()])}).load(network())
    original.save_pins(tmp_path / "pins.json", ids())
    original.runtime.load(network(), pins=tmp_path / "pins.json").save(path, ids())

    again = InPython()
    loaded = Runtime(plugins={"mine": plugin(kernels=[again])}).load_saved(path)
    assert_same(loaded.run(ids()), original.run(ids()))
    assert len(again.handles) == 2
    assert_planned_afresh(runtime, path, model, "the backend 'mine', which is not installed")
    edited = Runtime(plugins={"mine": plugin(kernels=[InPython()], fingerprint="2")})
    assert_planned_afresh(edited, path, model, "another version of the backend 'mine'")


def test_an_operator_that_went_with_its_plugin_is_named(runtime, tmp_path):
    twice = OpDefinition(
        "Twice", [Input("X", ("float32",))], domain="local", infer=lambda x: x, reference=lambda x: 2 * x
    )
    mine = plugin(ops=[twice])
    source = parse("g (float[3] x) => (float[3] y) { y = local.Twice(x) }")
    Runtime(plugins={"mine": mine}).load(source).save(tmp_path / "m.kbay")
    with pytest.raises(UnknownOperatorError, match=r"local\.Twice"):
        runtime.load_saved(tmp_path / "m.kbay")
    printed = error_without_onnx(tmp_path)
    assert "local.Twice" in printed and "onnx" not in printed


def test_an_operator_that_only_onnx_defines_says_so(tmp_path):
    text = "g (float[1, 2, 4] x, float[2, 1, 3] w) => (y, state) { y, state = CausalConvWithState(x, w) }"
    Runtime(backends=["ref"]).load(parse(text, opset=29)).save(tmp_path / "m.kbay")
    printed = error_without_onnx(tmp_path)
    assert "CausalConvWithState" in printed and "the package onnx may define them" in printed


def error_without_onnx(folder):
    script = """
    try:
        kernelbay.runtime.load_saved("m.kbay").run({})
    except kernelbay.UnknownOperatorError as error:
        print(error)
    """
    return in_new_process(script, folder, uninstalled=["onnx"])


def test_it_keeps_its_backends_its_disabled_rules_and_its_pins(runtime, tmp_path):
    path = tmp_path / "m.kbay"

    def kernels(model):
        return [step.choice.chosen.id for step in model.explain(ids()).steps]

    on_the_reference = Runtime(backends=["ref"]).load(network())
    relu = next(kernel for kernel in kernels(on_the_reference) if "Relu" in kernel)
    rules = runtime.load(network()).rules
    seen = [kernels(runtime.load(network()))]
    for original in (
        on_the_reference,
        runtime.load(network(), disable=rules),
        runtime.load(network(), pins={"hidden": relu}),
    ):
        original.save(path, ids())
        assert kernels(runtime.load_saved(path)) == kernels(original)
        assert kernels(original) not in seen
        seen.append(kernels(original))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"precision": "high"}, {"weights": "bfloat16"}, {"weights": "int8"}])
def test_it_keeps_its_precision_and_its_rounded_weights(runtime, tmp_path, options):
    source = with_weights("g (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=(512, 512))
    original = Runtime(threads=2, **options).load(source)
    saved_for, other = {"x": floats(64, 512)}, {"x": floats(70, 512)}
    original.save(tmp_path / "m.kbay", saved_for)
    loaded = runtime.load_saved(tmp_path / "m.kbay")
    for feeds in (saved_for, other):
        assert_same(loaded.run(feeds), original.run(feeds))
    assert {name: getattr(loaded.runtime, name) for name in options} == options

    runtime.load(source).save(tmp_path / "m.kbay", saved_for)
    assert_same(original.runtime.load_saved(tmp_path / "m.kbay").run(other), runtime.load(source).run(other))


@pytest.mark.slow
def test_it_keeps_its_tuning_and_stores_none_of_it(tmp_path):
    def choices(model):
        return [
            (step.choice.chosen.id, step.choice.chosen.record, step.choice.source)
            for step in model.explain(ids()).steps
        ]

    tuned = Runtime(threads=2, cache_dir=tmp_path / "here").load(network())
    tuned.tune(ids())
    assert any(source == "stored record" for _, _, source in choices(tuned))
    tuned.save(tmp_path / "m.kbay", ids())
    elsewhere = Runtime(threads=2, cache_dir=tmp_path / "there")
    loaded = elsewhere.load_saved(tmp_path / "m.kbay")
    assert_same(loaded.run(ids()), tuned.run(ids()))
    assert choices(loaded) == choices(tuned)
    loaded.save(tmp_path / "again.kbay", ids())
    assert choices(elsewhere.load_saved(tmp_path / "again.kbay")) == choices(tuned)
    assert all(source != "stored record" for _, _, source in choices(elsewhere.load(network())))
    assert not (tmp_path / "there" / "records.sqlite").exists()
