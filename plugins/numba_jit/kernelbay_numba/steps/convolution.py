"""A convolution as steps take it, and what the kernels of Conv and FusedConv have in common."""

from collections.abc import Hashable
from math import hypot
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Window, sliding_window
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.epilogue import EpilogueArguments, RowStrides, epilogue_arguments
from kernelbay_numba.steps.operands import input_view, optional_input, optional_view
from kernelbay_numba.steps.views import View
from kernelbay_numba.steps.windows import Windows, image_refusal
from kernelbay_numba.target import NumbaKernel, Target

# Streaming one weight in from memory takes the time of so many multiply-adds.
_COST_PER_WEIGHT = 16


class Convolution(NamedTuple):
    """`y` is [positions, groups × filters]. The weights are [groups, filters, depth, ...taps]."""

    windows: Windows
    weights: View
    y: Address
    epilogue: Epilogue
    gaps: RowStrides | None = None
    """The strides of the pixels, if `y` or the residual is a slice of a tensor with more channels."""

    @property
    def pixel_strides(self) -> RowStrides:
        channels = self.groups * self.filters
        return self.gaps or RowStrides(result=channels, residual=channels)

    @property
    def groups(self) -> int:
        return self.weights.spec.shape[0]

    @property
    def filters(self) -> int:
        """The filters of one group."""
        return self.weights.spec.shape[1]

    @property
    def depth(self) -> int:
        """The elements that a filter reads under one tap."""
        return self.weights.spec.size // (self.groups * self.filters * self.windows.taps)

    def epilogue_with_bias(self) -> EpilogueArguments:
        """The epilogue's arguments, for a routine that always adds a bias."""
        arguments = epilogue_arguments(self.epilogue)
        if arguments.bias is not None:
            return arguments
        return arguments._replace(bias=np.zeros(self.groups * self.filters, self.weights.spec.dtype))


def by_group(weights: View, groups: int) -> View:
    """[filters, ...] as [groups, filters of a group, ...]."""
    spec = weights.spec
    filters = spec.shape[0] // groups
    shape = (groups, filters, *spec.shape[1:])
    strides = (filters * spec.strides[0], *spec.strides)
    return View(weights.address, Spec(shape, spec.dtype, strides))


def estimated_cost(multiply_adds: float, weights: int) -> float:
    """A time, in multiply-adds. Arithmetic and streaming overlap, so the longer of the two counts most."""
    return hypot(multiply_adds, _COST_PER_WEIGHT * weights)


def epilogue_of(call: Call, bias: Address | None) -> Epilogue:
    """The epilogue of a Conv or a FusedConv."""
    return Epilogue(
        bias=bias,
        residual=Address.input(3) if optional_view(call, 3) else None,
        activation=call.attributes.get("activation"),
        parameters=call.attributes.get("parameters") or (),
    )


def gaps_of(call: Call) -> RowStrides | None:
    """The strides of the pixels of the result and the residual, or None if both are dense."""
    result = call.outputs[0]
    residual = optional_view(call, 3)
    strides = RowStrides(
        result=result.pixel_stride, residual=(residual.spec if residual else result).pixel_stride
    )
    channels = result.shape[1]
    return None if strides == (channels, channels) else strides


def window_of(call: Call) -> Window:
    return sliding_window(call.input(0).shape[2:], call.input(1).shape[2:], call.attributes)


class ConvolutionKernel(NumbaKernel):
    """The base of the convolutions with channels last. They compete: untuned, the lowest `cost` wins."""

    dtypes = FLOAT32
    layout = CHANNELS_LAST
    laid_out: tuple[int, ...] = (0, 3)
    takes_slices = True

    def declines(self, call: Call) -> str | None:
        return image_refusal(call) or self._refusal(call, window_of(call), call.attributes["group"])

    def cost(self, call: Call, context: Context) -> float:
        return estimated_cost(multiply_adds=call.work / 2, weights=call.input(1).size)

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> object:
        weights = call.input(1).value
        if weights is None or not weights.size:
            return None
        grouped = weights.reshape(call.attributes["group"], -1, *weights.shape[1:])
        return self._pack(self.target(context), grouped, record)

    def reshape(self, call: Call, prepared: object, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        convolution = Convolution(
            windows=Windows.of(input_view(call, 0), window_of(call)),
            weights=by_group(input_view(call, 1), call.attributes["group"]),
            y=Address.output(),
            epilogue=epilogue_of(call, bias=optional_input(launch, target, call, 2)),
            gaps=gaps_of(call),
        )
        self._add_steps(launch, target, convolution, prepared, record)
        return launch

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        """Why this way of convolving does not serve the call, or None if it does."""
        return None

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> object:
        """Pack constant weights of [groups, filters, depth, ...taps]."""
        raise NotImplementedError

    def _add_steps(
        self, launch: NativeLaunch, target: Target, convolution: Convolution, packed: Any, record: PerfRecord
    ) -> None:
        """`packed` is what this class's `_pack` gave, or None if the weights are not constant."""
        raise NotImplementedError
