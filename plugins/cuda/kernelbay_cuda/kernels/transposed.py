"""The kernels for ConvTranspose.

A product gives what each pixel of the input adds through each tap of each filter. Then each element of the
result gathers the terms that reach it, so no two threads write to one place.
"""

from collections.abc import Iterator, Sequence
from math import prod

from kernelbay import Call, PerfRecord
from kernelbay.ops import sliding_window, transposed_window
from kernelbay_cuda import cublas
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel, optional_input
from kernelbay_cuda.kernels.convolution import unfolding_step
from kernelbay_cuda.kernels.cublas import (
    FLOAT32_BYTES,
    CublasKernel,
    aligned_pitch,
    scratch_matrices,
    transposed,
)
from kernelbay_cuda.kernels.images import grouped_view, image_under
from kernelbay_cuda.kernels.products import Tiled
from kernelbay_cuda.kernels.tiles import Product
from kernelbay_cuda.launch import OUTPUT, SCRATCH, Launch, Pointer, Routine, Step, View, input_slot
from kernelbay_cuda.steps import GridLimits, flat


def _product(call: Call) -> Product:
    """Describe the product for each group, whose result lies at the start of the scratch."""
    x, w = call.input(0), call.input(1)
    groups = call.attributes["group"]
    filters = transposed(grouped_view(input_slot(1), w, w.shape, channel_axis=0, groups=groups))
    pixels = transposed(grouped_view(input_slot(0), x, x.shape, channel_axis=1, groups=groups))
    terms = scratch_matrices(
        Pointer(SCRATCH, "float32"),
        batch=groups,
        rows=filters.rows.length,
        columns=pixels.rows.length,
        pitch=aligned_pitch(pixels.rows.length),
    )
    return Product(a=filters, b=pixels, c=terms)


def _bytes_of_terms(product: Product) -> int:
    return product.c.batch.length * product.m * aligned_pitch(product.n) * FLOAT32_BYTES


def _folding_step(limits: GridLimits, call: Call, product: Product) -> Step:
    x, w, bias, y = call.input(0), call.input(1), optional_input(call, 2), call.outputs[0]
    window = transposed_window(x.shape[2:], w.shape[2:], call.attributes)
    routine = Routine(
        "unfolding.folding",
        window_shape=window.kernel,
        window_strides=window.strides,
        has_bias=bias is not None,
    )
    # The routine takes some tensor as the bias, and never reads a stand-in.
    bias_elements = flat(OUTPUT, y, y.shape) if bias is None else flat(input_slot(2), bias, bias.shape)
    return Step(
        routine,
        limits.looping_grid(y.size),
        products=product.c.data,
        bias=bias_elements,
        y=image_under(window, OUTPUT, y, window_places=x.shape[2:]),
        count=y.size,
        channels=y.shape[1],
        area=prod(y.shape[2:]),
        pitch=aligned_pitch(product.n),
    )


class Folded(Tiled):
    """The tiled product, and then a thread to each element of the result."""

    name = "folded"

    def product(self, call: Call) -> Product:
        return _product(call)

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        product = _product(call)
        steps = [
            *super().make_launch(call, record, device).steps,
            _folding_step(device.limits, call, product),
        ]
        return Launch(steps, scratch_bytes=_bytes_of_terms(product))


class FoldedOnCublas(CublasKernel):
    """cuBLAS's product, and then a thread to each element of the result."""

    def operands(self, call: Call) -> Sequence[View]:
        return [_product(call).a]

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        x = call.input(0)
        product = _product(call)
        folding = _folding_step(device.limits, call, product)
        terms_bytes = _bytes_of_terms(product)
        assert isinstance(product.b, View)
        if cublas.storage_of(product.b):
            multiplying = cublas.multiplication(a=product.a, b=product.b, c=product.c, tf32=self.tf32)
            return Launch([multiplying, folding], scratch_bytes=terms_bytes)

        # The pixels of all the images are first copied side by side.
        pitch = aligned_pitch(product.n)
        pixels = scratch_matrices(
            Pointer(SCRATCH, product.b.data.dtype, terms_bytes // x.dtype.itemsize),
            batch=call.attributes["group"],
            rows=product.k,
            columns=product.n,
            pitch=pitch,
        )
        one_pixel = sliding_window(x.shape[2:], kernel=(1,) * (x.ndim - 2), attributes={})
        image = image_under(one_pixel, input_slot(0), x, window_places=x.shape[2:])
        copying = unfolding_step(device.limits, image, one_pixel.kernel, pixels)
        multiplying = cublas.multiplication(a=product.a, b=transposed(pixels), c=product.c, tf32=self.tf32)
        pixels_bytes = x.shape[1] * pitch * x.dtype.itemsize
        return Launch([copying, multiplying, folding], scratch_bytes=terms_bytes + pixels_bytes)


def kernels() -> Iterator[CudaKernel]:
    yield Folded("ConvTranspose")
    yield from FoldedOnCublas.variants(["ConvTranspose"])
