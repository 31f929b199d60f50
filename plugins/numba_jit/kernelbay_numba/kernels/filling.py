"""Operators that copy their input and fill in the rest."""

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch
from kernelbay.ops import BOOL, NUMBERS, dtype_name, pad_widths
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import add_copy, add_fill
from kernelbay_numba.steps.walk import View, part
from kernelbay_numba.target import NumbaKernel


def _widths(call: Call) -> list[tuple[int, int]]:
    axes = call.inputs[3]
    return pad_widths(call.input(0).ndim, call.input(1).tolist(), axes.tolist() if axes else None)


def _kept(call: Call) -> list[tuple[int, int, int]]:
    """What negative pads leave of the input."""
    axes = zip(call.input(0).shape, _widths(call))
    return [(max(-before, 0), size + min(before, 0) + min(after, 0), 1) for size, (before, after) in axes]


class Pad(NumbaKernel):
    """A strided copy of the input, and then one for each margin, an axis at a time."""

    name = "copy"
    dtypes = NUMBERS + BOOL
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        mode = call.attributes["mode"]
        for (_, kept, _), widths in zip(_kept(call), _widths(call)):
            if kept < 0 or max(widths) > {"reflect": max(kept - 1, 0), "wrap": kept}.get(mode, max(widths)):
                return "needs pads that do not reach beyond the input"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, y, mode = (
            NativeLaunch(),
            self.target(context),
            output_view(call),
            call.attributes["mode"],
        )
        kept, scalar = _kept(call), Spec((), y.spec.dtype)
        value = View(Address.input(2) if call.inputs[2] else np.zeros((), scalar.dtype), scalar)
        done = [(max(before, 0), count, 1) for (before, _), (_, count, _) in zip(_widths(call), kept)]
        add_copy(launch, target, part(input_view(call, 0), kept), part(y, done))
        for axis, size in enumerate(y.spec.shape):
            first, end = done[axis][0], done[axis][0] + done[axis][1]
            # Each margin's start and width, with its source's start and step.
            margins = {
                (0, first): {"reflect": (2 * first, -1), "edge": (first, 0), "wrap": (end - first, 1)},
                (end, size - end): {"reflect": (end - 2, -1), "edge": (end - 1, 0), "wrap": (first, 1)},
            }
            for (start, width), sources in margins.items():
                source = value
                if mode in sources:
                    done[axis] = (sources[mode][0], width, sources[mode][1])
                    source = part(y, done)
                done[axis] = (start, width, 1)
                add_copy(launch, target, source, part(y, done))
            done[axis] = (0, size, 1)
        return launch


class ConstantOfShape(NumbaKernel):
    """A vectorised fill."""

    name = "fill"

    def declines(self, call: Call) -> str | None:
        dtype = dtype_name(call.outputs[0].dtype)
        return None if dtype in NUMBERS + BOOL else f"has no {dtype}"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, y, value = NativeLaunch(), output_view(call), call.attributes["value"]
        add_fill(launch, self.target(context), y, 0 if value is None else value)
        return launch
