"""Convolution with channels last, as kernels that compete. Untuned, the lowest `cost` wins."""

from collections.abc import Hashable, Iterable
from math import hypot, prod
from typing import Any

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import Address, Epilogue, GemmProblem, Matrices, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Window, sliding_window
from kernelbay_numba.expression import SINGLE
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.products import add_product, gemm_routine, product_records
from kernelbay_numba.kernels.views import input_view, optional_input
from kernelbay_numba.steps.direct import ConvolutionRecord, add_direct, default_record, pack_filters
from kernelbay_numba.steps.sliding import add_depthwise, pack_depthwise
from kernelbay_numba.steps.walk import single
from kernelbay_numba.steps.windows import (
    FEW_CHANNELS,
    MOST_AXES,
    Convolution,
    Windows,
    by_group,
    with_long_taps,
)
from kernelbay_numba.steps.winograd import add_winograd, transformed_filters
from kernelbay_numba.target import NumbaKernel, Target, ceil_div
from kernelbay_numba.winograd import Algorithm

# Costs count multiply-adds of the micro-kernel. These are the times of other work in that unit.
_PER_WEIGHT = 16  # streaming a weight in from memory
_PER_POINT = 14  # transforming one point of one channel of a tile


def _window(call: Call) -> Window:
    return sliding_window(call.input(0).shape[2:], call.input(1).shape[2:], call.attributes)


def _grouped(weights: Array, call: Call) -> Array:
    return weights.reshape(call.attributes["group"], -1, *weights.shape[1:])


def _epilogue(call: Call, bias: Any) -> Epilogue:
    residual = Address.input(3) if any(call.inputs[3:]) else None
    activation, parameters = call.attributes.get("activation"), call.attributes.get("parameters")
    return Epilogue(1.0, bias, residual, activation, parameters or ())


def image_refusal(call: Call) -> str | None:
    if call.input(0).ndim > 2 + MOST_AXES:
        return f"takes at most {MOST_AXES} spatial axes"
    is_empty = any(spec and not spec.size for spec in call.inputs[:2])
    return "needs inputs that are not empty" if is_empty and call.outputs[0].size else None


class Direct(NumbaKernel):
    """A product that reads its rows straight from the image. It takes any window and any groups."""

    name = "direct"
    dtypes = SINGLE
    layout = CHANNELS_LAST
    laid_out: tuple[int, ...] = (0, 3)

    def declines(self, call: Call) -> str | None:
        return image_refusal(call) or self._refusal(call, _window(call), call.attributes["group"])

    def cost(self, call: Call, context: Context) -> float:
        return hypot(call.work / 2, _PER_WEIGHT * call.input(1).size)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return default_record(self.target(context)).variations()

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        weights = call.input(1).value
        if weights is None or not weights.size:
            return None
        return self._pack(self.target(context), _grouped(weights, call), record)

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target = NativeLaunch(), self.target(context)
        if call.outputs[0].size:
            weights = by_group(input_view(call, 1), call.attributes["group"])
            bias = optional_input(launch, target, call, 2)
            windows = Windows.of(input_view(call, 0), _window(call))
            problem = Convolution(windows, weights, Address.output(), _epilogue(call, bias))
            self._add(launch, target, problem, prepared, record)
        return launch

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        return None

    def _pack(self, target: Target, weights: Array, record: Any) -> Any:
        return pack_filters(target, weights)

    def _add(self, launch: NativeLaunch, target: Target, p: Convolution, packed: Any, record: Any) -> None:
        add_direct(launch, target, p, packed, record)


class Stem(Direct):
    """For a first layer. In a padded copy of the image, a row of the window is one long tap."""

    name = "few_channels"
    laid_out = (3,)

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        if groups > 1 or call.input(0).shape[1] >= FEW_CHANNELS:
            return f"is for one group of under {FEW_CHANNELS} channels"
        return "needs no dilation along the last axis" if window.dilations[-1] > 1 else None

    def cost(self, call: Call, context: Context) -> float:
        return super().cost(call, context) * (0.9 if call.input(1).shape[-1] > 1 else 1.1)

    def _add(self, launch: NativeLaunch, target: Target, p: Convolution, packed: Any, record: Any) -> None:
        zero = single(0, p.weights.spec.dtype)
        add_direct(
            launch,
            target,
            p._replace(windows=with_long_taps(launch, target, p.windows, zero)),
            packed,
            record,
        )


