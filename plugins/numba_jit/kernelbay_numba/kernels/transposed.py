"""Transposed convolution.

Along an axis with stride s, the outputs r, r + s, r + 2s... are reached by the same evenly spaced taps. So
each such phase is an ordinary convolution with some of the weights, and no inserted zero is multiplied.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Window, ceil_div, transposed_window
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.convolution import Convolution
from kernelbay_numba.steps.copy import add_copy, add_fill
from kernelbay_numba.steps.direct import add_direct, default_record, pack_filters
from kernelbay_numba.steps.operands import input_view, optional_input, output_view
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.steps.sliding import add_depthwise, pack_depthwise
from kernelbay_numba.steps.views import AxisRange, View, part, whole
from kernelbay_numba.steps.windows import Windows, image_refusal
from kernelbay_numba.target import NumbaKernel

_MOST_PHASES = 4096

Packs = tuple[Panels | Array, ...]
"""The packed weights of each combination of the axes' sets of taps."""


class _Phase(NamedTuple):
    """The outputs of one phase along one axis, and the taps that reach them."""

    outputs: range
    taps: range
    offsets: list[int]
    """For each tap, the input that it reads for the phase's first output."""


class Transposed(NumbaKernel):
    """A direct or depthwise convolution for each phase of the strides."""

    name = "phases"
    dtypes = FLOAT32
    layout = CHANNELS_LAST
    takes_slices = True

    def declines(self, call: Call) -> str | None:
        if prod(_window(call).strides) > _MOST_PHASES:
            return f"takes strides whose product is at most {_MOST_PHASES}"
        return image_refusal(call)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return [PerfRecord()] if _is_depthwise(call) else default_record(self.target(context)).variations()

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Packs | None:
        given = call.input(1).value
        if given is None or not given.size:
            return None
        target = self.target(context)
        weights = given.reshape(call.attributes["group"], -1, *given.shape[1:]).swapaxes(1, 2)
        packs: list[Panels | Array] = []
        for tap_sets in product(*_tap_sets(_window(call))):
            slices = [slice(taps.start, taps.stop, taps.step) for taps in tap_sets]
            chosen = weights[:, :, :, *slices]
            packs.append(pack_depthwise(chosen) if _is_depthwise(call) else pack_filters(target, chosen))
        return tuple(packs)

    def reshape(
        self, call: Call, prepared: Packs | None, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        if not y.spec.size:
            return launch
        target = self.target(context)
        window = _window(call)
        dtype = y.spec.dtype
        batch, channels = y.spec.shape[:2]
        weights = _weights_by_group(call)
        packs = dict(zip(product(*_tap_sets(window)), prepared or ()))
        bias = optional_input(launch, target, call, 2)
        largest_phase = prod(ceil_div(size, stride) for size, stride in zip(window.output, window.strides))
        results = launch.reserve(batch * channels * largest_phase * dtype.itemsize)

        for phases in product(*_phases(window)):
            counts = tuple(len(phase.outputs) for phase in phases)
            ones = (1,) * len(counts)
            tap_sets = tuple(phase.taps for phase in phases)
            destination = part(
                y, [*whole((batch, channels)), *(_as_range(phase.outputs) for phase in phases)]
            )
            if not all(tap_sets):  # No tap reaches these outputs, which leaves the bias.
                if bias is None:
                    add_fill(launch, target, destination)
                else:
                    add_copy(launch, target, View(bias, Spec((channels, *ones), dtype)), destination)
                continue
            offsets = tuple(phase.offsets for phase in phases)
            convolution = Convolution(
                windows=Windows(image=input_view(call, 0), offsets=offsets, strides=ones, counts=counts),
                weights=part(weights, [*whole(weights.spec.shape[:3]), *map(_as_range, tap_sets)]),
                y=results,
                epilogue=Epilogue(bias=bias),
            )
            packed = packs.get(tap_sets)
            if _is_depthwise(call):
                assert not isinstance(packed, Panels)
                add_depthwise(launch, target, convolution, packed)
            else:
                assert not isinstance(packed, np.ndarray)
                add_direct(launch, target, convolution, packed, record)
            result = Spec((batch, channels, *counts), dtype).in_layout(CHANNELS_LAST)
            add_copy(launch, target, View(results, result), destination)
        return launch


def _is_depthwise(call: Call) -> bool:
    return call.input(1).shape[:2] == (call.attributes["group"], 1)


def _window(call: Call) -> Window:
    return transposed_window(call.input(0).shape[2:], call.input(1).shape[2:], call.attributes)


def _weights_by_group(call: Call) -> View:
    """ONNX's [input channels, filters of a group, ...taps] as [groups, filters, depth, ...taps]."""
    given = call.input(1)
    groups = call.attributes["group"]
    channels, filters, *kernel = given.shape
    channel_stride, filter_stride, *tap_strides = given.strides
    depth = channels // groups
    shape = (groups, filters, depth, *kernel)
    strides = (depth * channel_stride, filter_stride, channel_stride, *tap_strides)
    return View(Address.input(1), Spec(shape, given.dtype, strides))


def _tap_sets(window: Window) -> Iterator[list[range]]:
    """For each axis, the sets of taps that a phase can have. They depend on no pad and no size."""
    for size, stride, dilation in zip(window.kernel, window.strides, window.dilations):
        spacing = stride // gcd(stride, dilation)
        yield [range(first, size, spacing) for first in range(min(spacing, size))]


def _phases(window: Window) -> Iterator[list[_Phase]]:
    """For each axis, its phases."""
    axes = zip(_tap_sets(window), window.strides, window.dilations, window.pads_begin, window.output)
    for tap_sets, stride, dilation, pad, size in axes:
        taps_by_first_output = {(taps[0] * dilation - pad) % stride: taps for taps in tap_sets}
        phases = []
        for first in range(min(stride, size)):
            taps = taps_by_first_output.get(first, range(0))
            offsets = [(first + pad - tap * dilation) // stride for tap in taps]
            phases.append(_Phase(outputs=range(first, size, stride), taps=taps, offsets=offsets))
        yield phases


def _as_range(indices: range) -> AxisRange:
    return AxisRange(start=indices.start, size=len(indices), step=indices.step)
