"""A repeated run takes a shortcut, and loses no check by it. A run can also be stopped."""

from itertools import count

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, strict_runtime
from kernelbay import ArgumentError, DTypeError, RunCancelled, ShapeError
from onnx_helpers import floats

RUNTIME = strict_runtime()


def load(text, **weights):
    return RUNTIME.load(model_of(text, **weights))


def test_feeds_that_differ_from_the_last_are_checked_afresh():
    model = load("g (float[n, 4] x) => (y) { y = Softmax(x) }")
    x = floats(4, 4)
    for _ in range(2):
        for given in (x, x.T, x[::-1], floats(4, 8)[:, ::2], x.astype(">f4"), x[:1]):
            expected = np.exp(given) / np.exp(given).sum(1, keepdims=True)
            np.testing.assert_allclose(model.run({"x": given})["y"], expected, rtol=1e-5)
        with pytest.raises(DTypeError):
            model.run({"x": x.view(np.int32)})
        with pytest.raises(ShapeError):
            model.run({"x": x.reshape(2, 8)})
        with pytest.raises(ArgumentError):
            model.run({"x": x, "z": x})
        with pytest.raises(ArgumentError):
            model.run({"x": x}, ["z"])


def test_a_feed_that_is_a_shape_counts_by_its_elements():
    model = load("g (float[6] x, int64[2] shape) => (y) { a = Neg(x)  y = Reshape(a, shape) }")
    for shape in ([2, 3], [2, 3], [3, 2], [1, 6]):
        assert_matches_reference(model, {"x": floats(6), "shape": np.array(shape)})


@pytest.mark.parametrize(
    "body",
    [
        "a = Neg(x)  b = Abs(x)",
        "a = Neg(x)  b = Identity(a)",
        "a = Neg(x)  b = Identity(x)",
        "a = Neg(x)  b = Identity(w)",
        "a = Neg(x)  b = NonZero(a)",
    ],
)
def test_each_runs_outputs_are_the_callers_own_and_in_order(body):
    model = load(f"g (float[3] x) => (b, a, x) {{ {body} }}", w=floats(3))
    feeds = {"x": floats(3)}
    for outputs in (["b", "a"], ["a", "b"], None):
        arrays = [feeds["x"], model.graph.constants["w"]]
        for _ in range(3):
            results = model.run(feeds, outputs)
            assert list(results) == (outputs or ["b", "a", "x"])
            for result in results.values():
                assert result.flags.writeable
                assert not any(np.shares_memory(result, other) for other in arrays)
                arrays.append(result)
        assert_matches_reference(model, feeds)


ENDLESS = """g (float[3] x) => (y) {
    yes = Constant<value = bool {1}>()
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[3] s) => (bool go, float[3] s) {}>
}"""


@pytest.mark.parametrize(
    "text", [ENDLESS, "g (float[3] x) => (y) { a = Softmax(x)  b = Softmax(a)  y = Softmax(b) }"]
)
def test_a_run_stops_when_asked(text):
    asked = count()
    with pytest.raises(RunCancelled):
        load(text).run({"x": floats(3)}, should_stop=lambda: next(asked) >= 3)
    assert next(asked) == 4


def test_a_run_that_is_never_stopped_gives_the_same_results():
    model = load("g (float[3, 3] x) => (y) { a = Softmax(x)  y = Det(a) }")
    feeds = {"x": floats(3, 3)}
    np.testing.assert_equal(model.run(feeds, should_stop=lambda: False), model.run(feeds))


def test_initializers_take_the_place_of_the_files_weights():
    source = model_of("g (float[2] x) => (y) { y = Add(x, w) }", w=np.zeros(2, np.float32))
    mine = np.array([1, 2], np.float32)
    model = RUNTIME.load(source, initializers={"w": mine})
    mine[:] = 7
    np.testing.assert_array_equal(model.run({"x": np.ones(2, np.float32)})["y"], [2, 3])
    with pytest.raises(ShapeError, match=r"initializer 'w' is float32\[3\], but the model's is float32\[2\]"):
        RUNTIME.load(source, initializers={"w": floats(3)})
    with pytest.raises(ArgumentError, match="no initializer 'v'"):
        RUNTIME.load(source, initializers={"v": mine})
