"""ONNX Runtime's operators on weights of a few bits each, which stay packed."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, Random, index, operator
from kernelbay.ops.shapes import ceil_div, normal_axis
from kernelbay.tensors import FLOATS, INDICES, Spec

INT8_ACTIVATIONS = 4
"""The `accuracy_level` at which MatMulNBits rounds A to int8."""
LEAST_PEAK = 2.0**-120
"""A block of A is rounded as if its largest magnitude were at least this, so 127 over it is finite."""

_BITS = Attribute("int", 4, (2, 4, 8))


def rounds_activations(attributes: Mapping[str, Any]) -> bool:
    """Whether a MatMulNBits with these attributes, and no `g_idx`, rounds A to int8."""
    return bool(attributes.get("accuracy_level") == INT8_ACTIVATIONS)


def packed_case(
    rows: tuple[int, ...],
    depth: int,
    columns: int,
    bits: int,
    block: int,
    zeros: str = "",
    bias: bool = False,
    level: int = 0,
) -> Case:
    """A case of MatMulNBits. `zeros` is the form of its zero points: "packed", "float", or none."""
    blocks = ceil_div(depth, block)
    zero_points = {
        "packed": np.arange(columns * ceil_div(blocks * bits, 8)).astype(np.uint8) * np.uint8(37),
        "float": Random((columns, blocks), 0, 2**bits - 1),
    }
    levels = (columns, blocks, block * bits // 8)
    scales = Random((columns, blocks), -(2.0 ** (1 - bits)), 2.0**-bits)
    bias_shape = (columns,) if bias else None
    return Case(
        (*rows, depth),
        levels,
        scales,
        zero_points.get(zeros),
        None,
        bias_shape,
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        accuracy_level=level,
    )


def _cases() -> Iterator[Case]:
    for bits in (4, 8):
        yield packed_case((1, 1), 96, 67, bits, 32)
        yield packed_case((7,), 40, 5, bits, 16, "packed", bias=True)
        yield packed_case((2, 9), 384, 35, bits, 128, "packed")
        yield packed_case((1,), 128, 16, bits, 64, "float")
        yield packed_case((1, 1), 96, 67, bits, 32, level=INT8_ACTIVATIONS)
        yield packed_case((2, 9), 300, 35, bits, 128, "packed", bias=True, level=INT8_ACTIVATIONS)
    yield packed_case((), 48, 3, 2, 16, "packed")
    yield packed_case((3,), 40, 5, 2, 16, "float", level=INT8_ACTIVATIONS)
    yield packed_case((0,), 32, 4, 4, 32)
    yield Case((3, 32), (5, 2, 8), Random((10,), 0, 0.1), None, [1, 0] * 16, K=32, N=5, block_size=16)


def _work(call: Call) -> int:
    return 2 * call.outputs[0].size * call.input(0).shape[-1]


@operator(
    "MatMulNBits",
    [
        Input("A", FLOATS),
        Input("B", ("uint8",), group=None),
        Input("scales", FLOATS),
        index("zero_points", ("uint8", *FLOATS), optional=True),
        index("g_idx", INDICES, optional=True),
        Input("bias", FLOATS, optional=True),
    ],
    domain="com.microsoft",
    attributes={
        "K": Attribute("int"),
        "N": Attribute("int"),
        "block_size": Attribute("int"),
        "bits": _BITS,
        "accuracy_level": Attribute("int", 0, examples=(0, 1, INT8_ACTIVATIONS)),
        "weight_prepacked": Attribute("int", 0, (0,)),
    },
    family="product",
    cases=_cases,
    work=_work,
)
def matmul_nbits(
    a: Spec,
    b: Spec,
    scales: Spec,
    zero_points: Spec | None,
    groups: Spec | None,
    bias: Spec | None,
    *,
    K: int,
    N: int,
    bits: int,
    block_size: int,
    **_: int,
) -> Spec:
    """A · ((B - zero_points) · scales)ᵀ + bias, with B packed into bytes and scaled in blocks along K.

    B is [N, blocks, bytes of a block], lowest bits first. Scales and zero points are [N, blocks], or flat.
    Zero points are packed like B if they are uint8, and default to the middle of the range. `g_idx` gives
    each of the K rows another block's.

    With `accuracy_level` 4 and no `g_idx`, each block of a row of A is first rounded to int8. An element x
    becomes round(x · (127 / peak)) · peak / 127, where peak is the block's largest magnitude, and what is
    rounded is computed in float32. A block that is not finite becomes NaN. Other levels leave A as it is.
    """
    if K < 1 or N < 1 or block_size < 16 or block_size & (block_size - 1):
        raise ArgumentError("K and N must be positive, and block_size a power of two from 16")
    if not a.ndim or a.shape[-1] != K:
        raise ShapeError(f"A's last axis must be K, {K}")
    blocks = ceil_div(K, block_size)
    points = ceil_div(blocks * bits, 8) if zero_points and zero_points.dtype == np.uint8 else blocks
    for name, spec, shape in (
        ("B", b, (N, blocks, block_size * bits // 8)),
        ("scales", scales, (N, blocks)),
        ("zero_points", zero_points, (N, points)),
        ("bias", bias, (N,)),
    ):
        if spec and spec.shape not in (shape, (prod(shape),)):
            raise ShapeError(f"{name} must have the shape {list(shape)}")
    if groups and groups.shape not in ((K,), (blocks * block_size,)):
        raise ShapeError(f"g_idx must have the shape [{K}]")
    return Spec((*a.shape[:-1], N), a.dtype)


def _gather_cases() -> Iterator[Case]:
    for bits in (4, 8):
        yield Case((5, 6 * bits), [[4, 0, -2]], (5, 3), bits=bits, block_size=16)
    yield Case((3, 32), [2, 7], (3, 2), np.array([[0x3A], [0x71], [0xF0]], np.uint8), block_size=32)
    yield Case((3, 16), [], (3, 1), block_size=32)


@operator(
    "GatherBlockQuantized",
    [
        Input("data", ("uint8", "uint4", "int4"), group="Q"),
        index("indices"),
        Input("scales", FLOATS),
        Input("zero_points", ("uint8", "uint4", "int4"), group="Q", optional=True, role="index"),
    ],
    domain="com.microsoft",
    attributes={
        "bits": _BITS,
        "block_size": Attribute("int", 128),
        "gather_axis": Attribute("int", 0),
        "quantize_axis": Attribute("int", 1),
    },
    family="elementwise",
    cases=_gather_cases,
)
def gather_block_quantized(
    data: Spec,
    indices: Spec,
    scales: Spec,
    zero_points: Spec | None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> Spec:
    """The slices of (data - zero_points) · scales that the indices name; zeros for an index out of range.

    uint8 is packed as for MatMulNBits, with the same default zero point. It is gathered along its first axis,
    and its blocks lie along the last.
    """
    if data.ndim < 2 or block_size < 1:
        raise ArgumentError("data needs two or more axes, and block_size must be positive")
    gather_axis = normal_axis(gather_axis, data.ndim)
    quantize_axis = normal_axis(quantize_axis, data.ndim)
    is_packed = data.dtype == np.uint8
    if is_packed and (gather_axis, quantize_axis) != (0, data.ndim - 1):
        raise ArgumentError("for uint8, gather_axis must be the first axis and quantize_axis the last")
    per_element = 8 // bits if is_packed else 1
    unpacked = (*data.shape[:-1], data.shape[-1] * per_element)
    blocks = -(-unpacked[quantize_axis] // block_size)
    for name, spec, size in (
        ("scales", scales, blocks),
        ("zero_points", zero_points, ceil_div(blocks, per_element)),
    ):
        wanted = (*data.shape[:quantize_axis], size, *data.shape[quantize_axis + 1 :])
        if spec and spec.shape != wanted:
            raise ShapeError(f"{name} must have the shape {list(wanted)}")
    return Spec((*unpacked[:gather_axis], *indices.shape, *unpacked[gather_axis + 1 :]), scales.dtype)
