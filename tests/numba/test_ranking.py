"""What the conformance kit's short lines do not reach, in the kernels that rank numbers."""

import numpy as np
import pytest

from kernelbay import ArgumentError, Op, Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin

REFERENCE = Runtime(backends=["ref"])
SPECIALS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45]
DTYPES = ["float32", pytest.param("int64", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=["host", pytest.param("avx2", marks=pytest.mark.slow)])
def native(request):
    isa = AVX2 if request.param == "avx2" else None
    return Runtime(threads=3, plugins={"numba": Plugin(isa)}, fallback="raise")


def hard_lines(size, dtype):
    """Rows that are random, full of ties, rising, falling, of extreme values, and all alike."""
    random = np.random.default_rng(size)
    is_float = np.dtype(dtype).kind == "f"
    extremes = np.array(SPECIALS if is_float else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, -1], dtype)
    rows = [
        random.normal(0, 1000, size),
        random.integers(-3, 3, size),
        np.arange(size),
        -np.arange(size),
        random.choice(extremes, size),
        *(np.full(size, value) for value in extremes[:4]),
    ]
    return np.stack([row.astype(dtype) for row in rows])


def assert_same_bits(native, op, *inputs):
    found, expected = native.run(op, inputs), REFERENCE.run(op, inputs)
    for ours, theirs in zip(found, expected) if isinstance(found, tuple) else [(found, expected)]:
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_through_every_stage(native, dtype, largest):
    for size in (5, 64, 65, 256, 257, 271, 3001):
        for k in {1, 3, 5, 30, 64, 65, 129, 700, size - 1, size}:
            if k <= size:
                assert_same_bits(native, Op("TopK", largest=largest), hard_lines(size, dtype), np.array([k]))


def test_extremes_of_many_very_short_rows(native):
    assert_same_bits(native, Op("ArgMax", axis=1), hard_lines(150, "float32")[3:6].T.copy())


def test_top_k_without_positions_along_an_outer_axis(native):
    assert_same_bits(native, Op("TopK", axis=0, outputs=1), hard_lines(300, "float32").T, np.array([7]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_extremes_among_ties_and_special_values(native, dtype, name, last):
    for size in (3, 16, 150):
        for axis in (0, 1):
            assert_same_bits(native, Op(name, axis=axis, select_last_index=last), hard_lines(size, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ArgMax", "Hardmax", "LogSoftmax"])
def test_lines_of_a_tensor_whose_axes_are_permuted(native, name):
    x = np.random.default_rng(0).standard_normal((2, 30, 41, 19), np.float32).transpose(0, 3, 1, 2)
    for axis in range(4):
        op = Op(name, axis=axis)
        np.testing.assert_allclose(native.run(op, [x]), REFERENCE.run(op, [x]), rtol=1e-6, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Hardmax", "LogSoftmax"])
@pytest.mark.parametrize("shape", [(7, 301, 2), (1003, 10), (37, 700)])
def test_rows_that_are_turned_into_columns_or_grouped(native, name, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_allclose(native.run(name, [x]), REFERENCE.run(name, [x]), rtol=1e-6, strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_the_small_loss_of_a_confident_prediction(native, axis):
    x = np.float32([[40, 0, -np.inf], [7, 7, -200]])
    expected = np.array([[-np.exp(-40.0), -40, -np.inf], [-np.log(2), -np.log(2), -207 - np.log(2)]])
    if axis == 0:
        x, expected = x.T.copy(), expected.T
    np.testing.assert_allclose(native.run(Op("LogSoftmax", axis=axis), [x]), expected, rtol=1e-6)


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize("limit", [-1, 1, 20, 2**63 - 1])
@pytest.mark.parametrize("least_score", [None, 0.5, np.nan])
def test_suppression_of_crowded_and_broken_boxes(native, centres, limit, least_score):
    random = np.random.default_rng(0)
    boxes = np.float32(random.integers(0, 12, (2, 400, 4)))
    scores = np.float32(random.integers(0, 50, (2, 3, 400)) / 50)
    for array in (boxes, scores):
        array.flat[random.choice(array.size, 40)] = random.choice([*SPECIALS, 1e30], 40)
    for overlap in (0.0, 0.25):
        thresholds = np.float32([overlap]), None if least_score is None else np.float32([least_score])
        op = Op("NonMaxSuppression", center_point_box=centres)
        assert_same_bits(native, op, boxes, scores, np.array([limit]), *thresholds)


@pytest.mark.parametrize("overlap", [-0.5, 1.5, np.nan])
def test_suppression_refuses_an_overlap_that_is_no_share(native, overlap):
    inputs = [np.ones((1, 2, 4), np.float32), np.ones((1, 1, 2), np.float32), [1], np.float32([overlap])]
    with pytest.raises(ArgumentError, match=r"iou_threshold must lie in \[0, 1\]"):
        native.run("NonMaxSuppression", inputs)
