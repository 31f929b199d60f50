"""Forming groups, running them, and what the reports and pins make of them."""

import gc
import json
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernelbay
from groups.toy import FUNCTIONS, Toy, plugin, steps_of
from kernelbay import (
    KernelbayWarning,
    KernelError,
    ModelError,
    NoKernelError,
    ShapeError,
    UnknownOperatorError,
)
from onnx_helpers import parse
from tuning import rivals

pytestmark = pytest.mark.filterwarnings("error")

TOY = "toy/kernelbay.Group/cpu/any/plain/default"
X = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)
W = np.array([[1, 2], [3, -4]], np.float32)

# `late` cannot share a group with `first`, because `between` lies on a path from one to the other.
DIAMOND = parse("""g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
    [first] p = MatMul(x, w)
    [second] r = Relu(p)
    [between] a = Abs(p)
    [late] s = Add(r, a)
    [last] y = Neg(s)
}""")
UNKNOWN = parse("""g (float[n, 2] x) => (float[n, 2] y) {
    [before] r = Relu(x)
    [custom] t = local.Twice(r)
    [after] y = Neg(t)
}""")


def diamond(x):
    return -(np.maximum(x @ W, 0) + np.abs(x @ W))


def assert_runs(model, expected=diamond):
    """A first run, a repeated one and one at another size each take their own way."""
    for x in (X, X, X, X[:1], X[::2], np.zeros((0, 2), np.float32)):
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected(x))


def failing(*arguments):
    raise RuntimeError("out of\nregisters")


def test_groups_are_the_largest_without_a_cycle_and_get_their_constants(start):
    toy = Toy()
    model = start(toy=toy).load(DIAMOND)
    assert_runs(model)
    assert steps_of(model.explain()) == [
        ("toy", "first", "second"),
        ("ref", "between"),
        ("toy", "late", "last"),
    ]
    first, _ = toy.groups  # Each was compiled once, for all sizes.
    assert [(info.name, info.dtype, info.shape) for info in first.inputs] == [("x", np.float32, ("n", 2))]
    assert [info.name for info in first.outputs] == ["p", "r"]
    np.testing.assert_array_equal(first.constants["w"], W)
    assert not first.is_whole_model


def test_what_follows_from_weights_reaches_each_group_as_a_constant(start):
    toy = Toy()
    source = parse("""g (float[n, 2] x) => (y) <float[2, 2] w = {1, 2, 3, -4}> {
        [shared] t = Transpose(w)  [own] m = Neg(w)
        [first] p = MatMul(x, t)  [between] a = Abs(p)  [second] q = MatMul(a, t)  [third] y = MatMul(q, m)
    }""")
    assert_runs(start(toy=toy).load(source), lambda x: np.abs(x @ W.T) @ W.T @ -W)
    assert [[node.name for node in group.nodes] for group in toy.groups] == [
        ["first"],
        ["own", "second", "third"],
    ]
    assert [sorted(group.constants) for group in toy.groups] == [["t"], ["t", "w"]]


def test_a_default_is_a_constant_until_it_is_fed(start):
    source = parse("g (float[2] x, float[2] b) => (y) <float[2] b = {1, 2}> { y = Add(x, b) }")
    model = start(toy=Toy()).load(source)
    for _ in range(2):
        assert model.run({"x": X[0]})["y"].tolist() == [2, 0]
        assert model.run({"x": X[0], "b": X[1]})["y"].tolist() == [4, 2]


def test_a_compiler_is_told_dtypes_shapes_and_constants(start):
    seen = {}

    class Curious(Toy):
        def declines(self, node, known):
            seen.update(
                {name: (known.info(name)[1:3], known.constant(name) is not None) for name in node.inputs}
            )
            return "only asking"

    start(toy=Curious()).load(DIAMOND)
    assert seen["w"] == ((np.float32, (2, 2)), True)
    assert seen["s"] == ((np.float32, ("n", 2)), False)


