"""Attention is fused as exporters write it: with relative positions, in shifted windows, and filled."""

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, ops_of, strict_runtime
from kernelbay import Runtime
from onnx_helpers import floats

HEADS = "float[n, 3, 5, 4] q, float[n, 3, 4, 5] k, float[n, 3, 5, 4] v"
LOWEST = np.finfo(np.float32).min
CONSTANTS = {
    "bias": floats(1, 3, 5, 5),
    "windows": floats(1, 2, 1, 5, 5),
    "causal": np.tril(np.ones((5, 5), bool)),
    "padding": np.array([0, 0, 0, 1, 1], bool).reshape(1, 1, 1, 5),
    "lowest": np.float32(LOWEST),
    "two": np.float32(2),
    "by_window": [-1, 2, 3, 5, 5],
    "by_head": [-1, 3, 5, 5],
    "flat": [-1, 5, 5],
    "flat_rows": [-1, 5, 4],
    "flat_columns": [-1, 4, 5],
    "heads": [-1, 3, 5, 4],
    "other_rows": [-1, 3, 1, 25],
}
CASES = {
    "a relative position and a mask": (
        "s = MatMul(q, k)  a = Add(s, bias)  b = Add(a, bias)  p = Softmax(b)  y = MatMul(p, v)",
        "FusedAttention",
    ),
    "shifted windows": (
        """s = MatMul(q, k)  t = Div(s, two)  a = Add(t, bias)  w = Reshape(a, by_window)
        m = Add(w, windows)  b = Reshape(m, by_head)  p = Softmax(b)  y = MatMul(p, v)""",
        "FusedAttention",
    ),
    "shown keys": (
        "s = MatMul(q, k)  f = Where(causal, s, lowest)  p = Softmax(f)  y = MatMul(p, v)",
        "MaskedAttention",
    ),
    "heads in the batch": (
        """q3 = Reshape(q, flat_rows)  k3 = Reshape(k, flat_columns)  v3 = Reshape(v, flat_rows)
        r = MatMul(v3, k3)  s = MatMul(q3, k3)  a = Add(s, r)  b = Reshape(a, by_head)
        f = Where(padding, lowest, b)  p = Softmax(f)  p3 = Reshape(p, flat)  o = MatMul(p3, v3)
        h = Reshape(o, heads)  y = Transpose<perm = [0, 2, 1, 3]>(h)""",
        "MaskedAttention",
    ),
    "a softmax over whole matrices": (
        """s = MatMul(q, k)  r = Reshape(s, other_rows)  p = Softmax(r)  b = Reshape(p, by_head)
        y = MatMul(b, v)""",
        "Softmax",
    ),
}
RUNTIMES = [strict_runtime(), pytest.param(Runtime(threads=2), marks=pytest.mark.slow)]


def load(runtime, body):
    return runtime.load(model_of(f"g ({HEADS}) => (y) {{ {body} }}", **CONSTANTS))


def feeds(n):
    return {"q": floats(n, 3, 5, 4), "k": floats(n, 3, 4, 5) / 2, "v": floats(n, 3, 5, 4) + 1}


@pytest.mark.parametrize("runtime", RUNTIMES, ids=["strict", "native"])
@pytest.mark.parametrize(("body", "op"), CASES.values(), ids=CASES)
def test_it_is_fused_and_right(runtime, body, op):
    model = load(runtime, body)
    for n in (2, 4, 6):
        assert_matches_reference(model, feeds(n))
    ops = ops_of(model, feeds(4))
    assert [found for found in ops if found in ("Softmax", "FusedAttention", "MaskedAttention")] == [op]
    assert "Transpose" not in ops


@pytest.mark.parametrize("runtime", RUNTIMES, ids=["strict", "native"])
def test_a_hidden_key_may_hold_anything(runtime):
    body = "s = MatMul(q, k)  f = Where(padding, lowest, s)  p = Softmax(f)  y = MatMul(p, v)"
    given = feeds(2)
    given["k"][..., 3:] = [np.nan, np.inf]
    assert np.isfinite(assert_matches_reference(load(runtime, body), given)["y"]).all()


def test_a_transposed_mask_is_copied_once_for_all_layers():
    layer = "s{0} = MatMul({1}, k)  a{0} = Add(s{0}, mask)  p{0} = Softmax(a{0})  {2} = MatMul(p{0}, v)"
    body = f"mask = Transpose<perm = [2, 0, 1]>(m)  {layer.format(1, 'q', 'h')}  {layer.format(2, 'h', 'y')}"
    model = Runtime(threads=2).load(model_of(f"g ({HEADS}, float[5, 5, 3] m) => (y) {{ {body} }}"))
    given = {**feeds(2), "m": floats(5, 5, 3)}
    steps = model.explain(given).steps
    assert [step.choice.call.name for step in steps] == ["Identity", "FusedAttention", "FusedAttention"]
    assert_matches_reference(model, given)
