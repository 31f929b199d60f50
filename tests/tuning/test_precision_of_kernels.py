"""A third party's kernel competes at precision "high", and never serves a caller who did not accept that."""

import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import kernelbay
from graph.helpers import model_of
from kernelbay.onnx import InferenceSession, SessionOptions
from kernelbay.testing import checks
from tuning.rivals import Clock, plugin

HALF = "mine/MatMul/cpu/float32/plain/rounding"
RANDOM = np.random.default_rng(0)
A = RANDOM.standard_normal((8, 64), np.float32)
B = RANDOM.standard_normal((64, 64), np.float32)
LAYERS = "g (float[8, 64] x) => (y) { p = MatMul(x, w) h = Relu(p) y = MatMul(h, w) }"


def rounding(dtype=np.float16, precision="high", op="MatMul", seconds=1e-6, **options):
    """A product of inputs that are rounded to `dtype`."""

    def product(a, b):
        Clock.claimed += seconds
        return np.matmul(a.astype(dtype).astype(np.float32), b.astype(dtype).astype(np.float32))

    return kernelbay.kernel(op, name="rounding", dtypes=["float32"], precision=precision, **options)(product)


def runtime_with(*kernels, **options):
    return kernelbay.Runtime(backends=[], plugins={"mine": plugin(*kernels)}, **options)


def with_precisions(model, **precisions):
    """The model, with a precision of its own for the node of each of these outputs."""
    nodes = tuple(replace(node, precision=precisions.get(node.outputs[0])) for node in model.graph.nodes)
    changed = object.__new__(type(model))
    changed.__setstate__(model.__getstate__()._replace(graph=replace(model.graph, nodes=nodes)))
    return changed


def test_a_high_kernel_serves_only_those_who_accept_it():
    exact, fast = runtime_with(rounding()), runtime_with(rounding(), precision="high")
    rounded = rounding()(A, B)
    for _ in range(2):  # The second round takes the shortcuts.
        assert np.array_equal(exact.run("MatMul", [A, B]), A @ B)
        assert np.array_equal(exact.run("MatMul", [A, B], precision="high"), rounded)
        assert np.array_equal(fast.run("MatMul", [A, B]), rounded)
        assert np.array_equal(fast.run("MatMul", [A, B], precision="highest"), A @ B)
    assert np.array_equal(exact.prepare("MatMul", [A, B], [1], precision="high")(A), rounded)
    assert np.array_equal(fast.prepare("MatMul", [A, B], [1])(A), rounded)
    assert "needs precision='high'" in str(exact.explain("MatMul", [A, B]))
    assert "at precision 'high'" in str(fast.explain("MatMul", [A, B]))
    with pytest.raises(kernelbay.NoKernelError, match="needs precision='high'"):
        exact.run("MatMul", [A, B], kernel=HALF)


@pytest.mark.filterwarnings("ignore:backend .mine. is skipped")
@pytest.mark.parametrize("wrong", ["low", "", ["high"], 1])
def test_another_precision_is_refused(wrong):
    with pytest.raises(kernelbay.ArgumentError, match="'highest', 'high'"):
        kernelbay.Runtime(precision=wrong)
    with pytest.raises(kernelbay.ArgumentError, match="'highest', 'high'"):
        runtime_with().run("MatMul", [A, B], precision=wrong)
    with pytest.raises(kernelbay.KernelbayError, match="precision is 'highest' or 'high'"):
        runtime_with(rounding(precision=wrong)).run("MatMul", [A, B], backend="mine")


def test_a_pickled_model_keeps_its_precisions():
    model = kernelbay.Runtime(backends=["ref"], precision="high").load(model_of(LAYERS, w=B))
    copy = pickle.loads(pickle.dumps(with_precisions(model, y="highest")))
    accepted = {step.outputs[0]: step.choice.call.precision for step in copy.explain().steps}
    assert (accepted["h"], accepted["y"]) == ("high", "highest")


@pytest.mark.parametrize(("default", "own"), [("highest", "high"), ("high", "highest")])
def test_a_nodes_own_precision_survives_fusion(default, own):
    @kernelbay.kernel("FusedMatMul", domain="kernelbay")
    def fused(a, b, *others, **attributes):
        return np.maximum(a @ b, 0)

    model = runtime_with(fused, precision=default).load(model_of(LAYERS, w=B))
    first, second = with_precisions(model, p=own).explain().steps
    assert len(first.nodes) == 2
    assert (first.choice.call.precision, second.choice.call.precision) == (own, default)


def test_pins_and_verify_know_of_precision(tmp_path):
    source = model_of(LAYERS, w=B)
    model = runtime_with(rounding(priority=90), precision="high").load(source)
    assert "steps at precision 'high': 2" in str(model.explain())
    assert model.verify({"x": A}).passed
    assert not model.verify({"x": A}, tolerance=1e-4).passed
    mislabelled = runtime_with(rounding(precision="highest", priority=90), precision="high")
    assert not mislabelled.load(source).verify({"x": A}).passed

    model.save_pins(tmp_path / "pins.json")
    pinned = model.runtime.load(source, pins=tmp_path / "pins.json")
    assert np.array_equal(pinned.run({"x": A})["y"], model.run({"x": A})["y"])
    with pytest.raises(kernelbay.NoKernelError, match="needs precision='high'"):
        runtime_with(rounding()).load(source, pins=tmp_path / "pins.json").run({"x": A})


def test_a_high_tuning_is_never_used_for_a_stricter_call(start):
    assert start(mine=plugin(rounding())).tune("MatMul", [A, B], precision="high").chosen.id == HALF
    later = start(mine=plugin(rounding()))
    assert later.explain("MatMul", [A, B], precision="high").is_stored
    assert not later.explain("MatMul", [A, B]).is_stored
    assert later.tune("MatMul", [A, B]).chosen.backend == "ref"
    assert later.explain("MatMul", [A, B], precision="high").chosen.id == HALF


def test_a_strict_tuning_serves_a_high_call_that_has_no_other_kernels(start):
    runtime = start(mine=plugin(rounding(np.float32, "highest", seconds=1.0)))
    runtime.tune("MatMul", [A, B])
    assert runtime.explain("MatMul", [A, B], precision="high").chosen.backend == "ref"


@pytest.mark.parametrize(
    ("dtype", "declared", "is_right"),
    [(np.float16, "high", True), (np.float16, "highest", False), (ml_dtypes.bfloat16, "high", False)],
)
def test_the_tuner_and_the_kit_hold_a_kernel_to_what_it_declares(start, dtype, declared, is_right):
    runtime = start(mine=plugin(rounding(dtype, declared)))
    (check,) = checks("mine", runtime=runtime, largest=4096, every=4)
    assert (not check.report().failures) == is_right
    assert (runtime.tune("MatMul", [A, B], precision="high").chosen.id == HALF) == is_right


def test_a_session_asks_with_a_config_entry():
    options = SessionOptions()
    options.add_session_config_entry("kernelbay.precision", "high")
    source = model_of(LAYERS, w=B).SerializeToString()
    assert InferenceSession(source, options).runtime.precision == "high"
    assert InferenceSession(source, SessionOptions()).runtime.precision == "highest"
    options.add_session_config_entry("kernelbay.precision", "fast")
    with pytest.raises(kernelbay.ArgumentError, match=r"kernelbay\.precision takes"):
        InferenceSession(source, options)