def test_reports_show_a_group_as_a_step(start):
    model = start(toy=Toy()).load(DIAMOND)
    assert f"first + 1 more   {TOY}" in str(model.explain())
    assert json.loads(json.dumps(model.explain().as_json()))["steps"][0]["chosen"] == TOY
    timed = model.profile(repeats=1).steps[0]
    assert (timed.nodes, timed.kernel) == (("first", "second"), TOY)
    assert timed.seconds > 0 and timed.prepare_seconds > 0
    assert model.verify({"x": X}).passed
    assert [fallback.node for fallback in model.fallbacks] == ["between"]


def test_verify_finds_a_wrong_group(start):
    off = Toy(wrap=lambda function: lambda *inputs: [y + 1 for y in function(*inputs)])
    found = start(toy=off).load(DIAMOND).verify({"x": X}).first_divergence
    assert (found.nodes, found.kernel, found.tensor) == (("first", "second"), TOY, "p")


@pytest.mark.parametrize(("factor", "passes"), [(1.03, True), (1.05, False)])
def test_verify_allows_a_group_four_times_the_error_of_the_own_plan(factor, passes):
    rough = kernelbay.kernel("Neg", dtypes=["float32"])(lambda x: x * np.float32(-1.01))
    toy = Toy(wrap=lambda function: lambda x: [function(x)[0] * np.float32(factor)])
    runtime = kernelbay.Runtime([], plugins={"toy": plugin(toy), "rough": rivals.plugin(rough)})
    assert runtime.load(parse("g (float[3, 2] x) => (y) { y = Neg(x) }")).verify({"x": X}).passed == passes


def test_a_compiler_that_is_not_preferred_gets_only_unknown_operators(start):
    toy = Toy(preferred=False)
    runtime = start(toy=toy)
    assert {step[0] for step in steps_of(runtime.load(DIAMOND).explain())} == {"ref"}
    assert toy.questions == 0
    model = runtime.load(UNKNOWN)
    assert_runs(model, lambda x: -2 * np.maximum(x, 0))
    assert steps_of(model.explain()) == [("ref", "before"), ("toy", "custom"), ("ref", "after")]
    assert "no kernel serves local.Twice" in str(model.explain())
    verification = model.verify()
    assert verification.passed and "borrows local.Twice" in verification.verdict


@pytest.mark.parametrize(("backends", "takes"), [(["toy"], True), (["ref", "toy"], False)])
@pytest.mark.parametrize("preferred", [True, False])
def test_the_runtimes_order_of_backends_decides(start, backends, takes, preferred):
    model = start(backends=backends, toy=Toy(preferred=preferred)).load(DIAMOND)
    assert (steps_of(model.explain())[0][0] == "toy") == takes


def test_a_compiler_of_lower_precision_must_be_accepted(start):
    toy = Toy()
    toy.precision = "high"
    assert steps_of(start(toy=toy).load(DIAMOND).explain())[0][0] == "ref"
    assert steps_of(start(toy=toy, precision="high").load(DIAMOND).explain())[0][0] == "toy"


def test_an_operator_that_the_compiler_declines_too_is_refused_with_its_reason(start):
    with pytest.raises(
        UnknownOperatorError, match=r"local.Twice \(node 'custom'; toy declines: it has no Twice\)"
    ):
        start(toy=Toy(["Relu"])).load(UNKNOWN)


@pytest.mark.parametrize("preferred", [True, False])
def test_groups_form_in_bodies(start, preferred):
    source = parse("""g (float[n, 2] x) => (y) <int64 turns = {2}, float[2, 2] w = {1, 2, 3, -4}> {
        y = Loop(turns, , x) <body = b (int64 i, bool go, float[n, 2] s) => (bool more, float[n, 2] next) {
            more = And(go, go)  [product] p = MatMul(s, w)  [custom] next = local.Twice(p)
        }>
    }""")
    model = start(toy=Toy(preferred=preferred)).load(source)
    assert_runs(model, lambda x: 4 * x @ W @ W)
    assert (("toy", "product", "custom") if preferred else ("toy", "custom")) in steps_of(model.explain())
    assert model.verify({"x": X}).passed


