"""Convolution, and the operators that add windows back into an image."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, operator, static
from kernelbay.ops.windows import OPTIONAL_INTS, WINDOW_ATTRIBUTES, sliding_window, transposed_window
from kernelbay.tensors import BOOL, FLOATS, NUMBERS, Shape, Spec

CONV_ATTRIBUTES = {**WINDOW_ATTRIBUTES, "group": Attribute("int", 1), "kernel_shape": OPTIONAL_INTS}
_INPUTS = [Input("X", FLOATS), Input("W", FLOATS), Input("B", FLOATS, optional=True)]


def _check_filters(x: Spec, w: Spec, group: int, kernel_shape: Shape | None) -> None:
    if x.ndim < 3 or w.ndim != x.ndim:
        raise ShapeError("X and W need the same number of axes, at least three")
    if group < 1:
        raise ArgumentError(f"group must be positive, got {group}")
    if x.shape[1] % group != 0:
        raise ShapeError(f"X's {x.shape[1]} channels do not divide by group {group}")
    if kernel_shape and kernel_shape != w.shape[2:]:
        raise ShapeError(f"kernel_shape {list(kernel_shape)} differs from W's last axes")


def _check_bias(bias: Spec | None, channels: int) -> None:
    if bias and bias.shape != (channels,):
        raise ShapeError(f"B must have shape [{channels}], one entry for each output channel")


def conv_shape(x: Spec, w: Spec, bias: Spec | None, attributes: Mapping[str, Any]) -> Shape:
    """Check a convolution of any dtype, and give its output's shape."""
    group = attributes["group"]
    _check_filters(x, w, group, attributes["kernel_shape"])
    filters, depth = w.shape[:2]
    if depth * group != x.shape[1]:
        raise ShapeError(
            f"with group {group}, W's axis 1 must be {x.shape[1] // group}: X's channels per group"
        )
    if filters % group != 0:
        raise ShapeError(f"W's {filters} filters do not divide by group {group}")
    _check_bias(bias, filters)
    return (x.shape[0], filters, *sliding_window(x.shape[2:], w.shape[2:], attributes).output)


