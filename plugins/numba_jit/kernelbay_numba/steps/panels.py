"""Pack weights into panels of NR columns. Constant ones take the narrowest form that loses nothing."""

from typing import NamedTuple

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import NativeLaunch, weight_memory
from kernelbay.ops import ceil_div
from kernelbay_numba.steps.copy import add_copy, add_fill
from kernelbay_numba.steps.views import AxisRange, Place, View, part, temporary, whole
from kernelbay_numba.storage import Storage
from kernelbay_numba.target import Target

WORTH_NARROWING = 2**15
"""Fewer weights than this stay in cache anyway."""
# A float32 as two halves. The high one is a bfloat16.
_HALF_WORDS = np.dtype([("low", "<u2"), ("high", "<u2")])
_BITS_THAT_FLOAT16_LACKS = 0x1FFF
_CONFLICTING_STRIDE = 2048
_CACHE_WAYS = 8


class Panels(NamedTuple):
    """Packed weights. `Storage`'s fields are spelled out so that a plan can see that two packs correspond."""

    array: Place
    dtype: str
    bits: int
    block: int = 0
    zero_points: str = ""

    @property
    def storage(self) -> Storage:
        return Storage(dtype=self.dtype, bits=self.bits, block=self.block, zero_points=self.zero_points)


def as_panels(b: Array, nr: int) -> Array:
    """b[..., k, n] as [..., panels, k, NR], padded with zeros."""
    *batch, k, n = b.shape
    full, rest = divmod(n, nr)
    panels = weight_memory((*batch, ceil_div(n, nr), k, nr), b.dtype)
    source = b[..., : full * nr].reshape(*batch, k, full, nr).swapaxes(-2, -3)
    if source.strides[-1] == b.itemsize:
        _copy_rows(source, panels[..., :full, :, :])
    else:
        _copy_columns(source, panels[..., :full, :, :])
    if rest:
        panels[..., -1, :, :rest] = b[..., full * nr :]
        panels[..., -1, :, rest:] = 0
    return panels


def _copy_rows(source: Array, panels: Array) -> None:
    """NumPy would start a loop for each row of a panel. As one element, a row takes a third of the time."""
    row = np.dtype((np.void, source.shape[-1] * source.itemsize))
    panels.view(row)[...] = source.view(row)


def _copy_columns(source: Array, panels: Array) -> None:
    """The columns of a transposed matrix may all fall in one set of the cache, which holds only a few."""
    nr = source.shape[-1]
    at_a_time = _CACHE_WAYS if source.strides[-1] % _CONFLICTING_STRIDE == 0 else nr
    for first in range(0, nr, at_a_time):
        panels[..., first : first + at_a_time] = source[..., first : first + at_a_time]


def add_panels(launch: NativeLaunch, target: Target, b: View, nr: int) -> View:
    """As `as_panels`, for weights that are known only at run time."""
    *batch, k, n = b.spec.shape
    *batch_strides, row_stride, column_stride = b.spec.strides
    full, rest = divmod(n, nr)
    panels = temporary(launch, Spec((*batch, ceil_div(n, nr), k, nr), b.spec.dtype))
    strides = (*batch_strides, nr * column_stride, row_stride, column_stride)
    source = View(b.address, Spec(panels.spec.shape, b.spec.dtype, strides))

    def copy(which: AxisRange, columns: int) -> None:
        ranges = [*whole(tuple(batch)), which, AxisRange(0, k), AxisRange(0, columns)]
        add_copy(launch, target, part(source, ranges), part(panels, ranges))

    if rest:
        add_fill(launch, target, panels)
    copy(AxisRange(0, full), columns=nr)
    copy(AxisRange(full, 1), columns=rest)
    return panels


def pack_floats(b: Array, nr: int) -> Panels:
    """Weights that came from half precision go back to it, which halves the memory that a run reads."""
    stored, dtype = narrowest(b) if b.size >= WORTH_NARROWING else (b, b.dtype.name)
    return Panels(as_panels(stored, nr), dtype, bits=8 * stored.itemsize)


def narrowest(b: Array) -> tuple[Array, str]:
    """The matrix in half precision if that loses nothing, and the name of its dtype. bfloat16 is its bits."""
    if b.dtype == np.float32:
        words = b.view(_HALF_WORDS)
        # A corner of the matrix rules out most weights, and saves reading the rest.
        low_bits = np.bitwise_or.reduce(words["low"][..., :8, :8], axis=None)
        if not low_bits & _BITS_THAT_FLOAT16_LACKS:
            low_bits = np.bitwise_or.reduce(words["low"], axis=None)
        if not low_bits:
            return words["high"], "bfloat16"
        if not low_bits & _BITS_THAT_FLOAT16_LACKS:
            with np.errstate(all="ignore"):
                halves = b.astype(np.float16)
                if np.array_equal(halves, b):
                    return halves, "float16"
    return b, b.dtype.name
