"""`Runtime.load(initializers=...)`."""

import numpy as np
import pytest
from onnx import TensorProto

import kernelbay
from onnx_helpers import parse

NEW = np.float32([10, 20])


def test_initializers_are_replaced_in_subgraphs_and_constant_nodes(ref):
    proto = parse("""g (bool c) => (float[2] y) {
        k = Constant<value = float[2] {1, 1}>()
        y = If(c) <then_branch = t () => (float[2] a) <float[2] w = {1, 2}> { a = Add(w, k) },
                   else_branch = e () => (float[2] b) { b = Identity(k) }> }""")
    model = ref.load(proto, initializers={"w": NEW, "k": NEW * 10})
    assert model.run({"c": True})["y"].tolist() == [110, 220]


def test_the_file_of_a_replaced_initializer_need_not_exist(ref):
    proto = parse("g () => (float[2] y) <float[2] w = {1, 2}> { y = Neg(w) }")
    tensor = proto.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="absent.bin")
    assert ref.load(proto, initializers={"w": NEW}).run({})["y"].tolist() == [-10, -20]


@pytest.mark.parametrize(
    ("initializers", "message"),
    [
        ({"weigth": NEW}, "no initializer 'weigth'; did you mean 'weight'"),
        ({"weight": NEW[:1]}, r"is float32\[1\], but the model's is float32\[2\]"),
        ({"weight": NEW.astype("int32")}, r"is int32\[2\], but"),
        ([NEW], "takes a dict"),
    ],
)
def test_an_initializer_that_does_not_fit_is_refused(ref, initializers, message):
    proto = parse("g () => (float[2] y) <float[2] weight = {1, 2}> { y = Neg(weight) }")
    with pytest.raises(kernelbay.KernelbayError, match=message):
        ref.load(proto, initializers=initializers)
