"""The convolutions that sum each window as it stands. `winograd.py` has the ones that transform it."""

from collections.abc import Hashable, Iterable
from math import prod

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import Address, GemmProblem, Matrices, NativeLaunch
from kernelbay.ops import Window
from kernelbay_numba.steps.convolution import Convolution, ConvolutionKernel, epilogue_of, gaps_of
from kernelbay_numba.steps.direct import add_direct, default_record, pack_filters
from kernelbay_numba.steps.operands import optional_input
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.steps.products import (
    add_product,
    add_product_with_gaps,
    pack_for_product,
    product_packing,
    product_records,
)
from kernelbay_numba.steps.sliding import add_depthwise, pack_depthwise
from kernelbay_numba.steps.views import scalar_view
from kernelbay_numba.steps.windows import FEW_CHANNELS, with_long_taps
from kernelbay_numba.toolkit import Target


class Direct(ConvolutionKernel):
    """A product that reads its rows straight from the image. It takes any window and any groups."""

    name = "direct"

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return default_record(self.target(context)).variations()

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> Panels:
        return pack_filters(target, weights)

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: Panels | None,
        record: PerfRecord,
    ) -> None:
        add_direct(launch, target, convolution, packed, record)


class FewChannels(Direct):
    """For a first layer. In a padded copy of the image, a row of the window is one long tap."""

    name = "few_channels"
    laid_out = (3,)  # The image is copied anyway, so it may come in any layout.

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        if groups > 1 or call.input(0).shape[1] >= FEW_CHANNELS:
            return f"is for one group of under {FEW_CHANNELS} channels"
        if window.dilations[-1] > 1:
            return "needs no dilation along the last axis"
        return None

    def cost(self, call: Call, context: Context) -> float:
        """The copy pays only if there are taps along x to join."""
        joins_taps = call.input(1).shape[-1] > 1
        return super().cost(call, context) * (0.9 if joins_taps else 1.1)

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: Panels | None,
        record: PerfRecord,
    ) -> None:
        padding = scalar_view(0, convolution.weights.spec.dtype)
        windows = with_long_taps(launch, target, convolution.windows, padding)
        add_direct(launch, target, convolution._replace(windows=windows), packed, record)


class Pointwise(ConvolutionKernel):
    """A 1×1 convolution is a plain product, on the best gemm delegate."""

    name = "gemm"

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        if not call.outputs[0].size:
            return "needs inputs that are not empty"
        is_padded = any(window.pads_begin + window.pads_end)
        if prod(window.kernel) > 1 or prod(window.strides) > 1 or is_padded or groups > 1:
            return "is for 1×1 filters with no stride, pads or groups"
        return None

    def cost(self, call: Call, context: Context) -> float:
        return 0.0

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        bias = Address.input(2) if call.inputs[2] else None
        return product_records(context, call.dtype, _as_product(call, bias))

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return product_packing(context, call.dtype, record)

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> object:
        filters, channels = weights.shape[1:3]
        return pack_for_product(
            target.context, weights.dtype.name, weights.reshape(filters, channels).T, record
        )

    def reshape(self, call: Call, prepared: object, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        problem = _as_product(call, bias=optional_input(launch, target, call, 2))
        dtype = call.outputs[0].dtype
        if gaps := gaps_of(call):
            add_product_with_gaps(launch, target, problem, dtype, prepared, record, gaps)
        else:
            add_product(launch, target, problem, dtype, prepared, record)
        return launch


def _as_product(call: Call, bias: Address | None) -> GemmProblem:
    image, weights = call.input(0), call.input(1)
    filters, channels = weights.shape[:2]
    # Settings are also asked for before the image has been brought into this kernel's layout.
    pixel_stride = image.pixel_stride if image.is_slice_of_channels else channels
    filter_stride, channel_stride = weights.strides[:2]
    return GemmProblem(
        batch=(),
        m=image.size // channels,
        n=filters,
        k=channels,
        a=Matrices(Address.input(0), row_stride=pixel_stride, column_stride=1),
        b=Matrices(Address.input(1), row_stride=channel_stride, column_stride=filter_stride),
        c=Address.output(),
        constant_b=weights.value is not None,
        epilogue=epilogue_of(call, bias),
    )


class Depthwise(ConvolutionKernel):
    """One filter for each channel, with vectors across the channels."""

    name = "depthwise"

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        return None if call.input(1).shape[:2] == (groups, 1) else "is for one filter to each channel"

    def cost(self, call: Call, context: Context) -> float:
        return super().cost(call, context) / 2

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> Array:
        return pack_depthwise(weights)

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: Array | None,
        record: PerfRecord,
    ) -> None:
        add_depthwise(launch, target, convolution, packed)
