"""Control flow, containers, local functions and the interpreter that runs them."""

import weakref

import numpy as np
import pytest

import kernelbay
from kernelbay import ModelError, OutOfRangeError
from kernelbay.graph.interpreter import Interpreter, is_tensor_node
from onnx_helpers import assert_agrees, parse, peer

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_nodes_are_sorted_and_named(ref):
    model = ref.load(parse("g (float[1] x) => (float[1] y) { y = Neg(b)  b = Add(a, a)  a = Neg(x) }"))
    assert [node.name for node in model.graph.nodes] == ["Neg#2", "Add", "Neg"]
    assert model.run({"x": [2]})["y"].tolist() == [4]


@pytest.mark.parametrize(("trips", "limit"), [(5, 100), (100, 20), (1, 100), (0, 100)])
def test_a_loop_with_a_branch_that_reads_two_scopes_up(either_runtime, trips, limit):
    model = parse("""g (float[2,3] x, int64 trips, float limit) => (float[2,3] y, float[n] sums)
        <bool go = {1}, int64 two = {2}> {
        y, sums = Loop(trips, go, x) <body = b (int64 i, bool c, float[2,3] s)
            => (bool more, float[2,3] t, float sum) {
            half = Div(i, two)  whole = Mul(half, two)  even = Equal(i, whole)
            t = If(even) <then_branch = p () => (float[2,3] r) { r = Add(s, outer) },
                          else_branch = q () => (float[2,3] r) { r = Identity(s) }>
            sum = ReduceSum<keepdims=0>(t)  more = Less(sum, limit) }>
        outer = Sqrt(x) }""")
    assert_agrees(either_runtime, model, {"x": X, "trips": np.array(trips), "limit": np.array(limit, "f")})


def test_scan_along_other_axes_and_backwards(either_runtime):
    model = parse("""g (float[2] start, float[2,3] x) => (float[2] last, float[2,3] y) {
        last, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[2] s, float[2] e) => (float[2] t, float[2] o)
            { t = Add(s, e)  o = Mul(t, e) }> }""")
    assert_agrees(either_runtime, model, {"start": X[:, 0].copy(), "x": X})


def test_shapes_that_depend_on_the_data(either_runtime):
    model = parse("g (float[n] x) => (int64[1,m] y) { where = NonZero(x)  y = Add(where, where) }")
    model = either_runtime.load(model)
    assert [model.run({"x": x})["y"].tolist() for x in ([0, 1, 1], [1, 0, 0], [0, 0, 0])] == [
        [[2, 4]],
        [[0]],
        [[]],
    ]


def test_sequences_in_and_out(either_runtime):
    model = either_runtime.load(
        parse("""g (seq(float[n]) s, float[n] x, int64 at) => (seq(float[n]) y, float[m] joined) {
        same = Identity(s)  [put] longer = SequenceInsert(same, x, at)  y = SequenceErase(longer)
        joined = ConcatFromSequence<axis=0>(longer) }""")
    )
    given = [X[0], X[1, :1]]
    results = model.run({"s": given, "x": [9], "at": -1})
    assert [element.tolist() for element in results["y"]] == [[0, 1, 2], [9]]
    assert results["joined"].tolist() == [0, 1, 2, 9, 3]
    assert len(given) == 2 and not np.shares_memory(results["y"][0], X)
    assert not any(map(is_tensor_node, model.graph.nodes))
    with pytest.raises(OutOfRangeError, match=r"SequenceInsert \(node 'put'\): position 3"):
        model.run({"s": given, "x": [9], "at": 3})


def test_an_optional_input_may_be_left_out(either_runtime):
    model = either_runtime.load(parse("g (optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }"))
    assert [model.run(feeds)["y"].item() for feeds in ({}, {"x": None}, {"x": [1]})] == [False, False, True]


def test_a_classifier_from_features_to_a_map(ref):
    model = parse("""g (map(string, float) x) => (int64[1] label, seq(map(int64, float)) y) {
        v = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x)
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints=[5, 7, 9], intercepts=[0.0, 1.0, 2.0],
            coefficients=[1.0, 0.0, 0.0, 2.0, 1.0, -1.0]>(v)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[5, 7, 9]>(scores) }""")
    label, scores = ref.load(model).run({"x": {"b": 2.0}}).values()
    expected = peer(model).run(None, {"x": {"b": 2.0}})
    assert (label.tolist(), scores) == (expected[0].tolist(), expected[1]) == ([7], [{5: 0, 7: 5, 9: 0}])


def test_local_functions(either_runtime):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    model = parse(f"""g (float[2,3] x, bool c) => (float[2,3] a, float[2,3] b, float[2,3] t) {{
            a = local.Outer<slope=0.5>(x, c)  b = local.Outer(x, c)  t = local.Bound(x) }}
        {header} Outer <slope: float = 0.25> (x, c) => (y) {{
            t = Neg(x)
            y = If(c) <then_branch = p () => (r) {{ r = local.Inner<k=@slope>(t) }},
                       else_branch = q () => (r) {{ r = local.Inner(t) }}> }}
        {header} Inner <k> (x) => (y) {{ y = LeakyRelu<alpha=@k>(x) }}
        {header} Bound (x, low) => (y) {{ high = Constant<value_float=2.0>()  y = Clip(x, low, high) }}""")
    model = either_runtime.load(model)
    for condition, slopes in ((True, (0.5, 0.25)), (False, (0.01, 0.01))):
        a, b, t = model.run({"x": X, "c": condition}).values()
        np.testing.assert_allclose([a, b, t], [-X * slopes[0], -X * slopes[1], np.minimum(X, 2)], rtol=1e-6)


def test_a_function_that_calls_itself(ref):
    text = """g (float x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""
    with pytest.raises(ModelError, match="'F' calls itself"):
        ref.load(parse(text))


def test_the_interpreter_prepares_once_and_frees_dead_values():
    prepared, seen, alive = [], [], []

    class Watch(kernelbay.Kernel):
        op = "Add"

        def prepare(self, call, record, context):
            prepared.append(call.input(1).value.item())

        def run(self, launch, inputs, outputs, context):
            alive.append(sum(earlier() is not None for earlier in seen))
            seen.append(weakref.ref(outputs[0]))
            np.add(*inputs, out=outputs[0])

    class Plugin:
        @kernelbay.hookimpl
        def kernelbay_kernels(self):
            return [Watch()]

    runtime = kernelbay.Runtime(["watch"], plugins={"watch": Plugin()})
    text = "g (float[n] x) => (float[n] y) <float w = {1}> { a = Add(x, w)  b = Add(a, w)  y = Add(b, w) }"
    interpreter = Interpreter(runtime, runtime.load(parse(text)).graph)
    for length in (1, 2):
        assert interpreter.run({"x": X[0, :length]})["y"].tolist() == [3, 4][:length]
    assert prepared == [1, 1, 1]
    assert alive == [0, 1, 1] * 2