def _conv_cases() -> Iterator[Case]:
    # Channel counts and widths lie on either side of the usual vector and tile sizes.
    for channels, filters, height, width in [(1, 1, 1, 1), (3, 17, 9, 13), (16, 32, 8, 8), (33, 7, 5, 19)]:
        x = (1, channels, height, width)
        yield Case(x, (filters, channels, 1, 1), (filters,))
        yield Case(x, (filters, channels, 3, 3), (filters,), pads=[1, 1, 1, 1])
    yield Case((2, 5, 7, 6), (4, 5, 3, 3), kernel_shape=[3, 3])
    yield Case((1, 10, 9, 7), (11, 10, 5, 5), (11,), pads=[2, 1, 2, 3])
    yield Case((2, 9, 7, 8), (18, 9, 1, 1), strides=[2, 2])
    yield Case((1, 4, 3, 3), (5, 4, 1, 1), (5,), pads=[1, 0, 2, 1])
    yield Case((1, 3, 17, 20), (16, 3, 7, 7), (16,), strides=[2, 2], pads=[3, 3, 3, 3])
    yield Case((1, 3, 8, 12), (10, 3, 4, 4), (10,), strides=[4, 4])
    yield Case((1, 4, 9, 11), (6, 4, 2, 3), strides=[3, 1], dilations=[2, 3], pads=[0, 2, 3, 1])
    yield Case((2, 6, 5, 5), (9, 2, 3, 3), (9,), group=3, pads=[1, 1, 1, 1])
    yield Case((1, 5, 6, 6), (10, 1, 3, 3), group=5)
    for size, step in [(3, 1), (3, 2), (5, 1), (7, 2)]:
        yield Case(
            (1, 19, 9, 10), (19, 1, size, size), (19,), group=19, strides=[step] * 2, pads=[size // 2] * 4
        )
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield Case((1, 2, 7, 6), (3, 2, 2, 3), strides=[2, 2], auto_pad=auto_pad)
    yield Case((1, 2, 9), (3, 2, 4), dilations=[3], auto_pad="SAME_LOWER")
    yield Case((2, 8, 37), (12, 8, 5), (12,), dilations=[2], pads=[4, 4])
    yield Case((1, 4, 4, 5, 6), (6, 2, 2, 3, 1), (6,), group=2, strides=[1, 2, 2], pads=[1, 0, 0, 0, 1, 0])
    yield Case((2, 9, 4, 6, 5), (7, 9, 3, 3, 3), (7,), strides=[2, 1, 1], pads=[1] * 6)
    yield Case((1, 10, 11, 14), (5, 10, 3, 3), dilations=[2, 3], pads=[2, 3, 2, 1])
    yield Case((1, 9, 7, 12), (5, 9, 2, 7), (5,), strides=[2, 1], pads=[1, 3, 0, 3])
    yield Case((0, 3, 5, 5), (4, 3, 3, 3), (4,))


def _conv_work(call: Call) -> int:
    return 2 * call.outputs[0].size * prod(call.input(1).shape[1:])


@operator("Conv", _INPUTS, attributes=CONV_ATTRIBUTES, family="product", cases=_conv_cases, work=_conv_work)
def conv(x: Spec, w: Spec, bias: Spec | None, **attributes: Any) -> Spec:
    """Slide the filters W [M, C / group, ...] over X [N, C, ...], and add the bias B [M]."""
    return Spec(conv_shape(x, w, bias, attributes), x.dtype)


def _conv_transpose_cases() -> Iterator[Case]:
    yield Case((1, 1, 1, 1), (1, 1, 1, 1))
    yield Case((2, 3, 4, 5), (3, 17, 3, 3), (17,))
    yield Case((1, 16, 5, 7), (16, 8, 2, 2), (8,), strides=[2, 2])
    yield Case((1, 5, 4, 3), (5, 4, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1])
    yield Case((1, 2, 3, 3), (2, 3, 2, 1), (3,), strides=[3, 2], output_padding=[2, 1])
    yield Case((2, 6, 3, 4), (6, 2, 2, 3), (6,), group=3, dilations=[2, 1], pads=[0, 2, 1, 0])
    yield Case((1, 9, 4, 4), (9, 1, 4, 4), group=9, strides=[2, 2], pads=[1, 1, 1, 1])
    yield from (Case((1, 2, 3, 3), (2, 2, 3, 3), strides=[3, 2], output_shape=s) for s in ([10, 8], [8, 6]))
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield Case((1, 2, 3, 4), (2, 3, 3, 4), strides=[2, 2], auto_pad=auto_pad)
    yield Case((1, 18, 11), (18, 9, 16), (9,), strides=[8], pads=[4, 4])
    yield Case((1, 2, 2, 3, 2), (2, 3, 2, 2, 3), strides=[2, 1, 2])
    yield Case((0, 3, 4, 4), (3, 2, 3, 3), (2,))


@operator(
    "ConvTranspose",
    _INPUTS,
    attributes={**CONV_ATTRIBUTES, "output_padding": OPTIONAL_INTS, "output_shape": OPTIONAL_INTS},
    family="product",
    cases=_conv_transpose_cases,
    work=lambda call: 2 * call.input(0).size * prod(call.input(1).shape[1:]),
)
def conv_transpose(x: Spec, w: Spec, bias: Spec | None, **attributes: Any) -> Spec:
    """Conv's transpose: each element of X [N, C, ...] adds the filters W [C, M / group, ...] to Y."""
    _check_filters(x, w, attributes["group"], attributes["kernel_shape"])
    if w.shape[0] != x.shape[1]:
        raise ShapeError(f"W's axis 0 must be {x.shape[1]}: X's channels")
    channels = w.shape[1] * attributes["group"]
    _check_bias(bias, channels)
    window = transposed_window(x.shape[2:], w.shape[2:], attributes)
    return Spec((x.shape[0], channels, *window.output), x.dtype)


def _col2im_cases() -> Iterator[Case]:
    yield Case((2, 12, 6), [3, 4], [2, 2])
    yield Case((1, 6, 3), [7], [3], strides=[2])
    yield Case((1, 6, 15), [5, 5], [2, 3], strides=[2, 1], dilations=[2, 1], pads=[1, 2, 1, 0])
    yield Case((1, 4, 12), [3, 3, 3], [1, 2, 2])
    yield Case((0, 4, 4), [3, 3], [2, 2])


@operator(
    "Col2Im",
    [
        Input("input", (*NUMBERS, *BOOL, "complex64", "complex128")),
        static("image_shape"),
        static("block_shape"),
    ],
    attributes={"dilations": OPTIONAL_INTS, "pads": OPTIONAL_INTS, "strides": OPTIONAL_INTS},
    family="reduction",
    cases=_col2im_cases,
)
def col2im(columns: Spec, image_shape: Spec, block_shape: Spec, **attributes: Any) -> Spec:
    """Add the blocks in [N, C · block size, blocks] back into an image [N, C, *image_shape]."""
    image = image_shape.tolist()
    block = block_shape.tolist()
    if columns.ndim != 3:
        raise ShapeError("input needs three axes")
    if not image or len(image) != len(block) or any(size < 1 for size in image + block):
        raise ShapeError("image_shape and block_shape need one positive size for each spatial axis")
    blocks = prod(sliding_window(image, block, attributes).output)
    if columns.shape[1] % prod(block) != 0:
        raise ShapeError(f"input's axis 1 does not divide by block_shape's {prod(block)} elements")
    if columns.shape[2] != blocks:
        raise ShapeError(f"input's axis 2 must be {blocks}: the blocks that fit in image_shape")
    return Spec((columns.shape[0], columns.shape[1] // prod(block), *image), columns.dtype)
