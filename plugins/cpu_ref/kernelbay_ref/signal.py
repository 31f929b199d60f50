"""Fourier transforms and their windows.

A spectrum is computed in float64 and rounded once. In float32, the faint bins of a steady signal cancel
to exact zeros, and a model that takes their phase as Atan(im / re) then gives NaN. An inverse transform
stays in its input's precision, because ONNX's own tests expect the rounding errors of float32 there.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernelbay import Array
from kernelbay.ops import DType
from kernelbay_ref.common import reference


def _numbers(parts: Array) -> Array:
    """Read the last axis as real numbers, or as the two parts of complex ones."""
    if parts.shape[-1] == 2:
        parts = np.ascontiguousarray(parts).view(np.promote_types(parts.dtype, np.complex64))
    return parts[..., 0]


def _parts(numbers: Array, dtype: DType) -> Array:
    parts = [numbers.real, numbers.imag] if numbers.dtype.kind == "c" else [numbers]
    return np.stack(parts, axis=-1).astype(dtype)


def _nan_unless_finite(spectra: Array, axis: int) -> Array:
    """Make all of a spectrum NaN if its signal has a NaN or an infinity, which bin 0, their sum, shows.

    Otherwise, which bins stayed finite would depend on the multiplications by zero that an FFT leaves out.
    """
    return np.where(np.isfinite(spectra.take([0], axis)), spectra, complex(np.nan, np.nan))


@reference("DFT")
def dft(x: Array, length: Array | None, axis: Array | None, *, inverse: int, onesided: int) -> Array:
    if onesided:
        transform = np.fft.irfft if inverse else np.fft.rfft
    else:
        transform = np.fft.ifft if inverse else np.fft.fft
    along = (-2 if axis is None else axis.item()) % x.ndim
    numbers = _numbers(x if inverse else x.astype(np.float64))
    result = transform(numbers, None if length is None else length.item(), along)
    return _parts(result if inverse else _nan_unless_finite(result, along), x.dtype)


@reference("STFT")
def stft(signal: Array, step: Array, window: Array | None, length: Array | None, *, onesided: int) -> Array:
    if window is None:
        window = np.ones(signal.shape[1] if length is None else length.item())
    samples = _numbers(np.atleast_3d(signal).astype(np.float64))
    frames = sliding_window_view(samples, len(window), axis=1)[:, :: step.item()] * window
    spectra = np.fft.rfft(frames) if onesided else np.fft.fft(frames)
    if samples.dtype.kind != "c":
        _lift_off_the_axis(spectra[..., 0], signal.dtype)
        if len(window) % 2 == 0:
            _lift_off_the_axis(spectra[..., len(window) // 2], signal.dtype)
    return _parts(_nan_unless_finite(spectra, axis=-1), signal.dtype)


def _lift_off_the_axis(real_bins: Array, dtype: DType) -> None:
    """Give each negative bin a positive imaginary part, far below the rounding error of its real part.

    The phase of such a bin is π in PyTorch. ONNX has no atan2, and the graph that PyTorch exports for it
    gives -π unless the imaginary part is above zero. Vocoders such as Kokoro's were trained on π.
    """
    is_negative = (real_bins.real < 0) & np.isfinite(real_bins.real)
    real_bins.imag[is_negative] = -real_bins.real[is_negative] * float(np.finfo(dtype).eps) ** 2


def _cosine_sum(size: Array, periodic: int, dtype: DType, *coefficients: float) -> Array:
    count = size.item()
    period = count if periodic else count - 1
    # A symmetric window of one point is its peak.
    angles = 2 * np.pi * np.arange(count) / period if period else np.full(count, np.pi)
    terms = [coefficient * np.cos(order * angles) for order, coefficient in enumerate(coefficients)]
    return np.asarray(np.sum(terms, axis=0)).astype(dtype)


@reference("HannWindow")
def hann_window(size: Array, *, periodic: int, output_datatype: DType) -> Array:
    return _cosine_sum(size, periodic, output_datatype, 0.5, -0.5)


@reference("HammingWindow")
def hamming_window(size: Array, *, periodic: int, output_datatype: DType, alpha: float, beta: float) -> Array:
    return _cosine_sum(size, periodic, output_datatype, alpha, -beta)


@reference("BlackmanWindow")
def blackman_window(size: Array, *, periodic: int, output_datatype: DType) -> Array:
    return _cosine_sum(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@reference("MelWeightMatrix", widen=False)
def mel_weight_matrix(*inputs: Array, output_datatype: DType) -> Array:
    bands, length, rate, lower, upper = (given.item() for given in inputs)
    # The mel scale's constant factor cancels. ONNX stops one step short of the upper edge.
    mels = np.linspace(np.log1p(lower / 700), np.log1p(upper / 700), bands + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    widths = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return np.maximum(1 - np.abs(bins - peak) / widths, 0).astype(output_datatype)
