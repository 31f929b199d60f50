"""Only `out` is ever written, and a result belongs to the caller."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelbay import Kernel, KernelbayError, Op, kernel, runtime
from kernelbay.ops import FLOATS, Input, operator


def square():
    return np.arange(16, dtype=np.float32).reshape(4, 4)


VIEWS = {
    "the input itself": lambda m: (m, m, m),
    "its transpose": lambda m: (m, m.T, m),
    "a transposed out": lambda m: (m, m, m.T),
    "a reversed out": lambda m: (m, m, m[::-1]),
    "shifted": lambda m: (m[:3, :3], m[1:, 1:], m[1:, :3]),
    "shifted and contiguous": lambda m: (m[:3], square(), m[1:]),
}


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(("op", "oracle"), [("Add", np.add), ("MatMul", np.matmul)])
def test_out_may_overlap_an_input(views, op, oracle):
    a, b, out = views(square())
    b = b[: len(a)] if op == "Add" else b
    expected = oracle(a, b)
    assert runtime.run(op, [a, b], out=out) is out
    assert_array_equal(out, expected)


def test_a_broadcast_input_inside_out():
    m = square()
    runtime.run("Add", [m, m[0]], out=m)
    assert_array_equal(m, square() + square()[0])


def test_odd_outs_are_filled_and_their_neighbours_left():
    wide = np.full((4, 8), -1, np.float32)
    unaligned = np.ndarray((4, 4), np.float32, np.empty(65, np.uint8), offset=1)
    for out in (wide[:, ::2], unaligned, np.empty((4, 4), ">f4")):
        runtime.run("Add", [square(), 1], out=out)
        assert_array_equal(out, square() + 1)
    assert (wide[:, 1::2] == -1).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((4, 5), np.float32), r"is float32\[4,5\], but the result is float32\[4,4\]"),
        (np.zeros((4, 4)), r"is float64\[4,4\]"),
        (np.broadcast_to(np.float32(0), (4, 4)), "read-only"),
        (np.ndarray((4, 4), np.float32, np.zeros(4, np.float32), strides=(0, 4)), "broadcast view"),
        (np.ma.zeros((4, 4), np.float32), "masked"),
        ((np.zeros((4, 4), np.float32),) * 2, "2 arrays for 1 outputs"),
        (0.0, "is a float"),
    ],
)
def test_a_wrong_out_is_refused_and_left_alone(out, message):
    with pytest.raises(KernelbayError, match=f"^Add: `out` .*{message}"):
        runtime.run("Add", [square(), square()], out=out)
    assert not np.any(out)


def test_several_outs(ref):
    split, m = Op("Split", axis=1, split=[2, 2], outputs=2), square()
    ref.run(split, [m], out=(m[:, 2:], m[:, :2]))
    assert_array_equal(m, square()[:, [2, 3, 0, 1]])
    with pytest.raises(ValueError, match="overlap each other"):
        ref.run(split, [m], out=(m[:, :2], m[:, 1:3]))


def test_out_where_the_shape_depends_on_the_data(runtime_with):
    positives = operator("Positives", [Input("X", FLOATS)], reference=lambda x: x[x > 0])(lambda x: None)
    runtime, out = runtime_with(ops=[positives]), np.zeros(2, np.float32)
    runtime.run("Positives", [[0, 5, 7]], out=out)
    with pytest.raises(ValueError, match=r"result is float32\[1\]"):
        runtime.run("Positives", [[0, 0, 9]], out=out)
    assert out.tolist() == [5, 7]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_kernel_shares_memory_only_as_it_declares(runtime_with, in_place):
    shared = []

    class Identity(Kernel):
        op = "Identity"

        def run(self, launch, inputs, outputs, context):
            shared.append(np.shares_memory(inputs[0], outputs[0]))
            outputs[0][...] = inputs[0]

    Identity.in_place = in_place
    x = square()
    runtime_with(Identity()).run("Identity", [x], out=x)
    assert shared == [in_place]


def test_only_the_first_output_works_in_place(runtime_with):
    class Split(Kernel):
        op, in_place = "Split", True

        def run(self, launch, inputs, outputs, context):
            outputs[1][...] = -1
            outputs[1][...] = inputs[0]

    x = np.float32([1, 2])
    runtime_with(Split()).run(Op("Split", split=[0, 2], outputs=2), [x], out=(np.float32([]), x))
    assert x.tolist() == [1, 2]


KEPT = np.zeros((4, 4), np.float32)


def into_kept(x):
    KEPT[...] = x
    return KEPT


@pytest.mark.parametrize(
    "identity",
    [lambda x: x, lambda x: x[...], into_kept, lambda x: into_kept(x)[...], lambda x: x.astype(">f4")],
    ids=["input", "view of input", "kept buffer", "view of kept buffer", "byte-swapped"],
)
def test_a_result_belongs_to_the_caller(runtime_with, identity):
    runtime, x = runtime_with(kernel("Identity")(identity)), square()
    results = [runtime.run("Identity", [x]) for _ in range(2)]  # the second takes the quick path
    x += 100
    runtime.run("Identity", [x])
    for result in results:
        assert_array_equal(result, square(), strict=True)
        assert result.flags.writeable and result.flags.c_contiguous


def test_a_fresh_result_is_not_copied(runtime_with):
    addresses = []

    @kernel("Neg")
    def negate(x):
        result = -x
        addresses.append(result.ctypes.data)
        return result

    assert [runtime_with(negate).run("Neg", [square()]).ctypes.data] == addresses
