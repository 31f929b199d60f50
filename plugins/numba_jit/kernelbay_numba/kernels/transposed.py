"""Transposed convolution.

Along an axis with stride s, the outputs r, r + s, r + 2s... are reached by the same evenly spaced taps. So
each such phase is an ordinary convolution with some of the weights, and no inserted zero is multiplied.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Window, transposed_window
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.kernels.convolution import image_refusal
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.direct import add_direct, default_record, pack_filters
from kernelbay_numba.steps.sliding import add_depthwise, pack_depthwise
from kernelbay_numba.steps.walk import View, part
from kernelbay_numba.steps.windows import Convolution, Windows
from kernelbay_numba.target import NumbaKernel, ceil_div

_MOST_PHASES = 4096


class Phase(NamedTuple):
    """Of one axis."""

    outputs: range
    taps: range
    offsets: list[int]


def _window(call: Call) -> Window:
    return transposed_window(call.input(0).shape[2:], call.input(1).shape[2:], call.attributes)


def _tap_sets(window: Window) -> Iterator[list[range]]:
    """For each axis, the sets of taps that a phase can have. They depend on no pad and no size."""
    for size, stride, dilation in zip(window.kernel, window.strides, window.dilations):
        spacing = stride // gcd(stride, dilation)
        yield [range(first, size, spacing) for first in range(min(spacing, size))]


def _phases(window: Window) -> Iterator[list[Phase]]:
    axes = zip(_tap_sets(window), window.strides, window.dilations, window.pads_begin, window.output)
    for sets, stride, dilation, pad, size in axes:
        by_start = {(taps[0] * dilation - pad) % stride: taps for taps in sets}
        yield [
            Phase(
                range(start, size, stride), taps, [(start + pad - tap * dilation) // stride for tap in taps]
            )
            for start in range(min(stride, size))
            for taps in [by_start.get(start, range(0))]
        ]


def _ranges(spans: Iterable[range]) -> list[tuple[int, int, int]]:
    return [(span.start, len(span), span.step) for span in spans]


class Transposed(NumbaKernel):
    """A direct or depthwise convolution for each phase of the strides."""

    name = "phases"
    dtypes = SINGLE
    layout = CHANNELS_LAST

    def declines(self, call: Call) -> str | None:
        too_many = prod(_window(call).strides) > _MOST_PHASES
        return f"takes strides whose product is at most {_MOST_PHASES}" if too_many else image_refusal(call)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return [PerfRecord()] if _is_depthwise(call) else default_record(self.target(context)).variations()

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        w = call.input(1).value
        if w is None or not w.size:
            return None
        weights = w.reshape(call.attributes["group"], -1, *w.shape[1:]).swapaxes(1, 2)
        parts = (
            weights[(*[slice(None)] * 3, *(slice(span.start, None, span.step) for span in taps))]
            for taps in product(*_tap_sets(_window(call)))
        )
        target = self.target(context)
        return tuple(
            pack_depthwise(some) if _is_depthwise(call) else pack_filters(target, some) for some in parts
        )

    def reshape(self, call: Call, prepared: Any, record: Any, context: Context) -> NativeLaunch:
        launch, target, window, y = NativeLaunch(), self.target(context), _window(call), output_view(call)
        if not y.spec.size:
            return launch
        w, groups, (batch, channels) = call.input(1), call.attributes["group"], y.spec.shape[:2]
        shape = (groups, w.shape[1], w.shape[0] // groups)
        strides = (shape[2] * w.strides[0], w.strides[1], w.strides[0], *w.strides[2:])
        weights = View(Address.input(1), Spec(shape + window.kernel, w.dtype, strides))
        packs = dict(zip(product(*_tap_sets(window)), prepared or ()))
        bias = (
            contiguous(launch, target, input_view(call, 2)).address
            if call.inputs[2]
            else np.zeros(channels, w.dtype)
        )
        room = launch.reserve(
            batch * channels * prod(map(ceil_div, window.output, window.strides)) * w.dtype.itemsize
        )
        for phases in product(*_phases(window)):
            outputs, taps, offsets = zip(*phases)
            counts = tuple(map(len, outputs))
            result = View(bias, Spec((channels, *[1] * len(counts)), w.dtype))
            if all(taps):
                result = View(room, Spec((batch, channels, *counts), w.dtype).in_layout(CHANNELS_LAST))
                windows = Windows(input_view(call, 0), offsets, (1,) * len(counts), counts)
                some = part(weights, _ranges([*map(range, shape), *taps]))
                problem = Convolution(windows, some, room, Epilogue(bias=bias))  # type: ignore[arg-type]
                if _is_depthwise(call):
                    add_depthwise(launch, target, problem, packs.get(taps))
                else:
                    add_direct(launch, target, problem, packs.get(taps), record)
            add_copy(launch, target, result, part(y, _ranges([range(batch), range(channels), *outputs])))
        return launch


def _is_depthwise(call: Call) -> bool:
    return call.input(1).shape[:2] == (call.attributes["group"], 1)
