"""The later turns of a Loop or a Scan skip their look-ups, and give what the first ones would."""

from itertools import count

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, strict_runtime
from kernelbay import OutOfRangeError, RunCancelled
from onnx_helpers import floats

RUNTIME = strict_runtime()
FEEDS = {"turns": np.array(6), "x": floats(7), "z": floats(7)}


def loop(outputs, nodes):
    """A Loop that carries `a` and `b`, and has one scan output."""
    text = f"""g (int64 turns, float[7] x, float[7] z) => (p, q, rows) {{
        p, q, rows = Loop(turns, , x, z) <body = turn (int64 i, bool c, a, b) => ({outputs}) {{ {nodes} }}>
    }}"""
    return RUNTIME.load(model_of(text, one=np.array([1]), four=np.array(4), w=floats(7)))


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        pytest.param("c, b, s, a", "s = Add(a, b)", id="inputs are passed on"),
        pytest.param("c, s, s, s", "s = Add(a, x)", id="one result is several outputs"),
        pytest.param("c, s, k, w2", "s = Mul(a, b)  k = Neg(w)  w2 = Abs(w)", id="outputs are constant"),
        pytest.param("c, s, x, w", "s = Add(a, b)", id="outputs come from outside"),
        pytest.param("c, s, b, e", "s = Neg(a)  e = Slice(a, one, one)", id="an output is empty"),
        pytest.param("d, s, b, i", "d = Less(i, four)  s = Neg(a)", id="it ends early"),
        pytest.param("c, s, b, e", "s = Concat<axis = 0>(a, b)  e = Gather(a, i)", id="the state grows"),
        pytest.param("c, s, b, e", "s = ReduceMax(a)  e = Neg(b)", id="the state settles late"),
        pytest.param(
            "c, a, b, e",
            """zero = Sub(one, one)  first = Unsqueeze(i, zero)  end = Shape(w)
            s = Slice(a, first, end)  e = ReduceSum(s)""",
            id="the counter decides a shape",
        ),
        pytest.param(
            "c, s, b, e",
            "s = Add(a, b)  m = Greater(s, x)  k = Compress(s, m)  e = ReduceSum(k)",
            id="the data decide a shape",
        ),
    ],
)
def test_a_loop(outputs, nodes):
    model = loop(outputs, nodes)
    for _ in range(2):
        assert_matches_reference(model, FEEDS)


@pytest.mark.parametrize("turns", [1, 2, 3, 2051])
def test_a_loop_of_any_length(turns):
    results = loop("c, s, a, i", "s = Neg(b)").run(FEEDS | {"turns": np.array(turns)})
    a, b = FEEDS["x"], FEEDS["z"]
    for _ in range(turns):
        a, b = -b, a
    np.testing.assert_array_equal([results["p"], results["q"]], [a, b])
    np.testing.assert_array_equal(results["rows"], np.arange(turns))


def test_a_scan_along_columns_and_backwards():
    text = """g (float[3] start, float[3, 6] x) => (last, sums) {
        last, sums = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
            body = step (total, column) => (next, next) { next = Add(total, column) }
        >
    }"""
    x = floats(3, 6)
    results = RUNTIME.load(model_of(text)).run({"start": np.zeros(3, np.float32), "x": x})
    np.testing.assert_allclose(results["sums"], x[:, ::-1].cumsum(1), rtol=1e-5, atol=1e-6)


def test_an_error_in_a_late_turn_names_its_node():
    model = loop("c, a, b, e", "[pick] e = Gather(a, i)")
    with pytest.raises(OutOfRangeError, match=r"'pick'.*index 7"):
        model.run(FEEDS | {"turns": np.array(9)})


def test_a_late_turn_can_be_stopped():
    model = loop("c, s, b, s", "s = Neg(a)")
    asked = count()
    with pytest.raises(RunCancelled):
        model.run(FEEDS | {"turns": np.array(1000)}, should_stop=lambda: next(asked) > 100)
