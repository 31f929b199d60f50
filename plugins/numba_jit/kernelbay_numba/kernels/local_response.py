"""Local response normalisation (LRN). It stands between convolutions, and so works with channels last."""

from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import CHANNELS_LAST, ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Word

_COST_PER_ELEMENT = 6


class LocalResponseArguments(NamedTuple):
    """y = x / (bias + scale · the sum of the squares in a window of channels) ^ power."""

    x: Elements
    y: Elements
    bias: Real
    scale: Real
    power: Real
    window: Word
    pixels: Word
    channels: Word
    pixels_per_task: Word


class LocalResponse(NumbaKernel):
    """Vectorised along the channels of one pixel."""

    name = "simd"
    dtypes = FLOAT32
    layout = CHANNELS_LAST

    def declines(self, call: Call) -> str | None:
        attributes = call.attributes
        if attributes["bias"] > 0 and attributes["beta"] > 0 and attributes["alpha"] >= 0:
            return None
        return "needs a positive bias and beta, and an alpha that is not negative"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        x = call.input(0)
        if not x.size:
            return NativeLaunch()
        target = self.target(context)
        attributes = call.attributes
        channels = x.shape[1]
        pixels = x.size // channels
        window = min(attributes["size"], 2 * channels + 1)  # A wider one covers no more.
        pixels_per_task = ceil_div(pixels, target.task_count(_COST_PER_ELEMENT * x.size))
        arguments = LocalResponseArguments(
            x=Address.input(0),
            y=Address.output(),
            bias=attributes["bias"],
            scale=attributes["alpha"] / attributes["size"],
            power=attributes["beta"],
            window=window,
            pixels=pixels,
            channels=channels,
            pixels_per_task=pixels_per_task,
        )
        has_usual_power = attributes["beta"] == 0.75
        function = target.routine("local_response.normalize", call.dtype, has_usual_power)
        scratch = (channels + window) * x.dtype.itemsize + target.isa.vector_bytes
        return NativeLaunch(Step(function, arguments, ceil_div(pixels, pixels_per_task), scratch))