class Pointwise(Direct):
    """A 1×1 convolution is a plain product, on the best gemm delegate."""

    name = "gemm"

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        is_plain = prod(window.kernel + window.strides) == 1 and not any(window.pads_begin + window.pads_end)
        if not call.outputs[0].size:
            return "needs inputs that are not empty"
        return None if is_plain and groups == 1 else "is for 1×1 filters with no stride, pads or groups"

    def cost(self, call: Call, context: Context) -> float:
        return 0.0

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return product_records(context, call.dtype, self._product(call, call.inputs[2] and Address.input(2)))

    def packing(self, call: Call, record: Any, context: Context) -> Hashable:
        routine, settings = gemm_routine(context, call.dtype, record)
        return record.implementation, routine.packing(settings)

    def _pack(self, target: Target, weights: Array, record: Any) -> Any:
        routine, settings = gemm_routine(target.context, weights.dtype.name, record)
        return routine.pack(weights.reshape(weights.shape[1:3]).T, settings)

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target = NativeLaunch(), self.target(context)
        bias = optional_input(launch, target, call, 2)
        add_product(launch, target, self._product(call, bias), call.outputs[0].dtype, prepared, record)
        return launch

    def _product(self, call: Call, bias: Any) -> GemmProblem:
        w = call.input(1)
        (n, k), (column_stride, row_stride) = w.shape[:2], w.strides[:2]
        operands = Matrices(Address.input(0), k, 1), Matrices(Address.input(1), row_stride, column_stride)
        m, is_constant = call.input(0).size // k, w.value is not None
        return GemmProblem((), m, n, k, *operands, Address.output(), is_constant, _epilogue(call, bias))


class Depthwise(Direct):
    """One filter for each channel, with vectors across the channels."""

    name = "depthwise"

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        return None if call.input(1).shape[:2] == (groups, 1) else "is for one filter to each channel"

    def cost(self, call: Call, context: Context) -> float:
        return super().cost(call, context) / 2

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return [PerfRecord()]

    def _pack(self, target: Target, weights: Array, record: Any) -> Any:
        return pack_depthwise(weights)

    def _add(self, launch: NativeLaunch, target: Target, p: Convolution, packed: Any, record: Any) -> None:
        add_depthwise(launch, target, p, packed)


class Winograd(Direct):
    """Fewer products, for transforms of the tiles and larger weights."""

    def __init__(self, op: str, isa: InstructionSet | None, algorithm: Algorithm) -> None:
        super().__init__(op, isa)
        self.name, self._algorithm = f"winograd_f{algorithm.outputs}x{algorithm.taps}", algorithm

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        taps = self._algorithm.taps
        if window.kernel != (taps, taps) or prod(window.strides + window.dilations) * groups > 1:
            return f"is for {taps}×{taps} filters with no stride, dilation or groups"
        return "needs constant weights" if call.input(1).value is None else None

    def cost(self, call: Call, context: Context) -> float:
        (batch, filters, *sizes), channels = call.outputs[0].shape, call.input(0).shape[1]
        tiles = batch * prod(ceil_div(size, self._algorithm.outputs) for size in sizes)
        arithmetic = tiles * (channels * filters + _PER_POINT * (max(channels, FEW_CHANNELS) + filters))
        return self._algorithm.side**2 * hypot(arithmetic, _PER_WEIGHT * channels * filters)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return ConvolutionRecord(36, self.target(context).isa.depth).variations()

    def _pack(self, target: Target, weights: Array, record: Any) -> Any:
        return transformed_filters(target, self._algorithm, weights[0])

    def _add(self, launch: NativeLaunch, target: Target, p: Convolution, packed: Any, record: Any) -> None:
        add_winograd(launch, target, p, self._algorithm, packed, record)


def convolutions(op: str, isa: InstructionSet | None) -> list[NumbaKernel]:
    algorithms = (Algorithm(4, 3), Algorithm(2, 3), Algorithm(2, 5))
    kernels: list[NumbaKernel] = [kind(op, isa) for kind in (Direct, Stem, Pointwise, Depthwise)]
    return [*kernels, *(Winograd(op, isa, algorithm) for algorithm in algorithms)]
