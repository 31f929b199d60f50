"""Fourier transforms and their windows. A last axis of 1 holds real numbers, and one of 2 complex ones.

The spectrum of a signal or a frame that holds a NaN or an infinity is NaN in every bin.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, flag, operator, static
from kernelbay.ops.onnx_types import one_of
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import normal_axis, scalar
from kernelbay.tensors import FLOATS, NUMBERS, DType, Spec


def _scalar(name: str, given: Spec | None, default: Any = None, *, least: int | None = 1) -> int:
    """A static input that is one integer, of at least `least`, or `default` if it is absent."""
    values = given.tolist() if given else [default]
    if len(values) != 1:
        raise ShapeError(f"{name} must be a single number")
    value: int = values[0]
    if least is not None and value < least:
        raise ArgumentError(f"{name} must be {least} or more, and is {value}")
    return value


def _is_complex(name: str, signal: Spec) -> bool:
    if signal.ndim < 2 or signal.shape[-1] not in (1, 2):
        raise ShapeError(f"{name} needs a signal axis, and a last axis of 1 (real) or 2 (complex)")
    return signal.shape[-1] == 2


def _dft_cases() -> Iterator[Case]:
    yield from (Case((2, length, parts)) for length in (1, 8, 15) for parts in (1, 2))
    yield from (Case((2, 10, 1), length, onesided=1) for length in (None, 7, 16))
    yield from (Case((2, 5, 2), length, inverse=1, onesided=1) for length in (None, 9))
    yield Case((2, 12, 2), inverse=1)
    yield Case((2, 6, 3, 2), None, 1)
    yield Case((0, 4, 1))


def _fourier_work(call: Call) -> int:
    """By the usual count, 5 n log2(n) for n complex points, with n taken as the longest axis."""
    return 5 * call.outputs[0].size // 2 * (max(call.outputs[0].shape) - 1).bit_length()


def _upgrade_dft(op: Op, opset: int) -> Op:
    old: dict[str, Any] = {"axis": 1} if opset < 20 else {}
    return Op(op.name, outputs=op.outputs, **old | op.attributes)


@operator(
    "DFT",
    [Input("input", FLOATS), static("dft_length", optional=True), static("axis", optional=True)],
    attributes={"inverse": flag(0), "onesided": flag(0)},
    family="product",
    cases=_dft_cases,
    work=_fourier_work,
    upgrade=_upgrade_dft,
)
def dft(x: Spec, dft_length: Spec | None, axis: Spec | None, *, inverse: int, onesided: int) -> Spec:
    """The discrete Fourier transform along an axis, or its inverse. `onesided` is for real signals."""
    if _is_complex("input", x) != bool(inverse) and onesided:
        raise ShapeError(f"with onesided, input must be {'complex' if inverse else 'real'}")
    along = normal_axis(_scalar("axis", axis, -2, least=None), x.ndim)
    if along == x.ndim - 1:
        raise ShapeError("axis must not be the last, which holds the real and imaginary parts")
    to_real = inverse and onesided
    length = _scalar("dft_length", dft_length, 2 * (x.shape[along] - 1) if to_real else x.shape[along])
    bins = length // 2 + 1 if onesided and not inverse else length
    return Spec((*x.shape[:along], bins, *x.shape[along + 1 : -1], 1 if to_real else 2), x.dtype)


def _stft_cases() -> Iterator[Case]:
    yield Case((2, 40, 1), 8, (16,))
    yield Case((1, 30, 1), 4, None, 9)
    yield Case((1, 12, 1), 5, (12,), 12)
    yield Case((2, 20, 1), 3, (8,), onesided=0)
    yield Case((1, 20, 2), 6, None, 8, onesided=0)
    yield Case((0, 20, 1), 4, (8,))


@operator(
    "STFT",
    [
        Input("signal", FLOATS),
        static("frame_step"),
        Input("window", FLOATS, optional=True),
        static("frame_length", optional=True),
    ],
    attributes={"onesided": flag(1)},
    family="product",
    cases=_stft_cases,
    work=_fourier_work,
)
def stft(signal: Spec, step: Spec, window: Spec | None, frame_length: Spec | None, *, onesided: int) -> Spec:
    """The Fourier transform of each windowed frame of a signal: [batch, frames, bins, 2]."""
    if signal.ndim not in (2, 3):  # PyTorch exports real signals without their last axis
        raise ShapeError("signal must be [batch, samples, 1 or 2]")
    if signal.ndim == 3 and _is_complex("signal", signal) and onesided:
        raise ArgumentError("a complex signal needs onesided=0")
    batch, samples = signal.shape[:2]
    length = _scalar("frame_length", frame_length, window.size if window else samples)
    if window and window.shape != (length,):
        raise ShapeError(f"window must have shape [{length}], as frame_length")
    if length > samples:
        raise ShapeError(f"frame_length {length} is larger than the signal's {samples} samples")
    frames = (samples - length) // _scalar("frame_step", step) + 1
    return Spec((batch, frames, length // 2 + 1 if onesided else length, 2), signal.dtype)


def _window(size: Spec, output_datatype: DType) -> Spec:
    return Spec((_scalar("size", size, least=0),), one_of(output_datatype, NUMBERS, "output_datatype"))


_OUTPUT_DATATYPE = {"output_datatype": Attribute("dtype", np.dtype(np.float32))}
_WINDOW_ATTRIBUTES = {**_OUTPUT_DATATYPE, "periodic": flag(1)}
_WINDOW: dict[str, Any] = {
    "inputs": [static("size")],
    "family": "elementwise",
    "cases": lambda: [Case(10), Case(9, periodic=0), Case(2), Case(16, output_datatype=11), Case(0)],
}


@operator("HannWindow", attributes=_WINDOW_ATTRIBUTES, **_WINDOW)
def hann_window(size: Spec, *, output_datatype: DType, **_: int) -> Spec:
    """0.5 - 0.5 cos(t), for `size` points t of one period."""
    return _window(size, output_datatype)


def _upgrade_hamming(op: Op, opset: int) -> Op:
    old: dict[str, Any] = {"alpha": 25 / 46, "beta": 21 / 46} if opset < 29 else {}
    return Op(op.name, outputs=op.outputs, **old | op.attributes)


@operator(
    "HammingWindow",
    attributes={**_WINDOW_ATTRIBUTES, "alpha": Attribute("float", 0.54), "beta": Attribute("float", 0.46)},
    upgrade=_upgrade_hamming,
    **_WINDOW,
)
def hamming_window(size: Spec, *, output_datatype: DType, **_: float) -> Spec:
    """alpha - beta cos(t), for `size` points t of one period."""
    return _window(size, output_datatype)


@operator("BlackmanWindow", attributes=_WINDOW_ATTRIBUTES, **_WINDOW)
def blackman_window(size: Spec, *, output_datatype: DType, **_: int) -> Spec:
    """0.42 - 0.5 cos(t) + 0.08 cos(2t), for `size` points t of one period."""
    return _window(size, output_datatype)


@operator(
    "MelWeightMatrix",
    [
        static("num_mel_bins"),
        static("dft_length"),
        static("sample_rate"),
        static("lower_edge_hertz", FLOATS),
        static("upper_edge_hertz", FLOATS),
    ],
    attributes=_OUTPUT_DATATYPE,
    family="elementwise",
    cases=lambda: [Case(8, 16, 8192, 0.0, 4096.0), Case(20, 400, 16000, 50.0, 7600.0, output_datatype=11)],
)
def mel_weight_matrix(
    bands: Spec, length: Spec, rate: Spec, lower: Spec, upper: Spec, *, output_datatype: DType
) -> Spec:
    """Triangular filters, evenly spaced on the mel scale, as a matrix [spectrogram bins, mel bins]."""
    nyquist = _scalar("sample_rate", rate) / 2
    if not 0 <= scalar(lower, "lower_edge_hertz") <= scalar(upper, "upper_edge_hertz") <= nyquist:
        raise ArgumentError(f"the edges must be in order, from 0 to half the sample rate, {nyquist}")
    shape = (_scalar("dft_length", length) // 2 + 1, _scalar("num_mel_bins", bands, least=0))
    return Spec(shape, one_of(output_datatype, NUMBERS, "output_datatype"))
