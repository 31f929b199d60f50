"""Convolution and pooling over regions of an image that other inputs decide."""

from collections.abc import Iterator
from math import prod
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, Random, operator
from kernelbay.ops.standard.convolution import CONV_ATTRIBUTES, conv_shape
from kernelbay.tensors import FLOATS, Shape, Spec


def _deform_conv_cases() -> Iterator[Case]:
    # The offsets are large enough to carry some taps outside the image.
    yield Case((1, 1, 3, 3), (1, 1, 2, 2), Random((1, 8, 2, 2), -2, 2))
    yield Case(
        (2, 3, 5, 4), (5, 3, 3, 3), Random((2, 18, 5, 4), -2, 2), (5,), (2, 9, 5, 4), pads=[1, 1, 1, 1]
    )
    yield Case(
        (1, 6, 7, 6),
        (4, 3, 2, 1),
        Random((1, 12, 3, 6), -2, 2),
        None,
        (1, 6, 3, 6),
        group=2,
        offset_group=3,
        strides=[2, 1],
        dilations=[2, 1],
    )
    yield Case((2, 2, 9), (3, 2, 3), Random((2, 3, 7), -2, 2), (3,))
    yield Case((1, 2, 3, 3, 4), (2, 2, 2, 1, 2), Random((1, 12, 2, 3, 3), -2, 2))
    yield Case((0, 2, 3, 3), (2, 2, 1, 1), (0, 2, 3, 3))


def _deform_conv_work(call: Call) -> int:
    return 2 * call.outputs[0].size * prod(call.input(1).shape[1:])


@operator(
    "DeformConv",
    [
        Input("X", FLOATS),
        Input("W", FLOATS),
        Input("offset", FLOATS),
        Input("B", FLOATS, optional=True),
        Input("mask", FLOATS, optional=True),
    ],
    attributes={
        **{name: attribute for name, attribute in CONV_ATTRIBUTES.items() if name != "auto_pad"},
        "offset_group": Attribute("int", 1),
    },
    family="product",
    cases=_deform_conv_cases,
    work=_deform_conv_work,
)
def deform_conv(
    x: Spec, w: Spec, offset: Spec, bias: Spec | None, mask: Spec | None, *, offset_group: int, **window: Any
) -> Spec:
    """Conv with each tap of each window moved by an offset, interpolated linearly, and scaled by `mask`."""
    shape = conv_shape(x, w, bias, window)
    if offset_group < 1:
        raise ArgumentError(f"offset_group must be positive, got {offset_group}")
    if x.shape[1] % offset_group != 0:
        raise ShapeError(f"X's {x.shape[1]} channels do not divide by offset_group {offset_group}")
    if any(size == 0 for size in x.shape[2:]):
        raise ShapeError("X's spatial axes must not be empty")
    batch, _, *output = shape
    taps = offset_group * prod(w.shape[2:])
    offset_shape = (batch, taps * len(output), *output)
    if offset.shape != offset_shape:
        raise ShapeError(f"offset must have shape {list(offset_shape)}")
    if mask and mask.shape != (batch, taps, *output):
        raise ShapeError(f"mask must have shape {[batch, taps, *output]}")
    return Spec(shape, x.dtype)


def _max_roi_pool_cases() -> Iterator[Case]:
    # Whole, partial, a single element, and partly and wholly outside.
    rois = [[0, 0, 0, 8, 6], [1, 1.5, 2.25, 6, 4.5], [1, 3, 3, 3, 3], [0, -3, -2, 4, 11], [0, 20, 20, 24, 24]]
    yield Case((2, 3, 7, 9), rois, pooled_shape=[2, 3])
    yield Case((2, 17, 4, 5), rois, pooled_shape=[3, 1], spatial_scale=0.5)
    yield Case((1, 2, 4, 4), (0, 5), pooled_shape=[2, 2])


@operator(
    "MaxRoiPool",
    # A box begins with the number of its image, so checks must keep the boxes as they are.
    [Input("X", FLOATS), Input("rois", FLOATS, role="index")],
    attributes={"pooled_shape": Attribute("ints"), "spatial_scale": Attribute("float", 1.0)},
    cases=_max_roi_pool_cases,
)
def max_roi_pool(x: Spec, rois: Spec, *, pooled_shape: Shape, spatial_scale: float) -> Spec:
    """Each box [image, x1, y1, x2, y2] cut into a fixed grid of bins, with the maximum of each bin."""
    if x.ndim != 4:
        raise ShapeError("X must be [N, C, H, W]")
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ShapeError("rois must be [boxes, 5]")
    if len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise ArgumentError(f"pooled_shape takes a positive height and width, got {list(pooled_shape)}")
    return Spec((rois.shape[0], x.shape[1], *pooled_shape), x.dtype)
