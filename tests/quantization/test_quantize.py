"""`Model.quantize` on small graphs. The clock is the one in conftest.py, so only errors decide."""

import itertools
import json
import pickle

import numpy as np
import pytest

from graph.helpers import model_of, ops_of
from kernelbay import ArgumentError, DTypeError, KernelbayWarning, Runtime, ShapeError
from kernelbay.quantization import samples as samples_module
from kernelbay.quantization.report import Quantization

LAYERS = """g (float[n, 32] x) => (y) {
    [first] p = MatMul(x, w1)  h = Relu(p)  [second] q = MatMul(h, w2)  t = Tanh(q)  [third] y = MatMul(t, w3)
}"""
BLOCK = """g (float[1, 3, h, w] x) => (y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, stem)  n = BatchNormalization(c, gain, b, b, gain)  r = Relu(n)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv(p, pointwise, b)  e = Relu(d)
    f = Conv<group = 2, pads = [1, 1, 1, 1]>(e, grouped)  s = Add(f, e)  t = Relu(s)
    y = Conv(t, pointwise)
}"""


def normal(*shape, seed=0, spread=1.0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * np.float32(spread)


def layers(text=LAYERS, **others):
    weights = {f"w{number}": normal(32, 32, seed=number, spread=0.2) for number in (1, 2, 3)}
    return model_of(text, **weights | others)


def rows(count=12, first=0):
    return [{"x": normal(4 + seed % 3, 32, seed=seed)} for seed in range(first, first + count)]


def precisions(model):
    return [step.precision for step in model.quantization.steps]


def worst_error(small, model, samples, output="y"):
    pairs = [(small.run(feeds)[output], model.run(feeds)[output]) for feeds in samples]
    return max(np.linalg.norm(ours - right) / np.linalg.norm(right) for ours, right in pairs)


def test_a_loose_tolerance_gives_int8_and_leaves_the_model_alone(runtime):
    model = runtime.load(layers())
    before = model.run(rows()[0])["y"]
    small = model.quantize(rows(), tolerance=0.1)
    assert precisions(small) == ["int8"] * 3
    assert ops_of(small, rows()[0]) == ["QuantizeRows", "ScaledMatMul"] * 3
    assert not {"w1", "w2", "w3"} & set(small.graph.constants)
    assert (small.inputs, small.outputs) == (model.inputs, model.outputs)
    assert model.quantization is None
    assert np.array_equal(model.run(rows()[0])["y"], before)


def test_the_reported_error_is_that_of_the_samples_held_out(runtime):
    model = runtime.load(layers())
    small = model.quantize(rows(), tolerance=0.1)
    report = small.quantization
    assert (report.calibration_samples, report.held_out_samples) == (8, 4)
    assert report.errors == {"y": pytest.approx(worst_error(small, model, rows()[::3]), rel=1e-4)}
    assert all(0 < step.error < report.error for step in report.steps)
    # Other samples in their place change no scale.
    others = [{"x": -feeds["x"]} if number % 3 == 0 else feeds for number, feeds in enumerate(rows())]
    feeds = rows(first=50)[0]
    assert np.array_equal(model.quantize(others, tolerance=0.1).run(feeds)["y"], small.run(feeds)["y"])


@pytest.mark.parametrize(
    ("tolerance", "expected"), [(0.013, {"int8", "high"}), (0.002, {"high"}), (0.0005, {"high", "float32"})]
)
def test_a_tighter_tolerance_gives_a_mixture_that_holds_on_fresh_inputs(runtime, tolerance, expected):
    model = runtime.load(layers(), disable=["matmul_activation"])
    small = model.quantize(rows(24), tolerance=tolerance)
    assert set(precisions(small)) == expected
    assert 0 < small.quantization.error <= tolerance
    assert worst_error(small, model, rows(24, first=100)) <= 1.25 * tolerance


def test_a_rounding_after_a_high_step_is_no_divergence(runtime):
    text = "g (float[n, 32] x, float[32, 32] z) => (y) { p = MatMul(x, z)  y = MatMul(p, w1) }"
    source = model_of(text, w1=normal(32, 32))
    samples = [{"x": normal(64, 32, seed=seed), "z": normal(32, 32, seed=seed)} for seed in range(12)]
    small = runtime.load(source).quantize(samples, tolerance=0.1)
    assert precisions(small) == ["high", "int8"]
    verification = small.verify(samples[0])
    assert verification.passed and len(verification.comparisons) >= 4


def test_each_output_is_held_to_the_tolerance_however_small_it_is(runtime):
    text = """g (float[n, 32] x) => (y, z) {
        y = MatMul(x, w1)  r = Relu(x)  p = MatMul(r, w2)  q = MatMul(r, nearly)  z = Sub(p, q)
    }"""
    nearly = normal(32, 32, seed=2, spread=0.2) + normal(32, 32, seed=9, spread=1e-4)
    small = runtime.load(layers(text, nearly=nearly), disable=["matmul_residual"]).quantize(rows(), 0.02)
    assert precisions(small) == ["int8", "float32", "float32"]


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_a_tolerance_that_nothing_meets_gives_float32_and_says_so(make_runtime, runtime, precision):
    with pytest.warns(
        KernelbayWarning, match="stays in float32: nothing faster meets the tolerance of 1e-07"
    ):
        small = make_runtime(precision=precision).load(layers()).quantize(rows(), tolerance=1e-7)
    assert precisions(small) == ["float32"] * 3
    assert "stays in float32" in str(small.quantization)
    assert worst_error(small, runtime.load(layers()), rows()) == 0


def test_what_is_slower_is_not_chosen(runtime, seconds):
    seconds["int8"] = 0.6
    model = runtime.load(layers(), disable=["matmul_activation"])
    assert precisions(model.quantize(rows(), tolerance=0.1)) == ["high"] * 3
    seconds.update({"int8": 2.0, "high": 2.0})
    with pytest.warns(KernelbayWarning, match="none of its steps is faster"):
        assert precisions(model.quantize(rows(), tolerance=0.1)) == ["float32"] * 3


@pytest.mark.parametrize("product", ["y = MatMul(x, w)", "y = Conv(x, w)"])
def test_outliers_move_into_the_weights(runtime, product):
    sizes = np.float32(10) ** np.linspace(-3, 3, 32, dtype=np.float32)
    weights = normal(32, 32) / sizes[:, None]
    samples = [{"x": normal(40, 32, seed=seed) * sizes} for seed in range(12)]
    if "Conv" in product:
        weights = weights.T[:, :, None]
        samples = [{"x": feeds["x"].T[None].copy()} for feeds in samples]
    model = runtime.load(model_of(f"g (float[] x) => (y) {{ {product} }}", w=weights))
    assert precisions(model.quantize(samples, tolerance=0.03)) == ["int8"]


def test_convolutions_pass_bytes_to_one_another(runtime):
    weights = {"stem": normal(8, 3, 3, 3), "pointwise": normal(8, 8, 1, 1), "grouped": normal(8, 4, 3, 3)}
    model = runtime.load(model_of(BLOCK, b=normal(8), gain=abs(normal(8, seed=1)) + 0.5, **weights))
    pictures = [{"x": normal(1, 3, 8 + seed % 3, 10, seed=seed)} for seed in range(18)]
    small = model.quantize(pictures[:12], tolerance=0.1)
    assert ops_of(small, pictures[0]) == ["QuantizeLinear", "ScaledConv", "MaxPool", *["ScaledConv"] * 3]
    assert worst_error(small, model, pictures[12:]) < 0.1


@pytest.mark.parametrize(("tolerance", "uses_winograd"), [(0.1, True), (0.02, False)])
def test_winograd_is_used_where_its_further_rounding_fits(runtime, tolerance, uses_winograd):
    text = "g (float[1, 32, h, 6] x) => (y) { y = Conv<pads = [1, 0, 1, 2]>(x, w, b) }"
    model = runtime.load(model_of(text, w=normal(8, 32, 3, 3), b=normal(8)))
    pictures = [{"x": normal(1, 32, 5 + seed % 2, 6, seed=seed) + 1} for seed in range(18)]
    small = model.quantize(pictures[:12], tolerance=tolerance)
    (step,) = small.quantization.steps
    assert (step.precision, step.uses_winograd) == ("int8", uses_winograd)
    assert worst_error(small, model, pictures[12:]) < 1.25 * tolerance


@pytest.mark.parametrize(
    "product",
    [
        "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w1, row)",
        "y = Gemm(x, w1, x)",
        "t = Transpose(w1)  p = MatMul(x, t)  y = Add(p, row)",
    ],
)
def test_each_spelling_of_a_product(runtime, product):
    model = runtime.load(layers(f"g (float[n, 32] x) => (y) {{ {product} }}", row=normal(32)))
    small = model.quantize(rows(), tolerance=0.02)
    assert precisions(small) == ["int8"]
    assert ops_of(small, rows()[0]) == ["QuantizeRows", "ScaledMatMul"] or "x)" in product


def test_weights_that_are_listed_as_inputs_are_quantised_unless_fed(runtime):
    model = runtime.load(layers("g (float[n, 32] x, float[32, 32] w1) => (y) { y = MatMul(x, w1) }"))
    assert precisions(model.quantize(rows(), tolerance=0.1)) == ["int8"]
    fed = [feeds | {"w1": normal(32, 32, seed=7)} for feeds in rows()]
    assert precisions(model.quantize(fed, tolerance=0.1)) == ["high"]


def test_products_in_branches_and_loops(runtime):
    text = """g (float[n, 32] x, bool left) => (y) {
        y = If(left) <
            then_branch = a () => (float[n, 32] p) { p = MatMul(x, w1) },
            else_branch = b () => (float[n, 32] q) {
                q = Loop(twice, yes, x) <body = c (int64 i, bool go, float[n, 32] h) => (bool on, r) {
                    on = Identity(go)  r = MatMul(h, w2)
                }>
            }>
    }"""
    model = runtime.load(layers(text, twice=np.int64(2), yes=np.True_))
    samples = [feeds | {"left": np.array(number % 2 == 0)} for number, feeds in enumerate(rows(18))]
    small = model.quantize(samples[:12], tolerance=0.05)
    assert precisions(small) == ["int8", "int8"]
    assert 0 < worst_error(small, model, samples[12:]) < 0.05
    # A branch that no sample took stays as it is.
    one_sided = model.quantize(samples[::2], tolerance=0.05)
    assert worst_error(one_sided, model, samples[1::2]) == 0


def test_an_output_of_integers_is_judged_by_the_share_that_changes(runtime):
    model = runtime.load(layers("g (float[n, 32] x) => (y) { p = MatMul(x, w1)  y = ArgMax<axis = 1>(p) }"))
    samples = [{"x": normal(200, 32, seed=seed)} for seed in range(12)]
    small = model.quantize(samples, tolerance=0.1)
    changed = [small.run(feeds)["y"] != model.run(feeds)["y"] for feeds in samples[::3]]
    assert small.quantization.error == np.mean(changed) > 0
    assert precisions(model.quantize(samples, tolerance=0.004)) == ["high"]


def test_the_share_that_changes_must_fit_on_the_samples_held_out_too(runtime):
    model = runtime.load(layers("g (float[n, 32] x) => (y) { p = MatMul(x, w1)  y = ArgMax<axis = 1>(p) }"))
    # Each row of `clear` has one result far above the others, so only the samples held out can change.
    clear = np.linalg.inv(normal(32, 32, seed=1, spread=0.2))
    samples = [
        {"x": normal(200, 32, seed=seed) if seed % 3 == 0 else np.tile(clear * seed, (60, 1))}
        for seed in range(12)
    ]
    loose = model.quantize(samples, tolerance=0.9).quantization
    assert loose.error > 0
    tolerance = 0.9 * loose.error
    assert model.quantize(samples, tolerance).quantization.error <= tolerance


@pytest.mark.parametrize("is_held_out", [True, False])
def test_a_branch_needs_samples_of_both_kinds_for_int8(runtime, is_held_out):
    text = """g (float[n, 32] x, bool left) => (y) {
        y = If(left) <then_branch = a () => (p) { p = MatMul(x, w1) },
                      else_branch = b () => (q) { q = Neg(x) }>
    }"""
    samples = [feeds | {"left": np.array((n % 3 == 0) == is_held_out)} for n, feeds in enumerate(rows())]
    small = runtime.load(layers(text)).quantize(samples, tolerance=0.1)
    assert precisions(small) == ["high"]
    assert "int8 was not tried for 1 of the steps" in str(small.quantization)


@pytest.mark.parametrize(
    ("body", "count", "reason"),
    [
        ("y = Relu(x)", 6, "no step that sums products"),
        ("p = MatMul(x, w1)  r = RandomNormalLike(p)  y = Add(p, r)", 6, "'y' differs from run to run"),
        ("y = MatMul(x, w1)", 1, "could be tried in int8.*needs one sample to calibrate on"),
    ],
)
def test_the_warning_gives_the_true_reason_for_float32(seconds, body, count, reason):
    model = Runtime(backends=["ref"]).load(layers(f"g (float[n, 32] x) => (y) {{ {body} }}"))
    with pytest.warns(KernelbayWarning, match=reason):
        model.quantize(rows(count))


def test_a_repeat_in_another_layout_is_no_new_sample(runtime):
    x = normal(4, 32)
    report = runtime.load(layers()).quantize([{"x": x}, {"x": np.asfortranarray(x)}], 0.1).quantization
    assert (report.calibration_samples, report.held_out_samples) == (0, 1)


def test_an_output_may_not_change_its_shape(runtime):
    text = "g (float[n, 32] x) => (y) { p = MatMul(x, w1)  r = Relu(p)  y = NonZero(r) }"
    samples = [{"x": normal(200, 32, seed=seed)} for seed in range(6)]
    with pytest.warns(KernelbayWarning, match="stays in float32"):
        runtime.load(layers(text)).quantize(samples, tolerance=0.5)


def test_a_generator_may_reuse_its_array_and_never_end(runtime, monkeypatch):
    def endless():
        x = np.empty((4, 32), np.float32)
        for seed in itertools.count():
            x[:] = normal(4, 32, seed=seed)
            yield {"x": x}

    monkeypatch.setattr(samples_module, "MOST_SAMPLES", 9)
    report = runtime.load(layers()).quantize(endless(), tolerance=0.1).quantization
    assert (report.calibration_samples, report.held_out_samples) == (6, 3)


def test_one_sample_cannot_both_calibrate_and_judge(runtime):
    model = runtime.load(layers(), disable=["matmul_activation"])
    small = model.quantize(rows(1) * 5, tolerance=0.1)
    assert precisions(small) == ["high"] * 3
    assert "int8 was not tried" in str(small.quantization)
    assert precisions(model.quantize(rows(2), tolerance=0.1)) == ["int8"] * 3


@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        ([], ArgumentError, "`samples` is empty"),
        (None, DTypeError, "iterable of feeds"),
        (rows()[0], DTypeError, "got one dict"),
        ([normal(4, 32)], DTypeError, "sample 0: feeds go in a dict"),
        ([*rows(2), {"x": normal(4, 31)}], ShapeError, r"sample 2: input 'x' is float32\[4,31\]"),
        ([*rows(1), {"z": normal(4, 32)}], ArgumentError, "sample 1: the model has no input 'z'"),
        ([*rows(3), {"x": normal(4, 32) * np.nan}], ArgumentError, "sample 3: output 'y' is not finite"),
    ],
)
def test_samples_that_will_not_do(runtime, samples, error, message):
    with pytest.raises(error, match=message):
        runtime.load(layers()).quantize(samples)


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, np.inf, "2%", None, True])
def test_tolerances_that_will_not_do(runtime, tolerance):
    with pytest.raises(ArgumentError, match="`tolerance` takes a relative error"):
        runtime.load(layers()).quantize(rows(), tolerance=tolerance)


def test_progress_only_goes_forward_and_ends(runtime):
    told = []
    runtime.load(layers()).quantize(rows(), tolerance=0.01, progress=lambda *pair: told.append(pair))
    assert len(told) > 12 and told == sorted(told)
    assert all(done < total for done, total in told[:-1]) and told[-1][0] == told[-1][1]


def test_the_result_is_pickled_with_its_report(seconds):
    small = Runtime(backends=["ref"]).load(layers()).quantize(rows(), tolerance=0.1)
    copy = pickle.loads(pickle.dumps(small))
    assert np.array_equal(copy.run(rows()[0])["y"], small.run(rows()[0])["y"])
    assert copy.quantization == small.quantization
    assert Quantization.from_json(json.loads(json.dumps(small.quantization.as_json()))) == small.quantization
    assert all(word in str(copy.quantization) for word in ("3 in int8", "second", "error alone", "time"))
