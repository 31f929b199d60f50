"""Products of bytes: how their weights are packed and their work is split."""

from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch, Step
from kernelbay.ops import CHANNELS_LAST, DType, dtype_name
from kernelbay_numba.arguments import TABLE_SLACK, IntegerProduct, flat
from kernelbay_numba.steps.copy import add_fill, temporary
from kernelbay_numba.steps.direct import panel_width
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.epilogue import activation_routine, ending_of
from kernelbay_numba.steps.gemm import FMAS_PER_OPERATION
from kernelbay_numba.steps.panels import add_panels, as_panels
from kernelbay_numba.steps.sliding import add_depthwise
from kernelbay_numba.steps.walk import View, part, permuted
from kernelbay_numba.steps.windows import Convolution
from kernelbay_numba.target import Target, ceil_div, round_up
from kernelbay_numba.variants import Integers

_INT16, _INT32, _SINGLE = np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.float32)
_MOST_ROWS = 96
EXACT_TAPS = 2**24 // 255**2
"""Up to so many products of bytes add up exactly in float32."""


class Quantization(NamedTuple):
    """The result is (sum + whole bias) · factor, and then quantised or given the float epilogue."""

    result: DType
    zero: View
    weight_zero: View
    """Like `factor`, it has one element or one for each filter."""
    whole_bias: Address | None = None
    factor: View | None = None
    y_zero: View | None = None


def pack_integers(
    target: Target, weights: Array, zero: Array, is_rectified: bool
) -> tuple[Array, Array, str]:
    """[groups, filters, depth, ...taps] as panels of words, with their columns' sums and the kind of word."""
    groups, filters = weights.shape[:2]
    b = np.moveaxis(weights, 2, -1).reshape(groups * filters, -1).astype(np.int16) - zero.reshape(-1, 1)
    kind = "pairs"
    if -128 <= b.min() <= b.max() <= 127:
        if target.isa.has_vnni:
            kind = "quads"
        elif "avx2" in target.isa.features and target.isa.vector_bytes == 32:
            kind = "small quads" if abs(b).max() <= 64 else "split quads" if is_rectified else kind
    per_word = 2 if kind == "pairs" else 4
    padded = np.zeros((len(b), round_up(b.shape[1], per_word)), np.int8 if per_word == 4 else np.int16)
    padded[:, : b.shape[1]] = b
    words = padded.view(np.int32).reshape(groups, filters, -1).swapaxes(1, 2)
    return as_panels(words, panel_width(target, "int32")), b.sum(axis=1, dtype=np.int32), kind


def _centred(launch: NativeLaunch, target: Target, x: View, zero: View, result: View) -> View:
    formula = Formula(result.spec.dtype)
    formula.apply("Sub", formula.apply("Cast", formula.operand(x)), formula.operand(zero))
    formula.add_step(launch, target, result)
    return result


def _centred_weights(
    launch: NativeLaunch, target: Target, p: Convolution, q: Quantization, dtype: DType
) -> View:
    """[groups, filters, ...taps, depth], in rows of an even length."""
    source = permuted(p.weights, [0, 1, *range(3, p.weights.spec.ndim), 2])
    k, by_filter = p.windows.taps * p.depth, q.weight_zero.spec.size > 1
    room = temporary(launch, Spec((p.groups, p.filters, round_up(k, 2)), dtype))
    add_fill(launch, target, room)
    ones, stride = (1,) * (source.spec.ndim - 2), q.weight_zero.spec.strides[-1] if by_filter else 0
    zero = Spec((p.groups, p.filters, *ones), source.spec.dtype, (p.filters * stride, stride, *ones))
    rows = Spec(
        source.spec.shape, dtype, (*room.spec.strides[:2], *Spec(source.spec.shape, dtype).strides[2:])
    )
    _centred(launch, target, source, View(q.weight_zero.address, zero), View(room.address, rows))
    return room


