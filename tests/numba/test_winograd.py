"""Under Winograd's algorithms, each output is about as accurate as a direct sum of its own window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from graph.helpers import model_of
from kernelbay import Op, Runtime
from kernelbay_numba.isa import AVX2, BASELINE
from kernelbay_numba.plugin import Plugin

EPSILON = np.finfo(np.float32).eps
TAPS = {"winograd_f4x3": 3, "winograd_f2x3": 3, "winograd_f2x5": 5}


@pytest.fixture(
    params=["winograd_f4x3", "winograd_f2x3", pytest.param("winograd_f2x5", marks=pytest.mark.slow)]
)
def kernel(request):
    return request.param


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def filters_for(kernel, filters=70, channels=37):
    return normal(filters, channels, TAPS[kernel], TAPS[kernel], seed=1)


def convolve(runtime, kernel, x, w, pad=None):
    pad = w.shape[-1] // 2 if pad is None else pad
    name = f"numba/Conv/cpu/{x.dtype.name}/channels_last/{kernel}"
    return runtime.prepare(Op("Conv", pads=[pad] * 4), [x, w], [1], kernel=name)(x)


def exact(x, w, pad=None):
    pad = w.shape[-1] // 2 if pad is None else pad
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,fcij->nfhw", windows, w.astype(np.float64), optimize=True)


def assert_as_accurate_as_a_direct_sum(y, x, w, pad=None, epsilons=64):
    """The allowance is zero where every product is."""
    allowance = epsilons * EPSILON * exact(abs(x), abs(w), pad)
    assert np.count_nonzero(~(abs(y - exact(x, w, pad)) <= allowance)) == 0


@pytest.mark.parametrize("value", [1e2, 3e2, 1e3, 5e3, 1e4, 1e5, 1e8, -1e20, 1e37])
def test_one_large_element_harms_no_other_window(runtime, kernel, value):
    x, w = normal(2, 37, 13, 14), filters_for(kernel)
    x[0, 3, 6, 7] = x[1, 36, 0, 13] = x[1, 20, 8, 3] = value
    assert_as_accurate_as_a_direct_sum(convolve(runtime, kernel, x, w), x, w)


@pytest.mark.parametrize("pad", [0, 1, 6])
def test_regions_of_very_different_size(runtime, kernel, pad):
    x, w = normal(1, 37, 30, 27), filters_for(kernel)
    x[:, :, 9:, :] *= 1e-6
    x[:, :, :, 14:] *= 1e-9
    assert_as_accurate_as_a_direct_sum(convolve(runtime, kernel, x, w, pad), x, w, pad)


@pytest.mark.parametrize("density", [0.0005, 0.005])
def test_zeros_stay_zero(runtime, kernel, density):
    mask = (np.random.default_rng(0).random((1, 64, 32, 32)) < density).astype(np.float32)
    w = np.ones_like(filters_for(kernel, 64, 64))
    y = convolve(runtime, kernel, mask, w)
    assert (y >= 0).all()
    np.testing.assert_array_equal(y == 0, exact(mask, w) == 0)
    assert_as_accurate_as_a_direct_sum(y, mask, w)


@pytest.mark.parametrize("structure", ["one tap is zero", "own channel only", "one filter is an identity"])
def test_filters_that_ignore_a_part_of_their_window(runtime, kernel, structure):
    w = filters_for(kernel, 37, 37)
    centre = TAPS[kernel] // 2
    if structure == "one tap is zero":
        w[:, :, centre, centre] = 0
    elif structure == "own channel only":
        w *= np.eye(37, dtype=np.float32)[:, :, None, None]
    else:
        w[5] = 0
        w[5, 5, centre, centre] = 1
    x = np.maximum(normal(1, 37, 12, 12) - 1, 0)
    x[0, 3, 5, 6] = 1e8
    assert_as_accurate_as_a_direct_sum(convolve(runtime, kernel, x, w), x, w)


def test_channels_count_by_how_strongly_they_are_read(runtime, kernel):
    scales = np.float32(10) ** np.linspace(-2, 2, 37, dtype=np.float32)[:, None, None]
    x, w = normal(1, 37, 12, 12) / scales, filters_for(kernel) * scales
    x[0, -1, 5, 6] = 1e4
    assert_as_accurate_as_a_direct_sum(convolve(runtime, kernel, x, w), x, w)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_what_is_not_finite_reaches_only_its_own_windows(runtime, kernel, value):
    x, w = normal(2, 37, 13, 14), filters_for(kernel) / 16
    w[:, 4] = 0  # Not even a channel that no filter reads may overflow in the transforms.
    x[0, 3, 6, 7] = x[1, 4, 2, 2] = value
    np.testing.assert_allclose(convolve(runtime, kernel, x, w), exact(x, w), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite(runtime, kernel, value):
    x, w = normal(1, 37, 9, 9), filters_for(kernel) / 16
    w[2, 3, 1, 1] = value
    np.testing.assert_allclose(convolve(runtime, kernel, x, w, 0), exact(x, w, 0), rtol=1e-4, atol=1e-4)


def test_outputs_that_are_computed_again_get_the_whole_epilogue(runtime):
    w, bias = normal(48, 48, 3, 3, seed=1), normal(48, seed=2)
    w[7] = 0  # A dead filter and a dead channel are usual in trained networks, and leave Winograd in use.
    w[:, 9] *= 1e-12
    source = """g (float[1, 48, 40, 40] x, float[1, 48, 40, 40] skip) => (y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w, bias)  b = Add(a, skip)  y = Relu(b)
    }"""
    model = runtime.load(model_of(source, w=w, bias=bias))
    x, skip = normal(1, 48, 40, 40), normal(1, 48, 40, 40, seed=3)
    x[:, :, 21:] = 0
    x[0, 3, 6, 7] = 1e8
    feeds = {"x": x, "skip": skip}
    expected = np.maximum(exact(x, w) + bias[:, None, None] + skip, 0)
    np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=1e-5, atol=1e-3)
    assert any(step.routine.startswith("winograd_f4x3") for step in model.explain(feeds).steps)


@pytest.mark.slow
def test_half_precision(runtime, kernel):
    mask = (np.random.default_rng(0).random((1, 64, 32, 32)) < 0.001).astype(np.float16)
    w = np.ones_like(filters_for(kernel, 64, 64), np.float16)
    np.testing.assert_array_equal(convolve(runtime, kernel, mask, w), exact(mask, w))


@pytest.mark.slow
@pytest.mark.parametrize(("isa", "threads"), [(AVX2, 3), (BASELINE, 1)], ids=["avx2", "baseline"])
def test_other_vector_widths(kernel, isa, threads):
    runtime = Runtime(threads=threads, plugins={"numba": Plugin(isa)})
    x, w = normal(1, 37, 13, 14), filters_for(kernel)
    x[0, 3, ::5, ::6] = 1e8
    assert_as_accurate_as_a_direct_sum(convolve(runtime, kernel, x, w), x, w)


@pytest.mark.parametrize(("side", "threads"), [(13, 16), (30, 5), (30, 64)])
def test_many_threads_give_the_bits_that_one_gives(kernel, side, threads):
    """With few tiles for each thread, the transforms and the products become steps of their own."""
    x, w = normal(1, 37, side, side + 1), filters_for(kernel, filters=150)
    x[0, 3, ::5, ::6] = 1e8  # The guard then has outputs computed again.
    alone = convolve(Runtime(threads=1), kernel, x, w)
    np.testing.assert_array_equal(convolve(Runtime(threads=threads), kernel, x, w), alone)
    assert_as_accurate_as_a_direct_sum(alone, x, w)


# Each has a kernel, the sizes of the image and of the filters, and the attributes.
OTHER_WINDOWS = {
    "3-D": ("winograd_f4x3", (5, 9, 10), (3, 3, 3), {"pads": [1] * 6}),
    "3-D, strided in depth": ("winograd_f2x3", (7, 6, 9), (2, 3, 3), {"strides": [2, 1, 1]}),
    "dilated": ("winograd_f4x3", (19, 23), (3, 3), {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
    "dilated beyond the image": ("winograd_f2x3", (7, 9), (3, 3), {"dilations": [8, 8], "pads": [8] * 4}),
    "1-D": ("winograd_1d_f4x3", (301,), (3,), {"pads": [1, 1]}),
    "1-D, one tap over": ("winograd_1d_f4x3", (301,), (7,), {"dilations": [3], "pads": [9, 9]}),
    "1-D, two taps over": ("winograd_1d_f4x3", (301,), (11,), {"pads": [10, 0]}),
    "rows": ("winograd_1d_f4x3", (9, 30), (4, 7), {"strides": [2, 1], "pads": [1, 3, 1, 3]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("isa", [None, AVX2], ids=["host", "avx2"])
@pytest.mark.parametrize(("name", "sizes", "taps", "attributes"), OTHER_WINDOWS.values(), ids=OTHER_WINDOWS)
def test_the_guard_holds_in_one_and_three_axes_and_with_dilation(runtime, isa, name, sizes, taps, attributes):
    op = Op("Conv", **attributes)
    w = normal(70, 37, *taps, seed=1)
    even = normal(2, 37, *sizes)
    chosen = np.random.default_rng(2).random((2, 1, *sizes)) < 0.02
    large_pixels = np.where(chosen, even * 1e8, even)
    large_elements = large_pixels.copy()
    large_elements[:, 1:] = even[:, 1:]
    kernel_id = f"numba/Conv/cpu/float32/channels_last/{name}"
    alone, shared = (
        Runtime(threads=threads, plugins={"numba": Plugin(isa)}).prepare(op, [even, w], [1], kernel=kernel_id)
        for threads in (1, 16)
    )

    def in_float64(x, w):
        with np.errstate(invalid="ignore"):
            return runtime.run(op, [x.astype(np.float64), w.astype(np.float64)], backend="ref")

    for x in (even, large_pixels, large_elements, np.where(chosen, even, 0)):
        y = alone(x)
        assert (abs(y - in_float64(x, w)) <= 64 * EPSILON * in_float64(abs(x), abs(w))).all()
        np.testing.assert_array_equal(shared(x), y)
    with_nan = np.where(chosen, np.nan, even)
    np.testing.assert_array_equal(np.isnan(alone(with_nan)), np.isnan(in_float64(with_nan, w)))
