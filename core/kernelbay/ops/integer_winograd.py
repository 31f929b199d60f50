"""A 3 × 3 convolution of bytes by Winograd's F(2, 3), which takes 16 products for 4 outputs in place of 36.

Each tile of 4 × 4 pixels d becomes the 16 points Bᵀ d B. Those need ten bits, so they are divided by 4 and
rounded. That loses accuracy, which is why this is an operator of its own and no kernel of ScaledConv.
The weights come as the points G g Gᵀ, in int8. The sums m over the channels give the 2 × 2 outputs Aᵀ m A.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Case, Emit, OpDefinition, Random, operator
from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.fused_integers import scaled_conv, with_scaled_epilogue
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import ceil_div
from kernelbay.ops.windows import sliding_window
from kernelbay.tensors import Spec, Tensor

FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
"""G."""
POINT_DIVISOR = 4
MOST_CHANNELS = 4096
"""With more, a sum might overflow 32 bits."""

_INPUT_TRANSFORM = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]], np.float32)
_OUTPUT_TRANSFORM = np.array([[1, 1, 1, 0], [0, 1, -1, -1]], np.float64)
_POINTS = 16
# The point that is a sum of four pixels has their own range. The others are differences, and fit int8.
_GREATEST_POINTS = np.where(np.arange(_POINTS) == 5, 255, 127).astype(np.float32).reshape(-1, 1, 1)


def _cases() -> Iterator[Case]:
    for x, filters, pad in [((2, 32, 5, 6), 70, 1), ((1, 37, 7, 4), 19, 0)]:
        w = (filters, x[1], 4, 4)
        y = (x[0], filters, x[2] + 2 * pad - 2, x[3] + 2 * pad - 2)
        scales = Random((filters,), 1e-6, 1e-5)
        pads = [pad] * 4
        yield Case(x, w, 96, scales, (filters,), y, activation="Silu", pads=pads)
        yield Case(x, w, 0, scales, (filters,), None, y, 0.01, 7, 30.0, 0, activation="Relu", pads=pads)
    yield Case((1, 3, 4, 3), (2, 3, 4, 4), 96, 1e-4, auto_pad="SAME_UPPER")
    extremes = np.tile(np.array([[255, 255, 0, 0], [0, 0, 255, 255]], np.uint8).repeat(2, 0), (1, 32, 1, 1))
    yield Case(extremes, (3, 32, 4, 4), 9, 1e-5)


def _decompose(
    emit: Emit, *inputs: Tensor, activation: str | None, parameters: Sequence[float] | None, **attributes: Any
) -> Tensor:
    x, w, x_zero = inputs[:3]
    batch, channels, height, width = x.shape
    filters = w.shape[0]
    window = sliding_window((height, width), (3, 3), attributes)
    top, left = window.pads_begin
    rows, columns = (ceil_div(size, 2) for size in window.output)
    reshape = Op("Reshape", allowzero=1)

    centred = emit("DequantizeLinear", x, np.array(1, np.float32), x_zero)
    planes = emit(reshape, centred, [batch * channels, 1, height, width])
    padded = emit(
        "Pad", planes, [0, 0, top, left, 0, 0, 2 * rows + 2 - height - top, 2 * columns + 2 - width - left]
    )
    transforms = np.kron(_INPUT_TRANSFORM, _INPUT_TRANSFORM).reshape(_POINTS, 1, 4, 4)
    points = emit(Op("Conv", strides=[2, 2]), padded, transforms)
    rounded = emit(
        "Min", emit("Floor", emit("Add", emit("Div", points, POINT_DIVISOR), 0.5)), _GREATEST_POINTS
    )

    # The sums are exact in float64. The output transform is linear, so it can join the weights.
    widen = Op("Cast", to="float64")
    by_output = np.kron(_OUTPUT_TRANSFORM, _OUTPUT_TRANSFORM).reshape(4, 1, _POINTS)
    weights = emit("Mul", emit(widen, emit(reshape, w, [filters, 1, channels, _POINTS])), by_output)
    sums = emit(
        "MatMul",
        emit(reshape, weights, [4 * filters, channels * _POINTS]),
        emit(reshape, emit(widen, rounded), [batch, channels * _POINTS, rows * columns]),
    )
    by_tile = emit(reshape, emit(Op("Cast", to="float32"), sums), [batch, 4 * filters, rows, columns])
    image = emit(Op("DepthToSpace", blocksize=2, mode="CRD"), by_tile)
    cropped = emit("Slice", image, [0, 0], list(window.output), [2, 3])
    return with_scaled_epilogue(emit, cropped, inputs[3:], activation, parameters)


@operator(
    "ScaledWinogradConv",
    scaled_conv.inputs,
    domain=DOMAIN,
    attributes=scaled_conv.attributes,
    family="product",
    cases=_cases,
    work=lambda call: 2 * call.outputs[0].size * 9 * call.input(0).shape[1],
    decompose=_decompose,
)
def scaled_winograd_conv(x: Spec, w: Spec, *others: Spec | None, **attributes: Any) -> Spec:
    """ScaledConv for 3 × 3 filters, which come as their 4 × 4 points under Winograd's F(2, 3)."""
    steps = (*(attributes["strides"] or ()), *(attributes["dilations"] or ()), attributes["group"])
    if w.shape[2:] != (4, 4) or any(step != 1 for step in steps):
        raise ShapeError("w must end in 4 × 4 points, and there can be no strides, dilations or groups")
    if w.shape[1] > MOST_CHANNELS:
        raise ShapeError(f"there may be at most {MOST_CHANNELS} channels")
    y = scaled_conv.infer(x, Spec((*w.shape[:2], 3, 3), w.dtype), *others, **attributes)
    assert isinstance(y, Spec)
    return y


def definitions() -> list[OpDefinition]:
    return [scaled_winograd_conv]
