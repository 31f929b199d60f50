"""What the conformance kit's small, valid cases do not reach, for kernels that take positions as data."""

import numpy as np
import pytest

from kernelbay import ArgumentError, Op, OutOfRangeError, Runtime
from kernelbay_numba.isa import AVX2
from kernelbay_numba.plugin import Plugin

REFERENCE = Runtime(backends=["ref"])


@pytest.fixture(scope="module", params=["host", pytest.param("avx2", marks=pytest.mark.slow)])
def native(request):
    isa = AVX2 if request.param == "avx2" else None
    return Runtime(threads=3, plugins={"numba": Plugin(isa)}, fallback="raise")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_as_the_reference(runtime, op, *inputs, tolerance=0.0):
    np.testing.assert_allclose(runtime.run(op, inputs), REFERENCE.run(op, inputs), rtol=0, atol=tolerance)


@pytest.mark.parametrize("index", [-1, 16, 2**40])
def test_max_unpool_refuses_an_index_outside_its_output(native, index):
    op = Op("MaxUnpool", kernel_shape=[2, 2], strides=[2, 2])
    with pytest.raises(OutOfRangeError, match=f"I holds {index}"):
        native.run(op, [normal(1, 1, 2, 2), np.array([[[[0, 2], [index, 10]]]])])


def test_max_unpool_keeps_the_last_element_for_a_repeated_index(native):
    indices = np.random.default_rng(0).integers(500, size=(2, 8, 40, 40))
    op = Op("MaxUnpool", kernel_shape=[2, 2], strides=[2, 2])
    assert_as_the_reference(native, op, normal(2, 8, 40, 40), indices)


@pytest.mark.parametrize("length", [-1, 5, -(2**63)])
def test_reverse_sequence_refuses_a_length_outside_the_steps(native, length):
    with pytest.raises(OutOfRangeError, match=f"sequence_lens holds {length}"):
        native.run("ReverseSequence", [normal(4, 2, 3), np.array([4, length])])


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence_in_several_tasks(native, time_axis):
    x = normal(37, 41, 70)
    lengths = np.random.default_rng(0).integers(x.shape[time_axis] + 1, size=x.shape[1 - time_axis])
    assert_as_the_reference(
        native, Op("ReverseSequence", time_axis=time_axis, batch_axis=1 - time_axis), x, lengths
    )


@pytest.mark.parametrize(
    ("box", "error"),
    [
        ([2, 0, 0, 3, 3], OutOfRangeError),
        ([-0.5, 0, 0, 3, 3], OutOfRangeError),
        ([np.nan, 0, 0, 3, 3], ArgumentError),
        ([0, 0, np.inf, 3, 3], ArgumentError),
        ([0, 0, 0, 3e9, 3], ArgumentError),
    ],
)
def test_max_roi_pool_refuses_what_the_reference_does(native, box, error):
    for runtime in (native, REFERENCE):
        with pytest.raises(error, match="rois"):
            runtime.run(Op("MaxRoiPool", pooled_shape=[2, 2]), [normal(2, 3, 4, 4), np.float32([box])])


def test_max_roi_pool_rounds_its_bins_as_the_reference_does(native):
    random = np.random.default_rng(0)
    boxes = np.float32(np.column_stack([random.integers(2, size=60), random.integers(-20, 100, (60, 4)) / 2]))
    boxes[0, 1:] = [-2e9, -2e9, 2e9, 2e9]
    assert_as_the_reference(native, Op("MaxRoiPool", pooled_shape=[7, 3]), normal(2, 19, 33, 40), boxes)


def test_deform_conv_with_offsets_that_leave_the_image_or_are_not_finite(native):
    offsets = normal(1, 8, 4, 4, seed=1)
    offsets[0, 0, 0] = [np.nan, np.inf, -np.inf, 1e30]
    offsets[0, 3, 1] = [-1e30, 2.0**63, -5, 5]
    inputs = normal(1, 3, 5, 5), normal(2, 3, 2, 2), offsets
    assert_as_the_reference(native, "DeformConv", *inputs, tolerance=1e-5)


@pytest.mark.slow
def test_deform_conv_in_several_blocks(native):
    op = Op("DeformConv", pads=[1, 1, 1, 1], group=2, offset_group=3)
    x, weights = normal(2, 60, 47, 49), normal(10, 30, 3, 3)
    offsets, mask = 3 * normal(2, 54, 47, 49, seed=1), normal(2, 27, 47, 49, seed=2)
    assert_as_the_reference(native, op, x, weights, offsets, normal(10), mask, tolerance=2e-4)


@pytest.mark.slow
def test_long_rows_in_several_tasks(native):
    assert_as_the_reference(native, "AffineGrid", normal(3, 2, 3), np.array([3, 1, 90, 77]), tolerance=2e-6)
    assert_as_the_reference(
        native, "AffineGrid", normal(2, 3, 4), np.array([2, 1, 9, 30, 37]), tolerance=2e-6
    )
    distances = Op("CDist", domain="com.microsoft", metric="euclidean")
    assert_as_the_reference(native, distances, normal(203, 19), normal(75, 19), tolerance=1e-5)
    fold = Op("Col2Im", pads=[4, 1, 0, 1], dilations=[2, 1])
    sizes = np.array([40, 45]), np.array([3, 3])
    assert_as_the_reference(native, fold, normal(2, 45, 40 * 45), *sizes, tolerance=1e-5)
