"""A random node is seeded once for each loaded model, and every draw moves its numbers on."""

import numpy as np
import pytest

from kernelbay import Op, Runtime
from onnx_helpers import parse

DRAWS = {
    "RandomUniform": "RandomUniform<shape = [1, 64], seed = 3.0>()",
    "RandomNormal": "RandomNormal<shape = [1, 64], seed = 0.5>()",
    "RandomUniformLike": "RandomUniformLike<seed = 3.0>(x)",
    "RandomNormalLike": "RandomNormalLike<seed = 0.0>(x)",
    "Bernoulli": "Bernoulli<seed = 3.0>(x)",
    "Multinomial": "Multinomial<seed = 3.0, sample_size = 64>(x)",
    "Dropout": "Dropout<seed = 3>(x, half, yes)",
}
HEAD = """g (float[1, 64] x) => (all)
    <float half = {0.5}, bool yes = {1}, int64 turns = {4}, int64[4] items = {1, 2, 3, 4}>"""
LOOP = 'all = Loop(turns, "") <body = b (int64 k, bool c) => (d, o) { d = Identity(c) o = %s }>'
SCAN = "all = Scan<num_scan_inputs = 1, body = b (int64 item) => (o) { o = %s }>(items)"
FUNCTION = '<domain: "local", opset_import: ["": 21]> draw (x, half, yes) => (o) { o = %s }'
FEEDS = {"x": np.full((1, 64), 0.5, np.float32)}


def all_differ(draws):
    return len({draw.tobytes() for draw in draws}) == len(draws)


@pytest.mark.parametrize("place", ["Loop", "Scan", "a function in a Loop"])
@pytest.mark.parametrize("op", DRAWS)
def test_each_turn_and_each_run_draws_afresh_and_a_new_load_repeats_them(ref, op, place):
    if place == "a function in a Loop":
        source = parse(f"{HEAD} {{ {LOOP % 'local.draw(x, half, yes)'} }} {FUNCTION % DRAWS[op]}")
    else:
        source = parse(f"{HEAD} {{ {(LOOP if place == 'Loop' else SCAN) % DRAWS[op]} }}")

    def two_runs():
        model = ref.load(source)
        return np.concatenate([model.run(FEEDS)["all"] for _ in range(2)])

    draws = two_runs()
    assert len(draws) == 8 and all_differ(draws)
    np.testing.assert_array_equal(two_runs(), draws)


def test_the_first_draw_is_the_operators_own(either_runtime):
    model = either_runtime.load(parse(f"{HEAD} {{ all = {DRAWS['RandomUniform']} }}"))
    draws = [model.run(FEEDS)["all"] for _ in range(3)]
    assert all_differ(draws)
    np.testing.assert_array_equal(
        draws[0], either_runtime.run(Op("RandomUniform", shape=[1, 64], seed=3.0), [])
    )


def test_a_seeded_dropout_that_does_not_train_is_still_dropped(ref):
    model = ref.load(parse("g (float[3] x) => (y) { a = Dropout<seed = 1>(x) y = Relu(a) }"))
    assert [step.choice.call.name for step in model.explain().steps] == ["Relu"]


def test_draws_without_a_seed_are_normal_and_independent():
    """Each bound is at least eight standard errors wide."""
    op = Op("RandomNormal", shape=[3, 66_667], mean=2.0, scale=3.0)
    drawn = (Runtime(backends=["ref"]).run(op, []).ravel() - 2) / 3
    shares = [np.mean(drawn < bound) for bound in (-2, -1, 0, 1, 2)]
    np.testing.assert_allclose(shares, [0.0228, 0.1587, 0.5, 0.8413, 0.9772], atol=0.01)
    first, second = drawn[:100_000], drawn[100_001:]
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.03
