"""What a plan promises: to plugins, to threads, to memory and to whoever has to find a fault."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelbay
from graph.helpers import (
    assert_close,
    assert_matches_reference,
    model_of,
    ops_of,
    plans_of,
    plugin,
    strict_runtime,
)
from kernelbay import ArgumentError, NoKernelError, OutOfRangeError, Runtime
from kernelbay.execution import stage
from kernelbay.rewrite import node, rule
from kernelbay_numba.code.cache import compilations
from onnx_helpers import floats

FAST = Runtime(threads=2)
ENCODER = model_of(
    """g (int64[batch, tokens] ids) => (y) {
        [embed] x = Gather(table, ids)
        [up] a = MatMul(x, w)  [shift] b = Add(a, bias)  [gate] c = Relu(b)
        [down] d = MatMul(c, w)  [skip] e = Add(d, x)  [norm] y = LayerNormalization(e, bias, bias)
    }""",
    table=floats(50, 32),
    w=floats(32, 32),
    bias=floats(32),
)


def tokens(batch, length):
    return {"ids": np.random.default_rng(length).integers(50, size=(batch, length))}


def relu_kernel(priority, function=lambda x: np.maximum(x, 0)):
    return kernelbay.kernel("Relu", name="mine", priority=priority)(lambda x: function(x))


def test_fused_steps_keep_the_names_of_their_nodes():
    steps = FAST.load(ENCODER).profile(tokens(1, 5), repeats=1).steps
    assert [step.nodes for step in steps] == [
        ("embed",),
        ("up", "shift", "gate"),
        ("down", "skip"),
        ("norm",),
    ]


@pytest.mark.parametrize(("priority", "is_used"), [(50, False), (200, True)])
def test_a_fusion_hides_only_a_kernel_that_it_outranks(priority, is_used):
    calls = []
    mine = relu_kernel(priority, lambda x: calls.append(x.shape) or np.maximum(x, 0))
    model = Runtime(plugins={"mine": plugin(mine)}).load(ENCODER)
    assert_matches_reference(model, tokens(2, 5))
    assert calls == [(2, 5, 32)] * is_used


def test_a_plugin_adds_a_rule():
    @rule(node("Neg", node("Neg", "x")))
    def double_negation(emit, x):
        return x

    source = model_of("g (float[3] x) => (y) { a = Neg(x)  b = Neg(a)  y = Softmax(b) }")
    runtime = strict_runtime(rewrites=[double_negation])
    assert ops_of(runtime.load(source)) == ["Softmax"]
    assert len(ops_of(runtime.load(source, disable=["double_negation"]))) == 2
    with pytest.raises(ArgumentError, match="did you mean 'double_negation'"):
        runtime.load(source, disable=["double_negaton"])


def test_verify_names_the_first_step_that_diverges():
    wrong = Runtime(plugins={"mine": plugin(relu_kernel(200, np.abs))}).load(ENCODER).verify(tokens(1, 4))
    assert wrong.first_divergence.nodes == ("gate",) and "mine/Relu" in wrong.verdict
    assert FAST.load(ENCODER).verify(tokens(1, 4)).passed


@pytest.mark.parametrize("token", [50, -51, 2**40])
def test_a_token_out_of_range_raises_and_the_model_still_works(token):
    model = FAST.load(ENCODER)
    with pytest.raises(OutOfRangeError, match=rf"Gather \(node 'embed'\): index {token} is outside"):
        model.run({"ids": [[1, token]]})
    assert_matches_reference(model, tokens(1, 2))


def test_new_lengths_neither_trace_nor_compile_and_plans_are_bounded(monkeypatch):
    model = FAST.load(ENCODER)
    assert_matches_reference(model, tokens(1, 20))
    compiled = compilations.total()
    monkeypatch.setattr(stage, "make_template", None)
    monkeypatch.setattr(stage, "MOST_PLANS", 8)
    for length in range(21, 60):
        assert_matches_reference(model, tokens(1, length))
    assert compilations.total() == compiled and len(plans_of(model)) <= 8


def test_tensors_share_the_arena():
    lines = " ".join(f"x{n + 1} = Softmax<axis = {n % 2}>(x{n})" for n in range(20))
    model = strict_runtime().load(model_of(f"g (float[64, 64] x0) => (x20) {{ {lines} }}"))
    assert_matches_reference(model, {"x0": floats(64, 64)})
    (ready,) = plans_of(model)
    assert ready.executor.arena_size < 2 * 64 * 64 * 4


def test_eight_threads_get_the_answers_of_one():
    model, alone = FAST.load(ENCODER), FAST.load(ENCODER)
    feeds = [tokens(1 + n % 3, 2 + n % 40) for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.run, feeds))
    np.testing.assert_equal(results, [alone.run(given) for given in feeds])


def test_pins_are_saved_and_obeyed(tmp_path):
    path, feeds = tmp_path / "pins.json", tokens(1, 4)
    FAST.load(ENCODER).save_pins(path, feeds)
    saved = json.loads(path.read_text())
    assert saved["version"] == 1 and list(saved["kernels"]) == ["x", "c", "e", "y"]
    saved["kernels"]["y"] = "ref/LayerNormalization/cpu/float32/plain/numpy"
    path.write_text(json.dumps(saved), "utf-8-sig")
    model = FAST.load(ENCODER, pins=path)
    assert [step.choice.chosen.id for step in model.explain(feeds).steps] == list(saved["kernels"].values())
    with pytest.raises(NoKernelError, match="gone/Gather/cpu/float32/plain/x"):
        FAST.load(ENCODER, pins={"x": "gone/Gather/cpu/float32/plain/x"})


def test_a_tuned_model_gives_the_same_answers(tmp_path):
    model, feeds = Runtime(threads=2, cache_dir=tmp_path).load(ENCODER), tokens(1, 9)
    before = model.run(feeds)
    assert any(step.choice.source == "stored record" for step in model.tune(feeds, budget=1).steps)
    assert_close(model.run(feeds), before)


def test_fallbacks_are_listed_and_can_be_refused():
    source = model_of("g (float[3, 3] x) => (y) { a = Relu(x)  [odd] y = Det(a) }")
    assert [found[:2] for found in FAST.load(source).fallbacks] == [("odd", "Det")]
    with pytest.warns(kernelbay.KernelbayWarning, match="node 'odd'"):
        Runtime(fallback="warn").load(source).run({"x": floats(3, 3)})
    with pytest.raises(NoKernelError, match="runs on the reference"):
        Runtime(fallback="raise").load(source).run({"x": floats(3, 3)})


def test_a_reshape_between_native_kernels_is_a_view():
    source = model_of(
        "g (float[4, 6] x) => (y) { a = Relu(x)  b = Transpose(a)  c = Reshape(b, s)  y = Tanh(c) }",
        s=[3, 2, 4],
    )
    assert ops_of(FAST.load(source)) == ["Relu", "Tanh"]
