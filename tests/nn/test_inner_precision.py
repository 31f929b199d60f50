"""A reference does not lose, in a narrow type on the way, a result that its own dtype can hold."""

import numpy as np
import pytest

from kernelbay import Op, Runtime, runtime

REFERENCE = Runtime(["ref"])
HANN = np.hanning(21)[:-1].astype(np.float32)


def test_the_faint_bins_of_a_steady_signal_are_not_zero():
    signal = np.full((1, 40, 1), 0.0123, np.float32)
    y = REFERENCE.run("STFT", [signal, 5, HANN])
    exact = np.fft.rfft(signal[0, :20, 0].astype(np.float64) * HANN)
    np.testing.assert_allclose(y[0, 0, :, 0], exact.real, rtol=1e-6)
    assert np.isfinite(np.arctan(y[..., 1] / y[..., 0])).all()


def test_the_faint_bins_of_a_transform_are_accurate():
    y = REFERENCE.run(Op("DFT", onesided=1), [HANN[None, :, None]])
    np.testing.assert_allclose(y[0, :, 0], np.fft.rfft(HANN.astype(np.float64)).real, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-30, 8e37])
@pytest.mark.parametrize(
    ("op", "others"),
    [
        (Op("LayerNormalization", epsilon=0.0), [1.0]),
        (Op("RMSNormalization", epsilon=0.0), [1.0]),
        (Op("InstanceNormalization", epsilon=0.0), [[1.0], [0.0]]),
        (Op("MeanVarianceNormalization", axes=[2], epsilon=0.0), []),
        (Op("LRN", size=1, alpha=1.0, beta=0.5, bias=0.0), []),
        (Op("AveragePool", kernel_shape=[3]), []),
        (Op("LpPool", kernel_shape=[2]), []),
        (Op("GlobalAveragePool"), []),
        (Op("GlobalLpPool"), []),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_sums_and_squares_beyond_float32(op, others, size):
    x = np.array([[[1, 2, 3]]], np.float32) * np.float32(size)
    expected = REFERENCE.run(op, [x.astype(np.float64), *others])
    np.testing.assert_allclose(
        REFERENCE.run(op, [x, *others]), expected, rtol=1e-5, atol=1e-6 * abs(expected).max()
    )


def test_a_mean_whose_sum_overflows():
    x = np.array([3e38], np.float32)
    assert REFERENCE.run("Mean", [x, x]) == x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize("length", [15, 16, 20])
def test_the_exported_form_of_atan2_gives_the_phase_of_a_real_bin(dtype, onesided, length):
    signal = np.random.default_rng(0).standard_normal((1, 10 * length, 1)).astype(dtype)
    y = runtime.run(Op("STFT", onesided=onesided), [signal, length, np.ones(length, dtype)])
    real, imaginary = y[..., 0], y[..., 1]
    phase = np.arctan(imaginary / real) + np.where(real < 0, np.where(imaginary > 0, np.pi, -np.pi), 0)
    expected = np.angle(np.fft.rfft(signal.reshape(1, 10, length).astype(np.float64)))
    np.testing.assert_allclose(phase[..., : length // 2 + 1], expected, atol=1e-4)
