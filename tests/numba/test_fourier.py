"""The FFT at every kind of length, and the precision that a spectrum's phases need."""

import numpy as np
import pytest

from kernelbay import Op, Runtime

HANN = np.hanning(21)[:-1].astype(np.float32)


@pytest.mark.parametrize("parts", [1, 2])
def test_every_kind_of_length(agree, parts):
    random = np.random.default_rng(0)
    for length in [*range(1, 34), 75, 97, 400, 1024, 1031, 8191]:
        agree("DFT", random.standard_normal((11, length, parts), np.float32), tolerance=2e-7)


def test_the_faint_bins_of_a_steady_signal_are_not_zero(runtime):
    signal = np.full((1, 40, 1), 0.0123, np.float32)
    y = runtime.run("STFT", [signal, 5, HANN], backend="numba")
    exact = np.fft.rfft(signal[0, :20, 0].astype(np.float64) * HANN)
    np.testing.assert_allclose(y[0, 0, :, 0], exact.real, rtol=1e-6)
    assert np.isfinite(np.arctan(y[..., 1] / y[..., 0])).all()


@pytest.mark.parametrize("length", [20, 22])
def test_the_first_and_middle_bins_of_a_real_signal_are_real(runtime, length):
    x = np.random.default_rng(0).standard_normal((9, length, 1), np.float32)
    y = runtime.run(Op("DFT", onesided=1), [x], backend="numba")
    assert not y[:, [0, -1], 1].any()


@pytest.mark.parametrize("length", [20, 22])
def test_a_negative_real_bin_of_an_stft_has_the_phase_pi(runtime, length):
    signal = np.random.default_rng(0).standard_normal((1, 200, 1), np.float32)
    real_bins = runtime.run("STFT", [signal, 5, None, length], backend="numba")[0][:, [0, -1]]
    np.testing.assert_array_equal(real_bins[..., 1] > 0, real_bins[..., 0] < 0)
    assert abs(real_bins[..., 1]).max() < 1e-12


@pytest.mark.parametrize("backend", ["numba", "ref"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_sample_that_is_not_finite_spoils_its_own_frame(runtime, backend, value):
    signal = np.ones((1, 24, 1), np.float32)
    signal[0, 9] = value
    (frames,) = runtime.run("STFT", [signal, 8, None, 8], backend=backend)
    assert np.isnan(frames[1]).all() and np.isfinite(frames[[0, 2]]).all()


def test_the_same_bits_on_any_number_of_threads():
    signal = np.random.default_rng(0).standard_normal((3, 5000, 1), np.float32)
    one, three = (Runtime(threads=n).run("STFT", [signal, 5, HANN], backend="numba") for n in (1, 3))
    np.testing.assert_array_equal(one, three)
