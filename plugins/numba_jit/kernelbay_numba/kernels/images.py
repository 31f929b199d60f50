"""The operators that stand between convolutions, and so work with channels last."""

from functools import reduce
from math import prod

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import CHANNELS_LAST, AxisSampling, Window, resize_samplings, sliding_window
from kernelbay_numba.arguments import Blend, Response
from kernelbay_numba.expression import BYTES, SINGLE
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.convolution import image_refusal
from kernelbay_numba.kernels.views import input_view, output_view
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.sliding import add_pool
from kernelbay_numba.steps.walk import like_last, memory_order
from kernelbay_numba.steps.windows import Windows
from kernelbay_numba.target import NumbaKernel, ceil_div


class Pool(NumbaKernel):
    """Vectors across the channels, with each input loaded once for several windows."""

    name = "sliding"
    layout = CHANNELS_LAST

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        super().__init__(op, isa)
        self.dtypes = SINGLE + BYTES if op == "MaxPool" else SINGLE

    def declines(self, call: Call) -> str | None:
        return "gives no indices" if len(call.outputs) > 1 else image_refusal(call)

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, x = NativeLaunch(), input_view(call, 0)
        if x.spec.size:
            window = sliding_window(x.spec.shape[2:], call.attributes["kernel_shape"], call.attributes)
            windows = Windows.of(x, window)
            shares = _shares(call, window, windows) if self.op == "AveragePool" else None
            add_pool(launch, self.target(context), windows, Address.output(), shares)
        return launch


def _shares(call: Call, window: Window, windows: Windows) -> Array:
    """One over the number of taps that count, for each of an image's windows."""
    counts = []
    for axis, size in enumerate(call.input(0).shape[2:]):
        pads = (
            (window.pads_begin[axis], window.pads_end[axis])
            if call.attributes["count_include_pad"]
            else (0, 0)
        )
        taps = np.add.outer(np.arange(window.output[axis]) * window.strides[axis], windows.offsets[axis])
        counts.append(((taps >= -pads[0]) & (taps < size + pads[1])).sum(axis=1))
    with np.errstate(divide="ignore"):
        return np.asarray(1 / reduce(np.multiply.outer, counts), call.outputs[0].dtype)


class LocalResponse(NumbaKernel):
    """Vectorised along the channels of one pixel."""

    name = "simd"
    dtypes = SINGLE
    layout = CHANNELS_LAST

    def declines(self, call: Call) -> str | None:
        is_usual = min(call.attributes["bias"], call.attributes["beta"]) > 0 and call.attributes["alpha"] >= 0
        return None if is_usual else "needs a positive bias and beta, and an alpha that is not negative"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        x, target = call.input(0), self.target(context)
        if not x.size:
            return NativeLaunch()
        bias, alpha, beta, size = (call.attributes[name] for name in ("bias", "alpha", "beta", "size"))
        channels = x.shape[1]
        rows, window = x.size // channels, min(size, 2 * channels + 1)  # a wider one covers no more
        per_task = ceil_div(rows, target.task_count(6 * x.size))
        arguments = Response(
            Address.input(0), Address.output(), bias, alpha / size, beta, window, rows, channels, per_task
        )
        function = target.routine("images.local_response", call.dtype, beta == 0.75)
        scratch = (channels + window) * x.dtype.itemsize + target.isa.vector_bytes
        return NativeLaunch(Step(function, arguments, ceil_div(rows, per_task), scratch))


def _samplings(call: Call) -> list[AxisSampling]:
    return resize_samplings(call.input(0), call.inputs[1], call.inputs[2], call.inputs[3], call.attributes)


class Resize(NumbaKernel):
    """A pass for each axis that changes, innermost first."""

    name = "blend"
    dtypes = SINGLE
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        crops = call.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
        return "does not crop" if crops else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target, y = NativeLaunch(), self.target(context), call.outputs[0]
        if not y.size:
            return launch
        order = memory_order(y) if y.strided else list(range(y.ndim))
        samplings = sorted(_samplings(call), key=lambda sampling: -order.index(sampling.axis))
        if not samplings:
            add_copy(launch, target, input_view(call, 0), output_view(call))
            return launch
        source, spec = contiguous(launch, target, like_last([input_view(call, 0), output_view(call)])[0])
        shape = list(spec.shape)
        for sampling in samplings:
            axis, (outputs, taps) = order.index(sampling.axis), sampling.indices.shape
            outer, size, inner, shape[axis] = (
                prod(shape[:axis]),
                shape[axis],
                prod(shape[axis + 1 :]),
                outputs,
            )
            is_last = sampling is samplings[-1]
            result = Address.output() if is_last else launch.reserve(Spec(tuple(shape), y.dtype).nbytes)
            per_task = ceil_div(outer * outputs, target.task_count(prod(shape) * taps))
            indices, weights = (
                np.ascontiguousarray(sampling.indices),
                sampling.weights.astype(y.dtype, order="C"),
            )
            arguments = Blend(source, result, indices, weights, outer, size, outputs, taps, inner, per_task)
            launch.add(
                Step(
                    target.routine("images.blend", call.dtype), arguments, ceil_div(outer * outputs, per_task)
                )
            )
            source = result
        return launch
