"""Loops and scans of no steps: their outputs are empty, of the type and shape that a step would give."""

import numpy as np
import pytest

from onnx_helpers import parse

X = np.arange(6, dtype=np.int32).reshape(2, 3)


def specs(results):
    return {name: (y.dtype.name, y.shape) for name, y in results.items()}


@pytest.mark.parametrize(("trips", "go"), [(0, True), (-3, True), (5, False)])
@pytest.mark.parametrize("declared", ["o", "int32[] o", "int32[rows,?] o", "int32[2,3] o"])
def test_a_loop_whose_body_declares_more_or_less(ref, trips, go, declared):
    model = parse(f"""g (int64 n, bool go, int32[rows,3] x) => (last, all, joined) {{
        last, all = Loop(n, go, x) <body = b (int64 k, bool c, s) => (d, t, {declared})
            {{ d = Identity(c)  t = Add(s, x)  o = Neg(t) }}>
        one = Constant<value_ints=[0]>()  row = Unsqueeze(x, one)  joined = Concat<axis=0>(all, row) }}""")
    results = ref.load(model).run({"n": trips, "go": go, "x": X})
    assert specs(results)["all"] == ("int32", (0, 2, 3))
    assert results["last"].tolist() == X.tolist() and results["joined"].tolist() == [X.tolist()]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("o = Gather(x, k)", ("int32", (0, 3))),
        (
            "r = Gather(x, k)  s = Shape(r)  twice = Add(s, s)  o = ConstantOfShape(twice)",
            ("float32", (0, 6)),
        ),
        ("r = Gather(x, k)  o = Cast<to=8>(r)", ("object", (0, 3))),
        ("s = Constant<value_ints=[500,2]>()  o = Expand(c, s)", ("bool", (0, 500, 2))),
        (
            """o = If(c) <then_branch = t () => (r) { r = Gather(x, k) },
                          else_branch = e () => (r) { r = Gather(x, k) }>""",
            ("int32", (0, 3)),
        ),
        (
            """two = Constant<value_int=2>()
               o = Loop(two, "") <body = i (j, e) => (f, r) { f = Identity(e)  r = Gather(x, k) }>""",
            ("int32", (0, 2, 3)),
        ),
    ],
)
def test_a_loop_over_the_rows_of_an_empty_tensor(ref, nodes, expected):
    model = ref.load(
        parse(f"""g (int32[rows,3] x) => (all) {{ n = Shape<end=1>(x)
        all = Loop(n, "") <body = b (int64 k, bool c) => (d, o) {{ d = Identity(c)  {nodes} }}> }}""")
    )
    assert specs(model.run({"x": X[:0]}))["all"] == expected
    assert specs(model.run({"x": X}))["all"] == (expected[0], (2, *expected[1][1:]))


def test_a_loop_over_an_empty_sequence(ref):
    model = parse("""g (seq(int32[3]) rows, float start) => (last, int32[?,3] all) { n = SequenceLength(rows)
        last, all = Loop(n, "", start) <body = b (k, c, s) => (c, s, o) { o = SequenceAt(rows, k) }> }""")
    results = ref.load(model).run({"rows": [], "start": 1})
    assert specs(results) == {"last": ("float32", ()), "all": ("int32", (0, 3))}


def test_an_inner_loop_that_would_never_end(ref, monkeypatch):
    monkeypatch.setattr("kernelbay.graph.dry_run._MOST_CALLS", 50)
    model = parse("""g (int64 n, int32[2,3] x) => (all) {
        all = Loop(n, "") <body = b (k, c) => (d, int32[?,3] o) { d = Identity(c)
            o = Loop("", c, x) <body = i (j, e, s) => (e, t) { t = Neg(s) }> }> }""")
    assert specs(ref.load(model).run({"n": 0, "x": X}))["all"] == ("int32", (0, 0, 3))


def test_a_scan_over_nothing(ref):
    model = parse("""g (int32[2] start, int32[2,n] x) => (last, y, positive) {
        last, y, positive = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1, -1],
            scan_output_directions=[1, 0],
            body = b (s, e) => (t, o, p) { t = Add(s, e)  o = Mul(t, e)  p = Greater(t, e) }> }""")
    results = ref.load(model).run({"start": [4, 5], "x": X[:, :0]})
    assert specs(results) == {"last": ("int32", (2,)), "y": ("int32", (2, 0)), "positive": ("bool", (2, 0))}
    assert results["last"].tolist() == [4, 5]


def test_a_scan_of_opset_8_with_an_empty_entry_or_batch(ref):
    model = ref.load(
        parse(
            """g (int64[b] lengths, int32[b,1] start, int32[b,3,1] x) => (last, y) {
            last, y = Scan(lengths, start, x) <num_scan_inputs=1,
                body = b (s, e) => (t, o) { t = Add(s, e)  o = Identity(t) }> }""",
            opset=8,
        )
    )
    feeds = {"lengths": np.array([0, 2]), "start": np.int32([[10], [20]]), "x": X[..., None]}
    results = model.run(feeds)
    assert results["y"].dtype == np.int32 and results["y"][..., 0].tolist() == [[0, 0, 0], [23, 27, 0]]
    assert results["last"].tolist() == [[10], [27]]
    empty = model.run({name: value[:0] for name, value in feeds.items()})
    assert specs(empty) == {"last": ("int32", (0, 1)), "y": ("int32", (0, 3, 1))}