def test_random_nodes_stay_with_their_seeds(start):
    source = parse("g (float[2] x) => (y) { r = RandomUniformLike<seed = 1.0>(x)  y = Neg(r) }")
    ours, plain = start(toy=Toy(["RandomUniformLike", "Neg"])).load(source), start().load(source)
    for _ in range(3):
        np.testing.assert_array_equal(ours.run({"x": X[0]})["y"], plain.run({"x": X[0]})["y"])


def test_a_group_that_fails_to_compile_goes_back_with_the_reason(start):
    model = start(toy=Toy(wrap=failing)).load(DIAMOND)
    with pytest.warns(
        KernelbayWarning, match="failed to compile it: RuntimeError: out of registers"
    ) as caught:
        assert_runs(model)
    assert len(caught) == 2  # one for each group
    explanation = model.explain()
    assert {step[0] for step in steps_of(explanation)} == {"ref"}
    assert f"the group of 'first + 1 more' runs on the other backends: {TOY} failed" in str(explanation)


def test_it_goes_back_to_the_next_compiler(start):
    model = start(a=Toy(wrap=failing), b=Toy(preferred=False)).load(UNKNOWN)
    with pytest.warns(KernelbayWarning):
        assert_runs(model, lambda x: -2 * np.maximum(x, 0))
    assert steps_of(model.explain()) == [("ref", "before"), ("b", "custom"), ("ref", "after")]


def test_with_nowhere_to_go_back_to_the_error_has_the_reason(start):
    model = start(toy=Toy(preferred=False, wrap=failing)).load(UNKNOWN)
    with pytest.raises(KernelError, match=r"local.Twice \(node 'custom'\): toy/.* out of registers"):
        model.run({"x": X})


@pytest.mark.parametrize("fault", [failing, lambda *inputs: None, lambda *inputs: [], lambda *inputs: [1.0]])
def test_a_group_that_fails_to_run_goes_back_too(start, fault):
    model = start(toy=Toy([*FUNCTIONS, "Abs"], wrap=lambda function: fault)).load(DIAMOND)
    with pytest.warns(KernelbayWarning, match="runs on the other backends") as caught:
        assert_runs(model)
    assert len(caught) == 1


def test_bad_feeds_get_the_nodes_error_and_cost_the_compiler_nothing(start):
    model = start(toy=Toy()).load(parse("g (float[n] a, float[m] b) => (y) { [sum] y = Add(a, b) }"))
    with pytest.raises(ShapeError, match="node 'sum'"):
        model.run({"a": X[0], "b": X[:, 0]})
    assert steps_of(model.explain({"a": X[0], "b": X[1]})) == [("toy", "sum")]


def test_outputs_are_the_callers_own(start):
    source = parse("g (float[n, 2] x) => (y, z) { y = Identity(x)  z = Transpose(x) }")
    model = start(toy=Toy()).load(source)
    for _ in range(3):
        assert not any(np.shares_memory(result, X) for result in model.run({"x": X}).values())
        assert list(model.run({"x": X}, ["z"])) == ["z"]


def test_a_feed_that_no_node_reads_stays_out_of_the_group(start):
    class Strict(Toy):
        def compile(self, group, context):
            return lambda feeds: [-feeds["x"]] if list(feeds) == ["x"] else []

    model = start(toy=Strict()).load(parse("g (float[2] x, float[2] unread) => (y) { y = Neg(x) }"))
    feeds = {"x": X[0], "unread": X[1]}
    assert [model.run(feeds)["y"].tolist() for _ in range(3)] == [[-1, 2]] * 3


def test_threads_compile_a_group_once(start):
    toy = Toy()
    model = start(toy=toy).load(DIAMOND)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_runs(model), range(4)))
    assert len(toy.groups) == 2


def test_dropping_the_model_frees_its_groups_at_once(start):
    functions = []

    def watched(function):
        functions.append(weakref.ref(function))
        return function

    model = start(toy=Toy(wrap=watched)).load(DIAMOND)
    assert_runs(model)
    gc.disable()
    try:
        del model
        assert [function() for function in functions] == [None, None]
    finally:
        gc.enable()


