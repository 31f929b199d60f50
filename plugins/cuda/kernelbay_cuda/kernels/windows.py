"""The kernels for convolution and pooling, in any number of spatial axes."""

from collections.abc import Iterator
from math import prod

from kernelbay import Call, PerfRecord, Spec
from kernelbay.ops import Shape, broadcast_strides, sliding_window
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel, along_channels, optional_input
from kernelbay_cuda.kernels.products import Tiled
from kernelbay_cuda.kernels.tiles import Product
from kernelbay_cuda.launch import OUTPUT, Image, Launch, Step, View
from kernelbay_cuda.steps import pointer


def _image(call: Call, window_shape: Shape) -> Image:
    """Return the call's first input, with the window that its attributes describe."""
    x = call.input(0)
    window = sliding_window(x.shape[2:], window_shape, call.attributes)
    return Image(
        data=pointer(0, x),
        batch_stride=x.strides[0],
        channel_stride=x.strides[1],
        strides=x.strides[2:],
        sizes=x.shape[2:],
        output_sizes=window.output,
        window_strides=window.strides,
        dilations=window.dilations,
        pads_begin=window.pads_begin,
        pads_end=window.pads_end,
    )


def _grouped_view(slot: int, spec: Spec, shape: Shape, *, channel_axis: int, groups: int) -> View:
    """Broadcast a tensor to `shape`, and view it as a matrix for each group, with a row for each channel."""
    sizes, strides = list(shape), list(broadcast_strides(spec, shape))
    channels_per_group = sizes[channel_axis] // groups
    # The channel axis becomes two: the groups, and then the channels of one group.
    sizes[channel_axis] = channels_per_group
    sizes.insert(channel_axis, groups)
    strides.insert(channel_axis, channels_per_group * strides[channel_axis])
    data = pointer(slot, spec)
    return View.of(data, tuple(sizes), tuple(strides), batch=[channel_axis], rows=[channel_axis + 1])


def _convolution_as_product(call: Call) -> Product:
    """Describe a convolution as one product for each group: its filters, times the window at each pixel."""
    w, y = call.input(1), call.outputs[0]
    bias, residual = optional_input(call, 2), optional_input(call, 3)
    groups = call.attributes["group"]

    def like_y(slot: int, spec: Spec) -> View:
        return _grouped_view(slot, spec, y.shape, channel_axis=1, groups=groups)

    return Product(
        a=_grouped_view(1, w, w.shape, channel_axis=0, groups=groups),
        b=_image(call, w.shape[2:]),
        c=like_y(OUTPUT, y),
        bias=None if bias is None else like_y(2, along_channels(bias, y.ndim)),
        residual=None if residual is None else like_y(3, residual),
        activation=call.attributes.get("activation"),
        activation_parameters=call.attributes.get("parameters") or (),
        window_shape=w.shape[2:],
    )


class ImplicitProduct(Tiled):
    """The tiled product, reading the windows straight from the image."""

    name = "implicit_gemm"

    def product(self, call: Call) -> Product:
        return _convolution_as_product(call)


class Depthwise(CudaKernel):
    """A thread to each result, where a group has one input channel."""

    name = "depthwise"
    priority = 110

    def declines(self, call: Call) -> str | None:
        return None if call.input(1).shape[1] == 1 else "is for groups of one input channel"

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.windows import depthwise

        w, y = call.input(1), call.outputs[0]
        product = _convolution_as_product(call)
        step = Step(
            depthwise(w.shape[2:], product.epilogue_kind),
            device.limits.looping_grid(y.size),
            w=product.a,
            x=product.b,
            y=product.c.data,
            epilogue=product.epilogue_arguments,
            count=y.size,
            channels=y.shape[1],
            area=prod(y.shape[2:]),
            filters_per_group=product.m,
        )
        return Launch([step])


class Pooling(CudaKernel):
    """A thread to each window."""

    name = "direct"

    def declines(self, call: Call) -> str | None:
        return "does not give the indices" if len(call.outputs) > 1 else None

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.windows import pooling

        y = call.outputs[0]
        window_shape = tuple(call.attributes["kernel_shape"])
        count_pads = bool(call.attributes.get("count_include_pad"))
        step = Step(
            pooling(window_shape, average=call.name == "AveragePool", count_pads=count_pads),
            device.limits.looping_grid(y.size),
            x=_image(call, window_shape),
            y=pointer(OUTPUT, y),
            count=y.size,
            channels=y.shape[1],
            area=prod(y.shape[2:]),
        )
        return Launch([step])


def kernels() -> Iterator[CudaKernel]:
    for op in ("Conv", "kernelbay.FusedConv"):
        yield ImplicitProduct(op)
        yield Depthwise(op)
    yield Pooling("MaxPool")
    yield Pooling("AveragePool")
