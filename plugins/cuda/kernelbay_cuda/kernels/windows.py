"""Convolution and pooling, in any number of spatial axes."""

from collections.abc import Iterator
from math import prod

from kernelbay import Call, Spec
from kernelbay.ops import Shape, broadcast_strides, sliding_window
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.copies import looping, pointer
from kernelbay_cuda.kernels.products import Tiled
from kernelbay_cuda.kernels.tiles import Product
from kernelbay_cuda.launch import OUTPUT, Image, Launch, View


def _image(call: Call, kernel: Shape) -> Image:
    x = call.input(0)
    window = sliding_window(x.shape[2:], kernel, call.attributes)
    geometry = window.output, window.strides, window.dilations, window.pads_begin, window.pads_end
    return Image(pointer(0, x), x.strides[0], x.strides[1], x.strides[2:], x.shape[2:], *geometry)


def _grouped(shape: Shape, strides: Shape, axis: int, groups: int) -> tuple[Shape, Shape]:
    """With a channel axis split into the groups, and the channels of each."""
    each, before, after = shape[axis] // groups, slice(axis), slice(axis + 1, None)
    return (
        (*shape[before], groups, each, *shape[after]),
        (*strides[before], each * strides[axis], strides[axis], *strides[after]),
    )


def _product_of(call: Call) -> Product:
    """For each group: its filters, times the windows at every pixel of the batch."""
    w, y, groups = call.input(1), call.outputs[0], call.attributes["group"]
    bias, residual = (*call.inputs, None)[2:4]
    ones = (1,) * (y.ndim - 2)
    bias = bias and Spec(bias.shape + ones, bias.dtype, bias.strides + ones)

    def like_y(tensor: int, spec: Spec) -> View:
        shape, strides = _grouped(y.shape, broadcast_strides(spec, y.shape), 1, groups)
        return View.of(pointer(tensor, spec), shape, strides, [1], [2])

    return Product(
        View.of(pointer(1, w), *_grouped(w.shape, w.strides, 0, groups), [0], [1]),
        _image(call, w.shape[2:]),
        like_y(OUTPUT, y),
        bias=bias and like_y(2, bias),
        residual=residual and like_y(3, residual),
        activation=call.attributes.get("activation"),
        window=w.shape[2:],
        parameters=call.attributes.get("parameters") or (),
    )


def _output_sizes(y: Spec) -> tuple[int, int, int]:
    return y.size, y.shape[1], prod(y.shape[2:])


class ImplicitProduct(Tiled):
    """The tiled product, reading the windows straight from the image."""

    name = "implicit_gemm"
    product = staticmethod(_product_of)


class Depthwise(CudaKernel):
    """A thread to each result, where a group has one input channel."""

    name = "depthwise"
    priority = 110

    def declines(self, call: Call) -> str | None:
        return None if call.input(1).shape[1] == 1 else "is for groups of one input channel"

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.windows import depthwise

        product, y = _product_of(call), call.outputs[0]
        routine = depthwise(product.window, product.terms, product.activation)
        operands = product.a, product.b, product.c.data, product.epilogue
        return Launch([looping(device, routine, y.size, *operands, *_output_sizes(y), product.sizes[0])])


class Pooling(CudaKernel):
    """A thread to each window."""

    name = "direct"

    def declines(self, call: Call) -> str | None:
        return "does not give the indices" if len(call.outputs) > 1 else None

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.windows import pooling

        kernel, y = tuple(call.attributes["kernel_shape"]), call.outputs[0]
        routine = pooling(kernel, call.name == "AveragePool", bool(call.attributes.get("count_include_pad")))
        operands = _image(call, kernel), pointer(OUTPUT, y)
        return Launch([looping(device, routine, y.size, *operands, *_output_sizes(y))])


def kernels() -> Iterator[CudaKernel]:
    for op in ("Conv", "kernelbay.FusedConv"):
        yield from (ImplicitProduct(op), Depthwise(op))
    yield from map(Pooling, ("MaxPool", "AveragePool"))