def test_pins_keep_groups_where_they_were(start, tmp_path):
    path = tmp_path / "pins.json"
    start(toy=Toy()).load(DIAMOND).save_pins(path)
    assert json.loads(path.read_text())["kernels"]["p"] == TOY
    pinned = start(toy=Toy(preferred=False)).load(DIAMOND, pins=path)
    assert [step[0] for step in steps_of(pinned.explain())] == ["toy", "ref", "toy"]
    assert pinned.explain().steps[0].choice.source == "asked for by id"
    with pytest.raises(KernelError, match="out of registers"):
        start(toy=Toy(wrap=failing)).load(DIAMOND, pins=path).run({"x": X})
    with pytest.raises(NoKernelError, match="no backend 'toy'"):
        start().load(DIAMOND, pins=path)
    with pytest.raises(NoKernelError, match="not the first output of one of its groups"):
        start(toy=Toy()).load(DIAMOND, pins={"a": TOY})


def test_pins_keep_nodes_from_a_compiler_too(start, tmp_path):
    """The lowered node's steps have made-up names, which must be the same without the groups."""
    path = tmp_path / "pins.json"
    source = parse("""g (float[n, 2] x) => (y) <float[2] b = {1, 2}> {
        a = com.microsoft.BiasGelu(x, b)  m = Abs(a)  y = com.microsoft.BiasGelu(m, b)
    }""")
    model = start(toy=Toy(["BiasGelu"], wrap=failing)).load(source)
    with pytest.warns(KernelbayWarning):
        model.save_pins(path)
    for runtime in (start(toy=Toy(["BiasGelu"])), start()):
        steps = runtime.load(source, pins=path).explain().steps
        assert {step.choice.source for step in steps} == {"asked for by id"}


def test_a_saved_model_keeps_its_groups(start, tmp_path):
    start(toy=Toy()).load(DIAMOND).save(tmp_path / "model.kbay")
    model = start(toy=Toy(preferred=False)).load_saved(tmp_path / "model.kbay")
    assert_runs(model)
    assert steps_of(model.explain())[0] == ("toy", "first", "second")


@pytest.mark.parametrize("way", ["saved", "pickled"])
def test_a_model_that_has_lost_its_backend_warns_once_or_says_what_it_needs(start, tmp_path, way):
    def moved(source):
        model = start(toy=Toy()).load(source)
        if way == "saved":
            model.save(tmp_path / "model.kbay")
            return start().load_saved(tmp_path / "model.kbay")
        state = model.__getstate__()._replace(runtime=start())
        return kernelbay.Model._from_state(pickle.loads(pickle.dumps(state)))

    with pytest.warns(KernelbayWarning, match="backend") as caught:
        assert_runs(moved(DIAMOND))
    assert len(caught) == 1
    with pytest.raises(UnknownOperatorError, match=rf"local\.Twice \(node 'custom'\); it needs {TOY}"):
        moved(UNKNOWN)


@pytest.mark.parametrize("preferred", [True, False])
def test_a_stream_passes_its_state_through_a_group(start, preferred):
    source = parse("""g (float[1, n] x, float[1, past_length] past) => (float[1, m] present, float[1, m] y) {
        doubled = local.Twice(past)  present = Concat<axis = 1>(past, x)  y = Concat<axis = 1>(doubled, x)
    }""")
    stream = start(toy=Toy(preferred=preferred)).load(source).stream()
    results = [stream.run({"x": np.float32([[x]])})["y"].tolist() for x in (1, 2, 3)]
    assert results == [[[1]], [[2, 2]], [[2, 4, 3]]]


def test_a_file_cannot_hold_a_group(start):
    with pytest.raises(ModelError, match="only Kernelbay itself"):
        start().load(parse("g (float[2] x) => (y) { y = kernelbay.Group(x) }"))


@pytest.mark.parametrize("offer", [[object()], [Toy(), Toy()]])
def test_a_faulty_offer_is_skipped(offer):
    with pytest.warns(KernelbayWarning, match="backend 'toy' is skipped"):
        assert not kernelbay.Runtime(backends=[], plugins={"toy": plugin(*offer)}).registry.compilers
