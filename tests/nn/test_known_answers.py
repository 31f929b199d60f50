"""Answers worked out by hand, for the calls on which runtimes disagree."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelbay import Op, Runtime
from kernelbay.ops import sliding_window, transposed_window

run = Runtime(backends=["ref"]).run
NAN, INF = np.nan, np.inf


def line(*values, dtype=np.float32):
    """One image of one channel and one spatial axis."""
    return np.array([[values]], dtype)


def noise(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def test_windows_resolve_their_pads():
    same = sliding_window([6, 5], [3, 2], {"auto_pad": "SAME_LOWER", "strides": (2, 1)})
    assert (same.pads_begin, same.pads_end, same.output) == ((1, 1), (0, 0), (3, 5))
    grown = transposed_window([3], [3], {"strides": (2,), "pads": (1, 0), "output_padding": (1,)})
    assert (grown.pads_begin, grown.pads_end, grown.output) == ((1,), (-1,), (7,))


def test_same_padding_covers_a_dilated_window():
    y = run(Op("Conv", dilations=[2], auto_pad="SAME_UPPER"), [line(1, 2, 4, 8, 16), line(1, 1, 1)])
    assert_array_equal(y, line(5, 10, 21, 10, 20))


def test_same_padding_never_crops():
    y = run(Op("MaxPool", kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"), [line(1, 2, 3)])
    assert_array_equal(y, line(1))


def test_conv_transpose_with_same_padding_multiplies_the_size_by_the_stride():
    y = run(Op("ConvTranspose", strides=[2], auto_pad="SAME_UPPER"), [line(1, 2), line(3), [0.5]])
    assert_array_equal(y, line(3.5, 0.5, 6.5, 0.5))


def test_conv_of_an_image_that_is_taken_in_bands():
    x = noise(1, 1, 700, 500)
    y = run("Conv", [x, np.ones((1, 1, 3, 3), np.float32)])
    assert_allclose(y, sum(x[..., i : i + 698, j : j + 498] for i, j in np.ndindex(3, 3)), atol=1e-5)


def test_half_precision_conv_accumulates_in_float32():
    ones = np.ones((1, 3000, 1), np.float16)
    assert_array_equal(run("Conv", [ones, ones]), line(3000, dtype=np.float16), strict=True)


@pytest.mark.parametrize("position", range(3))
def test_max_pools_keep_nan_wherever_it_stands(position):
    x = line(1, 3, 2)
    x[0, 0, position] = NAN
    y, where = run(Op("MaxPool", kernel_shape=[3], outputs=2), [x])
    assert np.isnan(y.item()) and where.item() == position
    assert np.isnan(run("GlobalMaxPool", [x]).item())


@pytest.mark.parametrize(("lowest", "dtype"), [(-INF, np.float32), (-128, np.int8)])
def test_max_pool_never_picks_padding(lowest, dtype):
    y, where = run(
        Op("MaxPool", kernel_shape=[2], pads=[1, 1], outputs=2), [line(lowest, lowest, dtype=dtype)]
    )
    assert_array_equal(y, line(lowest, lowest, lowest))
    assert_array_equal(where, line(0, 0, 1))


def test_average_pool_counts_padding_at_the_end():
    op = Op("AveragePool", kernel_shape=[3], auto_pad="SAME_UPPER", count_include_pad=1)
    assert_allclose(run(op, [line(3, 6, 9, 12)]), line(3, 6, 9, 7))


def test_average_pool_does_not_count_what_ceil_mode_overhangs():
    op = Op("AveragePool", kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1)
    assert_allclose(run(op, [line(2, 4, 6, 8, 10)]), line(3, 7, 10))


def test_ceil_mode_does_not_apply_under_auto_pad():
    op = Op("MaxPool", kernel_shape=[2], strides=[2], ceil_mode=1, auto_pad="VALID")
    assert_array_equal(run(op, [line(1, 2, 3)]), line(2))


def test_resize_reads_scales_at_float32_precision():
    x = np.arange(10, dtype=np.float32)
    assert run(Op("Resize", scales=[0.7]), [x]).shape == (7,)
    op = Op("Resize", scales=[0.6], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    assert_array_equal(run(op, [x]), [0, 1, 3, 5, 6, 8])


def test_resize_crops_an_axis_whose_size_stays():
    op = Op(
        "Resize", mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=-1.0
    )
    assert_allclose(run(op, [np.float32([0, 10, 20]), [0.25, 1.25], None, [3]]), [5, 15, -1])


def test_resize_rounds_and_saturates_integers():
    x = np.uint8([0, 0, 255, 255])
    op = Op("Resize", mode="cubic", scales=[2])
    exact = run(op, [x.astype(np.float64)])
    assert exact.min() < -1 and exact.max() > 256
    assert_array_equal(run(op, [x]), np.rint(exact).clip(0, 255).astype(np.uint8), strict=True)


def test_resize_moves_text_and_large_integers_unchanged():
    assert run(Op("Resize", scales=[2]), [["a", "b"]]).tolist() == ["a", "a", "b", "b"]
    assert run(Op("Resize", scales=[2]), [[2**62 + 1]]).tolist() == [2**62 + 1] * 2


def test_old_opsets_keep_their_meaning():
    x = np.float32([1, 2, 3, 4])
    assert_array_equal(run(Op("Resize", opset=10), [x, [0.6]]), [1, 3])
    assert_array_equal(run(Op("Resize", opset=11), [x, np.float32([]), np.float32([]), [2]]), [1, 3])
    assert_array_equal(run(Op("Upsample", opset=7, scales=[2.0], mode="linear"), [x[:2]]), [1, 1.5, 2, 2])
    assert_allclose(run(Op("GridSample", opset=16, mode="bilinear"), [line(2, 4), line(0)]), line(3))
    assert run(Op("DFT", opset=17, onesided=1), [noise(1, 8, 6, 1)]).shape == (1, 5, 6, 2)
    assert_allclose(run(Op("HammingWindow", opset=17), [2]), [4 / 46, 1])
    assert_allclose(run("HammingWindow", [2]), [0.08, 1])
    assert run(Op("QuantizeLinear", opset=23, output_dtype=0, precision=0), [x, 1.0]).dtype == np.uint8
    boxes = [noise(1, 1, 4, 4), [[0, 0, 2, 3]], [0]]
    unshifted = run(Op("RoiAlign", coordinate_transformation_mode="output_half_pixel"), boxes)
    assert run(Op("RoiAlign", opset=10), boxes) == unshifted != run("RoiAlign", boxes)


def test_grid_sample_outside_the_image_reads_nothing():
    assert_array_equal(
        run("GridSample", [line(INF, NAN), np.float32([[[-5], [INF], [1e30]]])]), line(0, 0, 0)
    )


@pytest.mark.parametrize(("name", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_batch_first_layout_only_moves_axes(name, gates):
    x, h = noise(4, 3, 2), noise(2, 3, 5)
    weights = [noise(2, 5 * gates, 2), noise(2, 5 * gates, 5), None, [4, 1, 2]]
    y, last = run(Op(name, direction="bidirectional", outputs=2), [x, *weights, h])
    op = Op(name, direction="bidirectional", layout=1, outputs=2)
    moved_y, moved_last = run(op, [x.swapaxes(0, 1), *weights, h.swapaxes(0, 1)])
    assert_allclose(moved_y, y.transpose(2, 0, 1, 3), atol=1e-6)
    assert_allclose(moved_last, last.swapaxes(0, 1), atol=1e-6)


def test_attention_gives_zero_for_a_masked_row_and_nan_for_nan():
    q, v = np.float32([0, 0, NAN]).reshape(1, 1, 3, 1), np.float32([2, 4]).reshape(1, 1, 2, 1)
    mask = np.array([[True, True], [False, False], [True, True]])
    assert_array_equal(run("Attention", [q, v, v, mask]).ravel(), [3, 0, NAN])


def test_integer_products_do_not_saturate():
    a, b = np.full((4, 32), 255, np.uint8), np.full((32, 2), 127, np.int8)
    assert_array_equal(run("MatMulInteger", [a, b]), np.full((4, 2), 32 * 255 * 127))
    deep = 40001  # an odd sum above 2²⁴, which float32 cannot hold
    x, w = np.full((1, deep, 1), 255, np.uint8), np.full((1, deep, 1), 127, np.int8)
    assert run("ConvInteger", [x, w]).item() == deep * 255 * 127


def test_zero_points_and_scales_per_row_column_and_filter():
    a, b = np.uint8([[3, 5], [4, 8]]), np.int8([[1, 2], [3, 6]])
    assert_array_equal(run("MatMulInteger", [a, b, [1, 2], [1, 0]]), [[8, 28], [12, 40]])
    y = run("QLinearMatMul", [a, [1, 0.5], [1, 2], b, [1, 0.25], [1, 0], 1, np.int8(-1)])
    assert_array_equal(y, np.int8([[7, 6], [5, 4]]), strict=True)
    op = Op("ConvInteger", pads=[1, 0])
    assert_array_equal(run(op, [a[None, :1], b[:, None], 1, [0, 2]]), [[[4, 10], [8, 18]]])


def test_quantisation_rounds_to_even_and_saturates():
    x = np.float32([0.5, 1.5, 2.5, -0.5, 1e9, -INF, NAN])
    assert run("QuantizeLinear", [x, 1.0, np.int8(1)]).tolist() == [1, 3, 3, 1, 127, -128, 1]
    narrow = run(Op("QuantizeLinear", output_dtype=ml_dtypes.int4), [x, 1.0])
    assert narrow.astype(np.int8).tolist() == [0, 2, 2, 0, 7, -8, 0]
    for dtype, largest in [(ml_dtypes.float8_e4m3fn, 448), (ml_dtypes.float6_e2m3fn, 7.5)]:
        y = run(Op("QuantizeLinear", output_dtype=dtype), [x[4:6], 1.0])
        assert run("DequantizeLinear", [y, 2.0]).tolist() == [2 * largest, -2 * largest]


def test_dynamic_quantisation_of_zeros_gives_zeros():
    y, scale, zero = run("DynamicQuantizeLinear", [np.zeros(3, np.float32)])
    assert (y.tolist(), scale.item(), zero.item()) == ([0, 0, 0], 1, 0)


def test_a_small_loss_is_not_rounded_to_zero():
    assert_allclose(run("SoftmaxCrossEntropyLoss", [np.float32([[30, 0]]), [0]]), np.exp(-30), rtol=1e-5)


def test_a_symmetric_window_of_one_point_is_its_peak():
    assert run(Op("HannWindow", periodic=0), [1]).tolist() == [1]


def test_float32_statistics_do_not_round_a_float64_batch_normalization():
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    inputs = [np.ones((1, 1)), one, zero, zero, 2 * one]
    y = run(Op("BatchNormalization", epsilon=0.0), inputs)
    assert y.item() == pytest.approx(2**-0.5, rel=1e-15, abs=0)


def test_a_float32_grid_does_not_round_a_float64_grid_sample():
    x, grid = np.array([[[0.0, 1.0]]]), np.full((1, 1, 1), 0.1, np.float32)
    y = run(Op("GridSample", align_corners=1), [x, grid])
    assert y.item() == pytest.approx((1 + grid.item()) / 2, rel=1e-15, abs=0)


@pytest.mark.parametrize("reach", [300, 1_000_000])
def test_roi_align_of_a_box_far_larger_than_the_image(reach):
    """A sample falls on each pixel's centre. Those one step outside count too, as the nearest pixel."""
    x = np.arange(1, 21, dtype=np.float64).reshape(1, 1, 4, 5)
    box = np.array([[-reach, -reach, 2 * reach, 2 * reach]], np.float64) + 2**-10
    inputs = [x, box, np.array([0])]
    counted = np.pad(x[0, 0], ((1, 0), (1, 0)), mode="edge")
    mean = run(Op("RoiAlign", mode="avg"), inputs)
    np.testing.assert_allclose(mean.item() * (3 * reach) ** 2, counted.sum(), rtol=1e-3)
    inputs[0] = -x
    assert run(Op("RoiAlign", mode="max"), inputs).item() == 0


@pytest.mark.parametrize("side", [2, 3])
def test_small_determinants_are_lapacks(side):
    x = np.random.default_rng(0).standard_normal((2, 5, side, side), np.float32)
    assert_allclose(run("Det", [x]), np.linalg.det(x.astype(np.float64)), rtol=1e-6)
    assert run("Det", [np.diag(np.float32([1e30, 1e-30, 2][:side]))]) == pytest.approx(side - 1)