def add_integer_product(
    launch: NativeLaunch, target: Target, p: Convolution, q: Quantization, packed: Any
) -> None:
    tile, width, channels = target.isa.tiles[0], panel_width(target, "int32"), p.groups * p.filters
    b, b_sums, kind = packed or (None, None, "pairs")
    variant = Integers(dtype_name(q.zero.spec.dtype), dtype_name(q.result), kind)
    per_word = variant.per_word
    if kind in ("small quads", "split quads"):  # a register holds the ones by which pairs are added
        kind, tile = "small quads", tile._replace(rows=tile.rows - 1)
    words = ceil_div(p.windows.taps * p.depth, per_word)
    if not packed:
        pairs = View(
            _centred_weights(launch, target, p, q, _INT16).address, Spec((p.groups, p.filters, words), _INT32)
        )
        b = add_panels(launch, target, permuted(pairs, (0, 2, 1)), width).address

    # Each task gathers its own rows, so those are split first.
    pixels, panels = p.windows.positions, p.groups * ceil_div(p.filters, width)
    wanted = min(target.task_count(pixels * channels * words // FMAS_PER_OPERATION), target.threads)
    down = ceil_div(pixels, min(max(target.isa.block_bytes // (4 * words), 4 * tile.rows), _MOST_ROWS))
    down = round_up(down, wanted) if pixels > channels // 4 or panels < wanted else down
    rows = round_up(ceil_div(pixels, down), tile.rows if down > wanted else 1)
    per_task = ceil_div(panels, wanted if ceil_div(pixels, rows) % wanted and down < 4 * wanted else 1)

    zeros, (ending, activation) = np.zeros(channels, np.int32), ending_of(p.epilogue)
    arguments = IntegerProduct._make(
        (
            target.routine("microkernel.multiply", "int32", tile, "packed", kind),
            *(activation_routine(target, "float32", activation), p.windows.grid(None)),
            *(q.zero.address, b, b_sums, p.y, q.whole_bias or zeros),
            *(q.factor and q.factor.address, int(bool(q.factor and q.factor.spec.size > 1))),
            *(q.y_zero and q.y_zero.address, ending._replace(bias=ending.bias or zeros)),
            *(pixels, p.groups, p.depth, p.filters, rows, per_task),
            ceil_div(words, ceil_div(words, target.isa.depth)),
        )
    )
    room = rows * (width + words * (4 if variant.words == "split quads" else 1))
    scratch = 4 * room + 8 * round_up(p.windows.taps * (rows + TABLE_SLACK), 8)
    tasks = ceil_div(pixels, rows) * ceil_div(panels, per_task)
    launch.add(Step(target.routine("integers.multiply", width, variant), flat(arguments), tasks, scratch))
    launch.routine = f"gemm_int{32 // per_word}_{tile.rows}x{width}_{target.isa.name}"


def add_integer_depthwise(launch: NativeLaunch, target: Target, p: Convolution, q: Quantization) -> None:
    """In float32, which is exact for `EXACT_TAPS`."""
    image, channels = p.windows.image, p.groups
    floats = temporary(launch, Spec(image.spec.shape, _SINGLE).in_layout(CHANNELS_LAST))
    windows = p.windows._replace(image=_centred(launch, target, image, q.zero, floats))
    centred = _centred_weights(launch, target, p, q, _SINGLE)
    weights = part(centred, [(0, channels, 1), (0, 1, 1), (0, windows.taps, 1)])
    sums: Any = temporary(launch, Spec((windows.positions, channels), _SINGLE))
    add_depthwise(launch, target, Convolution(windows, weights, sums.address, Epilogue()), None)
    formula = Formula(q.result)
    total = formula.apply("Cast", formula.operand(sums), to="int32")
    if q.whole_bias:
        total = formula.apply("Add", total, formula.operand(View(q.whole_bias, Spec((channels,), _INT32))))
    if q.factor and q.y_zero:
        formula.apply("Requantize", total, formula.operand(q.factor), formula.operand(q.y_zero))
    formula.add_step(launch, target, View(p.y, Spec(sums.spec.shape, q.result)))
