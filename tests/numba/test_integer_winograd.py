"""Winograd's algorithm for ONNX's integer convolutions gives the direct sums, bit for bit."""

import numpy as np
import pytest

from kernelbay import NoKernelError, Op, Runtime
from kernelbay.testing import checks
from kernelbay_numba.isa import AVX2, AVX2_VNNI
from kernelbay_numba.plugin import Plugin

REFERENCE = Runtime(["ref"])
random = np.random.default_rng(0)


def winograd(runtime, op, inputs):
    kernel = f"numba/{op.name}/cpu/{inputs[0].dtype}/channels_last/winograd_f2x3"
    return runtime.prepare(op, inputs, constants=range(1, len(inputs)), kernel=kernel)(inputs[0])


def bytes_of(dtype, *shape):
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("size", "pads"),
    [((7, 9), (1, 1, 1, 1)), ((3, 3), (0, 0, 0, 0)), ((6, 1), (0, 2, 3, 1)), ((20, 23), (1,) * 4)],
)
def test_odd_sizes_and_zero_points(runtime, dtype, size, pads):
    x, w = bytes_of(dtype, 2, 35, *size), bytes_of(np.int8, 37, 35, 3, 3)
    x_zero, w_zero = bytes_of(dtype), bytes_of(np.int8, 37)
    sums = [x, w, x_zero, w_zero]
    w_scale, bias = random.uniform(1e-4, 1e-3, 37).astype(np.float32), np.arange(37, dtype=np.int32) * 999
    levels = [x, np.float32(0.5), x_zero, w, w_scale, w_zero, np.float32(1), bytes_of(dtype), bias]
    for name, inputs in [("ConvInteger", sums), ("QLinearConv", levels)]:
        op = Op(name, pads=pads)
        np.testing.assert_array_equal(winograd(runtime, op, inputs), REFERENCE.run(op, inputs), strict=True)


def test_the_greatest_sums_do_not_overflow(runtime):
    def extremes(channels):
        x, w = np.full((1, channels, 4, 4), 255, np.uint8), np.zeros((2, channels, 3, 3), np.uint8)
        w[1] = 255
        return [x, w, np.uint8(0), np.uint8([255, 0])]

    y = winograd(runtime, Op("ConvInteger"), extremes(917))
    assert (y[0, 0] == -917 * 9 * 255**2).all() and (y[0, 1] == 917 * 9 * 255**2).all()
    with pytest.raises(NoKernelError, match="could overflow"):
        winograd(runtime, Op("ConvInteger"), extremes(918))


@pytest.mark.parametrize(
    ("isa", "side", "expected"), [(AVX2, 14, "winograd_f2x3"), (AVX2, 5, "exact"), (AVX2_VNNI, 14, "exact")]
)
def test_it_is_chosen_where_it_saves_time(isa, side, expected):
    inputs = [bytes_of(np.uint8, 1, 64, side, side), bytes_of(np.int8, 64, 64, 3, 3)]
    choice = Runtime([], plugins={"numba": Plugin(isa)}).explain("ConvInteger", inputs, constants=[1])
    assert str(choice.chosen.entry.id).endswith(expected)


def test_a_sparse_sample_of_the_kit_still_reaches_it(runtime):
    sampled = checks("numba", runtime=runtime, every=1000, ops=["ConvInteger"], dtypes=["uint8"])
    [check] = [check for check in sampled if check.id.endswith("winograd_f2x3")]
    report = check.report()
    assert (report.passed, report.failures) == (1, [])
