"""What a caller feeds to a model, and what they get back."""

import itertools

import numpy as np
import pytest

from kernelbay import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from onnx_helpers import parse

LOOKUP = """g (int64[n] ids, float[2] shift) => (float[n,2] y, float[n,2] rows)
    <float[3,2] table = {0, 1, 2, 3, 4, 5}> { [embed] rows = Gather(table, ids)  y = Add(rows, shift) }"""
GOOD = {"ids": [2, 0], "shift": [10, 20]}


@pytest.mark.parametrize(
    ("feeds", "kind", "cause"),
    [
        ({"ids": [0]}, ArgumentError, "no feed for 'shift'"),
        (GOOD | {"shfit": [1]}, ArgumentError, "no input 'shfit'.*did you mean 'shift'"),
        (GOOD | {"ids": np.zeros(1, np.int32)}, DTypeError, r"'ids' is int32\[1\].*astype\('int64'\)"),
        (GOOD | {"ids": [0.5]}, DTypeError, "'ids' must be int64, which cannot hold 0.5"),
        (GOOD | {"ids": [[0]]}, ShapeError, r"'ids' is int64\[1,1\], but the model takes int64\[n\]"),
        (GOOD | {"shift": [1, 2, 3]}, ShapeError, r"'shift' is float32\[3\]"),
        (GOOD | {"shift": None}, DTypeError, "'shift' is a NoneType"),
        ([[0], [1, 2]], DTypeError, "feeds go in a dict"),
        (GOOD | {"ids": [3]}, OutOfRangeError, r"Gather \(node 'embed'\)"),
    ],
)
def test_a_bad_feed_is_named_and_the_model_still_works(either_runtime, feeds, kind, cause):
    model = either_runtime.load(parse(LOOKUP))
    with pytest.raises(kind, match=cause):
        model.run(feeds)
    assert model.run(GOOD)["y"].tolist() == [[14, 25], [10, 21]]


def test_outputs_come_in_the_graphs_order_or_as_asked(either_runtime):
    model = either_runtime.load(parse(LOOKUP))
    assert list(model.run(GOOD)) == ["y", "rows"]
    assert list(model.run(GOOD, outputs=["rows"])) == ["rows"]
    with pytest.raises(ArgumentError, match="no output 'row'"):
        model.run(GOOD, outputs=["row"])
    with pytest.raises(ArgumentError, match="list of names"):
        model.run(GOOD, outputs="y")


def test_size_names_are_labels_and_negative_sizes_are_dynamic(either_runtime):
    proto = parse("g (float[n] a, float[n] b, float[1] c) => (float[n] y) { y = Concat<axis=0>(a, b, c) }")
    proto.graph.input[2].type.tensor_type.shape.dim[0].dim_value = -1
    model = either_runtime.load(proto)
    assert [info.shape for info in model.inputs] == [("n",), ("n",), (None,)]
    assert model.run({"a": [1], "b": [2, 3], "c": [4, 5, 6]})["y"].tolist() == [1, 2, 3, 4, 5, 6]


def test_an_initialiser_that_is_an_input_is_its_default(either_runtime):
    text = "g (float[1,1] x, float[1,1] w) => (float[1,1] y) <float[1,1] w = {2}> { y = MatMul(x, w) }"
    model = either_runtime.load(parse(text))
    assert [info.name for info in model.inputs] == ["x"]
    answers = [model.run({"x": [[3]], **feeds})["y"].item() for feeds in ({}, {"w": [[5]]}, {})]
    assert answers == [6, 15, 6]
    assert len(either_runtime.load(parse(text, ir_version=3)).graph.inputs) == 1


def test_results_belong_to_the_caller(either_runtime):
    model = either_runtime.load(
        parse("""g (float[2] x) => (float[2] x, float[2] w, float[2] a, float[2] b, float[2] c, float[2] d)
        <float[2] w = {1, 2}> { a = Neg(x)  b = Identity(a)  s = SequenceConstruct(a, x)
        i = Constant<value_int=0>()  c = SequenceAt(s, i)  d = Identity(w) }""")
    )
    x = np.ones(2, np.float32)
    first = model.run({"x": x})
    for one, other in itertools.combinations([x, *first.values(), *model.run({"x": x}).values()], 2):
        assert not np.shares_memory(one, other)
    first["w"][:] = first["d"][:] = 0
    assert model.run({"x": x})["d"].tolist() == [1, 2]


def test_strided_and_byte_swapped_feeds(either_runtime):
    model = either_runtime.load(parse(LOOKUP))
    feeds = {"ids": np.array([0, 1, 2], ">i8")[::-2], "shift": np.broadcast_to(np.float32(10), 2)}
    assert model.run(feeds)["y"].tolist() == [[14, 15], [10, 11]]


def test_text_stays_text(ref):
    model = ref.load(
        parse('g (string[n] x) => (string[n] y) <string[1] w = {"é"}> { y = StringConcat(x, w) }')
    )
    for given in (["007", "ü"], np.array(["007", "ü"])):
        assert model.run({"x": given})["y"].tolist() == ["007é", "üé"]
