"""Python numbers and lists take the dtype that their position requires, unless that loses their value."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelbay import DTypeError, Op


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [
        *[("float32", value) for value in (2, 0.1, [1, 2.5], (1, 2), range(2), 10**20, np.inf, np.nan, True)],
        *[("float64", 0.1), ("float64", 1e300), ("float16", 0.1), (ml_dtypes.bfloat16, 3)],
        *[("int8", -128), ("int32", 2.0), ("int64", 2**53 + 1), ("uint64", 2**64 - 1)],
        *[("uint64", [2**64 - 1, 0]), ("int64", [2**53 + 1, 1.0]), ("float32", [[1], [2]])],
    ],
)
def test_a_literal_follows_the_array(ref, dtype, literal):
    zeros = np.zeros(2, dtype)
    for inputs in ([zeros, literal], [literal, zeros]):
        assert_array_equal(ref.run("Add", inputs), zeros + np.array(literal, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [
        *[("int32", 0.5), ("int8", 128), ("uint8", -1), ("int64", 2**63), ("int64", 10**30)],
        *[("int32", np.nan), ("float16", 1e6), ("float32", 1e-60), ("float32", 10**400), ("float32", "1")],
        *[("float32", [1, None]), ("float32", [[1], [2, 3]]), ("float32", 1j), ("int32", [1, 2.5])],
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_literal_that_would_change_is_refused(ref, dtype, literal):
    with pytest.raises(DTypeError, match=r"^Add: B "):
        ref.run("Add", [np.zeros(2, dtype), literal])


def test_narrow_integers_do_not_wrap(ref):
    x = np.zeros(1, ml_dtypes.int4)
    assert ref.run(Op("Concat", axis=0), [x, [7]]).astype(int).tolist() == [0, 7]
    with pytest.raises(DTypeError, match="cannot hold 8"):
        ref.run(Op("Concat", axis=0), [x, [8]])


def test_literals_alone(ref):
    assert_array_equal(ref.run("Add", [[1, 2], 3]), np.int64([4, 5]), strict=True)
    assert_array_equal(ref.run("Add", [[1, 2], 0.5]), np.float32([1.5, 2.5]), strict=True)
    assert_array_equal(ref.run("Sqrt", [[4, 9]]), np.float32([2, 3]), strict=True)
    assert_array_equal(ref.run("Where", [[True, False], 1, 0.5]), np.float32([1, 0.5]), strict=True)


def test_an_exponent_keeps_the_precision_of_a_float64_base(ref):
    x = np.float64([1e10])
    np.testing.assert_allclose(ref.run("Pow", [x, 0.1]), [10], rtol=1e-14)


def test_small_inputs_by_name(ref):
    x = np.float16([[-1, 2], [3, -4]])
    assert_array_equal(ref.run(Op("Clip", min=0.0), [x]), np.maximum(x, 0), strict=True)
    assert_array_equal(ref.run("Clip", [x, None, 1]), np.minimum(x, 1), strict=True)
    assert_array_equal(ref.run(Op("ReduceSum", axes=[0], keepdims=0), [x]), x.sum(0), strict=True)


def test_text_stays_text(ref):
    words = np.array(["a"])
    assert ref.run(Op("Concat", axis=0), [words, ["007", "end\0"]]).tolist() == ["a", "007", "end\0"]
    assert ref.run(Op("Concat", axis=0), [words.astype(np.dtypes.StringDType()), []]).tolist() == ["a"]
    for not_text in ([1], ["a", 1]):
        with pytest.raises(DTypeError, match="only strings"):
            ref.run(Op("Concat", axis=0), [words, not_text])
