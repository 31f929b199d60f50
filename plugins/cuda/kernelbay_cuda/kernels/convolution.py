"""The kernels for convolution, in any number of spatial axes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from kernelbay import Call, PerfRecord, Spec
from kernelbay.ops import Shape, ceil_div
from kernelbay_cuda import cublas
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel, along_channels, optional_input
from kernelbay_cuda.kernels.cublas import (
    FLOAT32_BYTES,
    CublasKernel,
    aligned_pitch,
    finishing_step,
    scratch_matrices,
    scratch_sums,
    transposed,
)
from kernelbay_cuda.kernels.images import grouped_view, input_image
from kernelbay_cuda.kernels.products import Tiled, launch_on_cublas
from kernelbay_cuda.kernels.tiles import Product
from kernelbay_cuda.launch import (
    OUTPUT,
    SCRATCH,
    Axes,
    Image,
    Launch,
    LibraryCall,
    Pointer,
    Routine,
    Step,
    View,
    input_slot,
)
from kernelbay_cuda.steps import GridLimits, view

_OPERATORS = ("Conv", "kernelbay.FusedConv")
_TERMS_PER_THREAD = 8
_MOST_SCRATCH_BYTES = 2**28
_SMALLEST_LONE_AREA = 512
"""Smaller images leave a product's tiles too empty, unless those of a batch are copied side by side."""


def _convolution_as_product(call: Call) -> Product:
    """Describe a convolution as one product for each group: its filters, times the window at each pixel."""
    w, y = call.input(1), call.outputs[0]
    bias, residual = optional_input(call, 2), optional_input(call, 3)
    groups = call.attributes["group"]

    def like_y(slot: int, spec: Spec) -> View:
        return grouped_view(slot, spec, y.shape, channel_axis=1, groups=groups)

    return Product(
        a=grouped_view(input_slot(1), w, w.shape, channel_axis=0, groups=groups),
        b=input_image(call, w.shape[2:]),
        c=like_y(OUTPUT, y),
        bias=None if bias is None else like_y(input_slot(2), along_channels(bias, y.ndim)),
        residual=None if residual is None else like_y(input_slot(3), residual),
        activation=call.attributes.get("activation"),
        activation_parameters=call.attributes.get("parameters") or (),
        window_shape=w.shape[2:],
    )


def _pointwise_product(call: Call) -> Product | None:
    """Describe a convolution as one product for each image, if cuBLAS can read its pixels where they lie."""
    x, y = call.input(0), call.outputs[0]
    bias, residual = optional_input(call, 2), optional_input(call, 3)
    product = _convolution_as_product(call)
    image = product.b
    assert isinstance(image, Image)
    reads_each_pixel = set(image.window_strides) == {1} and not any(image.pads_begin + image.pads_end)
    if call.attributes["group"] != 1 or prod(call.input(1).shape[2:]) != 1 or not reads_each_pixel:
        return None
    images = x.shape[0]
    if images > 1 and prod(x.shape[2:]) < _SMALLEST_LONE_AREA:
        return None

    def by_image(slot: int, spec: Spec, shape: Shape) -> View:
        return view(slot, spec, shape, batch=[0], rows=[1])

    pixels = transposed(by_image(input_slot(0), x, x.shape))
    if not cublas.storage_of(pixels):
        return None
    return replace(
        product,
        a=product.a._replace(batch=Axes.merged([images], [0])),
        b=pixels,
        c=by_image(OUTPUT, y, y.shape),
        bias=None if bias is None else by_image(input_slot(2), along_channels(bias, y.ndim), y.shape),
        residual=None if residual is None else by_image(input_slot(3), residual, y.shape),
        window_shape=None,
    )


def unfolding_step(
    limits: GridLimits, image: Image, window_shape: Shape, matrices: View, *, first_pixel: int = 0
) -> Step:
    """Return the step that copies windows into the columns of a matrix for each group, with aligned rows."""
    terms = matrices.batch.length * matrices.rows.length
    pixels = matrices.columns.length
    count = ceil_div(terms, _TERMS_PER_THREAD) * pixels
    return Step(
        Routine("unfolding.unfolding", window_shape=window_shape, terms_per_thread=_TERMS_PER_THREAD),
        limits.looping_grid(count),
        x=image,
        matrix=matrices.data,
        count=count,
        terms=terms,
        pixels=pixels,
        pitch=aligned_pitch(pixels),
        first_pixel=first_pixel,
    )


class Unfolded(CublasKernel):
    """The windows are copied side by side, and cuBLAS multiplies the filters by them."""

    def operands(self, call: Call) -> Sequence[View]:
        return [_convolution_as_product(call).a]

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        if pointwise := _pointwise_product(call):
            return launch_on_cublas(device.limits, pointwise, tf32=self.tf32)

        product = _convolution_as_product(call)
        assert isinstance(product.b, Image) and product.window_shape is not None
        groups = product.c.batch.length
        dtype = product.b.data.dtype
        itemsize = np.dtype(dtype).itemsize
        # A large image is taken in equal runs of pixels, since its windows can take many times its memory.
        bytes_per_pixel = groups * (product.k * itemsize + product.m * FLOAT32_BYTES)
        runs = ceil_div(product.n * bytes_per_pixel, _MOST_SCRATCH_BYTES)
        run_length = aligned_pitch(ceil_div(product.n, runs))

        steps: list[Step | LibraryCall] = []
        for first in range(0, product.n, run_length):
            pixels = min(run_length, product.n - first)
            sums, sums_bytes = scratch_sums(product, columns=pixels)
            windows = scratch_matrices(
                Pointer(SCRATCH, dtype, sums_bytes // itemsize),
                batch=groups,
                rows=product.k,
                columns=pixels,
                pitch=aligned_pitch(pixels),
            )
            steps += [
                unfolding_step(device.limits, product.b, product.window_shape, windows, first_pixel=first),
                cublas.multiplication(a=product.a, b=transposed(windows), c=sums, tf32=self.tf32),
                finishing_step(device.limits, product, sums, first_column=first),
            ]
        return Launch(steps, scratch_bytes=run_length * bytes_per_pixel)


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
        w, y = call.input(1), call.outputs[0]
        product = _convolution_as_product(call)
        step = Step(
            Routine("windows.depthwise", window_shape=w.shape[2:], epilogue_kind=product.epilogue_kind),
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


def kernels() -> Iterator[CudaKernel]:
    for op in _OPERATORS:
        yield ImplicitProduct(op)
        yield Depthwise(op)
    yield from Unfolded.variants(_OPERATORS)
