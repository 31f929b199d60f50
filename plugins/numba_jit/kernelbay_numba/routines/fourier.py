"""Stockham's FFT, which needs no reordering, on as many transforms at once as a vector has lanes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kernelbay_numba.kernels.fourier import RADICES, FourierArguments
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    Variable,
    any_lane,
    at_most,
    ceil_div,
    emitted_step,
    filled,
    fma,
    is_given,
    items_of_task,
    loop,
    pointer_at,
    select,
    when,
)
from kernelbay_numba.toolkit import InstructionSet


@dataclass(frozen=True)
class _Complex:
    real: Value
    imaginary: Value

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: "_Complex") -> "_Complex":
        real = fma(self.real, other.real, -(self.imaginary * other.imaginary))
        return _Complex(real, fma(self.real, other.imaginary, self.imaginary * other.real))

    def scaled(self, factor: Numeric) -> "_Complex":
        return _Complex(self.real * factor, self.imaginary * factor)

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, -self.imaginary)

    def times_minus_i(self) -> "_Complex":
        return _Complex(self.imaginary, -self.real)


class _Buffer(NamedTuple):
    """For each point, a vector of real parts and then one of imaginary parts. A lane is a transform."""

    start: Ref
    lanes: int

    def place(self, point: Numeric, part: Numeric) -> Ref:
        return self.start + (point * 2 + part) * self.lanes

    def load(self, point: Numeric) -> _Complex:
        return _Complex(self.place(point, 0).load(self.lanes), self.place(point, 1).load(self.lanes))

    def store(self, point: Numeric, number: _Complex) -> None:
        self.place(point, 0).store(number.real)
        self.place(point, 1).store(number.imaginary)

    def clear(self, points: Value) -> None:
        zero = filled(0, "float64", self.lanes)
        for point in loop(0, points):
            self.store(point, _Complex(zero, zero))


def _entry(address: Value, index: Value) -> _Complex:
    """One number of a table in complex128."""
    table = pointer_at(address, "float64")
    return _Complex(table[index * 2], table[index * 2 + 1])


def _butterfly(x: list[_Complex]) -> list[_Complex]:
    """The transform of 2, 3, 4 or 5 points."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        even_sum, even_difference = _butterfly(x[0::2])
        odd_sum, odd_difference = _butterfly(x[1::2])
        turned = odd_difference.times_minus_i()
        return [even_sum + odd_sum, even_difference + turned, even_sum - odd_sum, even_difference - turned]
    # With an odd radix, points n and -n share a cosine and a sine, and so do bins k and -k.
    half = range(1, radix // 2 + 1)
    sums = {n: x[n] + x[-n] for n in half}
    differences = {n: (x[n] - x[-n]).times_minus_i() for n in half}
    y = [sum(sums.values(), start=x[0])] * radix
    for k in half:
        angle = 2 * math.pi * k / radix
        cosines = sum((sums[n].scaled(math.cos(angle * n)) for n in half), start=x[0])
        first, *others = (differences[n].scaled(math.sin(angle * n)) for n in half)
        sines = sum(others, start=first)
        y[k] = cosines + sines
        y[-k] = cosines - sines
    return y


def _one_pass(arguments: FourierArguments, radix: int, stride: Value, x: _Buffer, y: _Buffer) -> None:
    """Split each of `stride` interleaved transforms into `radix` shorter ones."""
    distance = arguments.size // radix
    for first in loop(0, distance, stride):
        twiddles = [_entry(arguments.roots, first * k) for k in range(1, radix)]
        for offset in loop(0, stride):
            total, *others = _butterfly([x.load(first + offset + distance * n) for n in range(radix)])
            destination = first * radix + offset
            y.store(destination, total)
            for k, (number, twiddle) in enumerate(zip(others, twiddles), start=1):
                y.store(destination + stride * k, number * twiddle)


class _Buffers:
    """Each pass reads one of two buffers and writes the other."""

    def __init__(self, scratch: Ref, size: Value, lanes: int) -> None:
        self._lanes = lanes
        self._first = pointer_at(scratch, "float64")
        self._second = self._first + size * (2 * lanes)
        self._swaps = Variable(0)

    @property
    def current(self) -> _Buffer:
        return self._after(self._swaps.value)

    @property
    def other(self) -> _Buffer:
        return self._after(self._swaps.value + 1)

    def swap(self) -> None:
        self._swaps.value += 1

    def _after(self, swaps: Value) -> _Buffer:
        return _Buffer(
            pointer_at(select((swaps & 1) == 0, self._first, self._second), "float64"), self._lanes
        )


def _fft(arguments: FourierArguments, buffers: _Buffers) -> None:
    stride = Variable(1)
    for number in loop(0, arguments.passes):
        for radix in RADICES:
            with when(arguments.radices[number] == radix):
                _one_pass(arguments, radix, stride.value, buffers.current, buffers.other)
        stride.value *= arguments.radices[number]
        buffers.swap()


def _spectrum(arguments: FourierArguments, buffers: _Buffers) -> None:
    """Transform the current buffer: by one FFT, or by Bluestein's two."""
    is_convolution = arguments.chirp != 0
    with when(is_convolution):
        signal = buffers.current
        for point in loop(0, arguments.samples):
            signal.store(point, signal.load(point) * _entry(arguments.chirp, point))
    # The second FFT is an inverse, because its input and its result are conjugated.
    for turn in loop(0, select(is_convolution, 2, 1)):
        _fft(arguments, buffers)
        result = buffers.current
        with when(is_convolution & (turn == 0)):
            for point in loop(0, arguments.size):
                result.store(
                    point, (result.load(point) * _entry(arguments.chirp_spectrum, point)).conjugate()
                )
        with when(turn == 1):
            for point in loop(0, arguments.bins):
                result.store(point, result.load(point).conjugate() * _entry(arguments.chirp, point))


def _read(arguments: FourierArguments, signals: list[Ref], buffer: _Buffer) -> None:
    buffer.clear(arguments.size)
    for part in loop(0, arguments.parts):
        for point in loop(0, arguments.samples):
            for lane, signal in enumerate(signals):
                buffer.place(point, part)[lane] = signal[point * arguments.x_sample_stride + part]
    with when(is_given(arguments.window)):
        for point in loop(0, arguments.samples):
            buffer.store(point, buffer.load(point).scaled(arguments.window[point]))


def _write(arguments: FourierArguments, buffer: _Buffer, spectra: list[Ref]) -> None:
    with when(arguments.parts == 1):
        # These bins of a real signal are real. Rounding errors there would decide the sign of a phase of π.
        for point in (0, select((arguments.length & 1) == 0, arguments.length // 2, 0)):
            real = buffer.load(point).real
            buffer.store(point, _Complex(real, select(real < 0, -real * arguments.lift, 0)))
    # Bin 0 is the sum of the samples, so it shows a NaN or an infinity among them. That spoils every bin.
    total = buffer.load(0)
    is_finite = (abs(total.real) < math.inf) & (abs(total.imaginary) < math.inf)
    with when(any_lane(~is_finite)):
        factor = select(is_finite, 1, filled(math.nan, "float64", buffer.lanes))
        for point in loop(0, arguments.bins):
            buffer.store(point, buffer.load(point).scaled(factor))
    for point in loop(0, arguments.bins):
        for lane, spectrum in enumerate(spectra):
            for part in range(2):
                spectrum[point * arguments.y_bin_stride + part] = buffer.place(point, part)[lane]


def transform(isa: InstructionSet, dtype: str) -> Routine:
    lanes = isa.lanes("float64")

    def transform_groups(arguments: FourierArguments, task: Value, scratch: Ref) -> None:
        buffers = _Buffers(scratch, arguments.size, lanes)
        for group in items_of_task(task, arguments.groups_per_task, ceil_div(arguments.transforms, lanes)):
            signals = []
            spectra = []
            for lane in range(lanes):
                number = at_most(
                    group * lanes + lane, arguments.transforms - 1
                )  # Spare lanes repeat the last.
                outer = number // arguments.inner
                inner = number % arguments.inner
                signals.append(
                    arguments.x + outer * arguments.x_outer_stride + inner * arguments.x_inner_stride
                )
                spectra.append(
                    arguments.y + outer * arguments.y_outer_stride + inner * arguments.y_inner_stride
                )
            _read(arguments, signals, buffers.current)
            _spectrum(arguments, buffers)
            _write(arguments, buffers.current, spectra)

    return emitted_step(FourierArguments, dtype, transform_groups)
