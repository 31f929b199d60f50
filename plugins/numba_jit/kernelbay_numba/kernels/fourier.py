"""Fourier transforms, each in one lane of a vector, and the windows that go with them."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div, normal_axis
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.operands import optional_input, output_view
from kernelbay_numba.steps.views import View
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Table, Word

RADICES = (4, 2, 3, 5)
# The buffers of a longer transform would not stay in the cache, and it seldom has others to fill the lanes.
_LONGEST = 8192
_COMPLEX_BYTES = 16


class FourierArguments(NamedTuple):
    """The transforms form a grid of `outer` by `inner`. Strides count real numbers.

    A length with a prime factor above 5 takes Bluestein's way: the transform is a convolution with a chirp,
    which is done by two FFTs of a larger size.
    """

    x: Elements
    window: Elements
    y: Elements
    transforms: Word
    inner: Word
    x_outer_stride: Word
    x_inner_stride: Word
    x_sample_stride: Word
    y_outer_stride: Word
    y_inner_stride: Word
    y_bin_stride: Word
    parts: Word
    """1 for a real signal, and 2 for a complex one."""
    samples: Word
    """So many are read. Zeros follow them, up to `length`."""
    length: Word
    bins: Word
    size: Word
    """That of the FFT: the product of the radices."""
    roots: Word
    """The address of the `size` roots of unity, in complex128 as the next two are."""
    chirp: Word
    """Null, unless the transform takes Bluestein's way."""
    chirp_spectrum: Word
    lift: Real
    """A bin that is real and negative gets this fraction of its size as its imaginary part."""
    groups_per_task: Word
    passes: Word
    radices: Table


class _Grid(NamedTuple):
    """Where a call's transforms lie in its contiguous input and output."""

    outer: int
    inner: int
    length: int
    samples: int
    bins: int
    parts: int
    x_inner_stride: int
    x_sample_stride: int
    y_inner_stride: int
    y_bin_stride: int


class Fourier(NumbaKernel):
    """A mixed-radix FFT in float64, rounded once, so that the faint bins of a steady signal are not zero."""

    name = "fft"
    dtypes = REALS

    def declines(self, call: Call) -> str | None:
        if call.attributes.get("inverse"):
            # ONNX's own tests of the inverse expect the very rounding errors that NumPy makes in float32.
            return "has no inverse transform"
        if self._grid(call).length > _LONGEST:
            return f"takes at most {_LONGEST} points"
        return None

    def _grid(self, call: Call) -> _Grid:
        return _frames(call) if self.op == "STFT" else _lines(call)

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        grid = self._grid(call)
        size = grid.length if _is_smooth(grid.length) else _next_smooth(2 * grid.length - 1)
        chirp, chirp_spectrum = (None, None) if size == grid.length else _chirp(grid.length, size)
        radices = _radices(size)
        lanes = target.isa.lanes("float64")
        transforms = grid.outer * grid.inner
        groups = ceil_div(transforms, lanes)
        groups_per_task = ceil_div(groups, target.task_count(transforms * size * size.bit_length() * 4))
        arguments = FourierArguments(
            x=optional_input(launch, target, call, 0),
            window=optional_input(launch, target, call, 2) if self.op == "STFT" else None,
            y=Address.output(),
            transforms=transforms,
            inner=grid.inner,
            x_outer_stride=call.input(0).size // grid.outer,
            x_inner_stride=grid.x_inner_stride,
            x_sample_stride=grid.x_sample_stride,
            y_outer_stride=call.outputs[0].size // grid.outer,
            y_inner_stride=grid.y_inner_stride,
            y_bin_stride=grid.y_bin_stride,
            parts=grid.parts,
            samples=grid.samples,
            length=grid.length,
            bins=grid.bins,
            size=size,
            roots=np.exp(-2j * np.pi * np.arange(size) / size),
            chirp=chirp,
            chirp_spectrum=chirp_spectrum,
            # As in the reference, this makes the atan2 that PyTorch exports give π for an STFT, and not -π.
            lift=float(np.finfo(call.input(0).dtype).eps) ** 2 if self.op == "STFT" else 0.0,
            groups_per_task=groups_per_task,
            passes=len(radices),
            radices=radices,
        )
        function = target.routine("fourier.transform", call.dtype)
        two_buffers = 2 * size * lanes * _COMPLEX_BYTES
        launch.add(Step(function, arguments, tasks=ceil_div(groups, groups_per_task), scratch=two_buffers))
        return launch


def _integer(spec: Spec | None, default: int) -> int:
    return default if spec is None else int(spec.tolist()[0])


def _frames(call: Call) -> _Grid:
    signal = call.input(0)
    _, step, window, frame_length = call.inputs
    batch, frames, bins, _ = call.outputs[0].shape
    length = _integer(frame_length, default=window.size if window else signal.shape[1])
    parts = signal.shape[2] if signal.ndim == 3 else 1
    return _Grid(
        outer=batch,
        inner=frames,
        length=length,
        samples=length,
        bins=bins,
        parts=parts,
        x_inner_stride=_integer(step, default=1) * parts,
        x_sample_stride=parts,
        y_inner_stride=2 * bins,
        y_bin_stride=2,
    )


def _lines(call: Call) -> _Grid:
    shape = call.input(0).shape
    axis = normal_axis(_integer(call.inputs[2], default=-2), len(shape))
    length = _integer(call.inputs[1], default=shape[axis])
    inner = prod(shape[axis + 1 : -1])
    parts = shape[-1]
    return _Grid(
        outer=prod(shape[:axis]),
        inner=inner,
        length=length,
        samples=min(length, shape[axis]),
        bins=call.outputs[0].shape[axis],
        parts=parts,
        x_inner_stride=parts,
        x_sample_stride=inner * parts,
        y_inner_stride=2,
        y_bin_stride=2 * inner,
    )


def _radices(size: int) -> tuple[int, ...]:
    """Those factors of `size` for which there is a butterfly."""
    found = []
    for radix in RADICES:
        while size % radix == 0:
            found.append(radix)
            size //= radix
    return tuple(found)


def _is_smooth(size: int) -> bool:
    return prod(_radices(size)) == size


def _next_smooth(size: int) -> int:
    while not _is_smooth(size):
        size += 1
    return size


def _chirp(length: int, size: int) -> tuple[Array, Array]:
    """The chirp e^(-iπk²/length), and the spectrum of its conjugate, scaled for the inverse FFT."""
    squares = np.arange(length) ** 2 % (2 * length)  # Whole turns are dropped while that is still exact.
    chirp = np.exp(-1j * np.pi * squares / length)
    offsets = np.arange(1 - length, length)
    wrapped = np.zeros(size, np.complex128)
    wrapped[offsets] = chirp[abs(offsets)].conj()
    return chirp, np.fft.fft(wrapped) / size


class CosineWindow(NumbaKernel):
    """The size is known when the launch is made, so a run only copies a table."""

    name = "table"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        period = y.spec.size if call.attributes["periodic"] else y.spec.size - 1
        # A symmetric window of one point is its peak.
        angles = 2 * np.pi * np.arange(y.spec.size) / period if period else np.full(y.spec.size, np.pi)
        if self.op == "BlackmanWindow":
            window = 0.42 - 0.5 * np.cos(angles) + 0.08 * np.cos(2 * angles)
        else:  # Hann's window is Hamming's with both coefficients at one half.
            window = call.attributes.get("alpha", 0.5) - call.attributes.get("beta", 0.5) * np.cos(angles)
        table = window.astype(y.spec.dtype)
        add_copy(launch, self.target(context), View(table, Spec.of(table)), y)
        return launch
