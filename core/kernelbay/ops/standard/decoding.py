"""Operators that turn the bytes of another format into a tensor: pictures, and GGUF's quantised weights."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, operator
from kernelbay.ops.onnx_types import one_of
from kernelbay.tensors import FLOATS, DType, Shape, Spec

_PIXEL_FORMATS = ("RGB", "BGR", "Grayscale")
_PICTURE = list(b"P6 2 1 255 " + bytes([200, 100, 0, 10, 20, 30]))


@operator(
    "ImageDecoder",
    [Input("encoded_stream", ("uint8",), role="index")],
    attributes={"pixel_format": Attribute("str", "RGB", _PIXEL_FORMATS)},
    cases=lambda: [*(Case(_PICTURE, pixel_format=name) for name in _PIXEL_FORMATS), Case(_PICTURE[:-2])],
)
def image_decoder(stream: Spec, *, pixel_format: str) -> None:
    """The picture in a file's bytes, as [height, width, channels]. It is empty if they cannot be decoded."""
    if stream.ndim != 1:
        raise ShapeError("encoded_stream must be a flat list of bytes")


class _Block(NamedTuple):
    elements: int
    bytes: int


_BLOCKS = {
    "gguf:q1_0": _Block(128, 18),
    "gguf:q2_0": _Block(64, 18),
    "gguf:q4_0": _Block(32, 18),
    "gguf:q4_1": _Block(32, 20),
    "gguf:q5_0": _Block(32, 22),
    "gguf:q5_1": _Block(32, 24),
    "gguf:q8_0": _Block(32, 34),
    "gguf:q8_1": _Block(32, 36),
    "gguf:q2_k": _Block(256, 84),
    "gguf:q3_k": _Block(256, 110),
    "gguf:q4_k": _Block(256, 144),
    "gguf:q5_k": _Block(256, 176),
    "gguf:q6_k": _Block(256, 210),
    "gguf:q8_k": _Block(256, 292),
    "gguf:iq1_s": _Block(256, 50),
    "gguf:iq1_m": _Block(256, 56),
    "gguf:iq2_xxs": _Block(256, 66),
    "gguf:iq2_xs": _Block(256, 74),
    "gguf:iq2_s": _Block(256, 82),
    "gguf:iq3_xxs": _Block(256, 98),
    "gguf:iq3_s": _Block(256, 110),
    "gguf:iq4_nl": _Block(32, 18),
    "gguf:iq4_xs": _Block(256, 136),
    "gguf:tq1_0": _Block(256, 54),
    "gguf:tq2_0": _Block(256, 66),
    "gguf:mxfp4": _Block(32, 17),
    "gguf:nvfp4": _Block(64, 36),
}


def _dequantize_packed_cases() -> Iterator[Case]:
    for name, block in _BLOCKS.items():
        yield Case((2 * block.bytes,), format=name, shape=[2, block.elements])
    yield Case((36,), format="gguf:q4_0", shape=[64], output_dtype="float16")
    yield Case((0,), format="gguf:q4_k", shape=[0, 256])


@operator(
    "DequantizePacked",
    [Input("x", ("uint8",))],
    attributes={
        "format": Attribute("str", choices=tuple(_BLOCKS)),
        "shape": Attribute("ints"),
        "output_dtype": Attribute("dtype", np.dtype(np.float32)),
    },
    cases=_dequantize_packed_cases,
)
def dequantize_packed(x: Spec, *, format: str, shape: Shape, output_dtype: DType) -> Spec:
    """The numbers in a run of quantised blocks, in one of the formats of GGUF files."""
    block = _BLOCKS[format]
    if not shape or min(shape) < 0:
        raise ArgumentError(f"shape takes one or more sizes, none negative, got {list(shape)}")
    if shape[-1] % block.elements != 0:
        raise ShapeError(
            f"shape's last size, {shape[-1]}, must be a multiple of {block.elements} for {format}"
        )
    size = prod(shape) // block.elements * block.bytes
    if x.shape != (size,):
        raise ShapeError(f"x must be a flat list of {size} bytes, for {list(shape)} in {format}")
    return Spec(shape, one_of(output_dtype, FLOATS, "output_dtype"))
