"""Pack weights into panels. Constant ones take the narrowest form that loses nothing."""

from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import Address, NativeLaunch, weight_memory
from kernelbay_numba.steps.copy import add_copy, add_fill, temporary
from kernelbay_numba.steps.walk import View, part
from kernelbay_numba.storage import Storage
from kernelbay_numba.target import Target, ceil_div

_WORTH_NARROWING = 2**15  # elements; fewer stay in cache anyway
_HALF_WORDS = np.dtype([("low", "<u2"), ("high", "<u2")])
_LARGEST_BLOCK = 128


class Panels(NamedTuple):
    """Its fields are `Storage`'s, spelled out so that a plan can see that two packs correspond."""

    array: Array | Address
    dtype: str
    bits: int
    block: int = 0

    @property
    def storage(self) -> Storage:
        return Storage(*self[1:])


def as_panels(b: Array, nr: int) -> Array:
    """b[..., k, n] as [..., panels, k, NR], padded with zeros."""
    *batch, k, n = b.shape
    whole, rest = divmod(n, nr)
    panels = weight_memory((*batch, ceil_div(n, nr), k, nr), b.dtype)
    panels[..., :whole, :, :] = b[..., : whole * nr].reshape(*batch, k, whole, nr).swapaxes(-2, -3)
    if rest:
        panels[..., -1, :, :rest], panels[..., -1, :, rest:] = b[..., whole * nr :], 0
    return panels


def add_panels(launch: NativeLaunch, target: Target, b: View, nr: int) -> View:
    """The same for weights that are known only at run time."""
    (*batch, k, n), (*outer, row, column) = b.spec.shape, b.spec.strides
    panels = temporary(launch, Spec((*batch, ceil_div(n, nr), k, nr), b.spec.dtype))
    source = View(b.address, panels.spec._replace(strided=(*outer, nr * column, row, column)))
    if n % nr:
        add_fill(launch, target, panels)
    for first, count, columns in ((0, n // nr, nr), (n // nr, 1, n % nr)):
        ranges = [*((0, size, 1) for size in batch), (first, count, 1), (0, k, 1), (0, columns, 1)]
        add_copy(launch, target, part(source, ranges), part(panels, ranges))
    return panels


def pack_floats(b: Array, nr: int) -> Panels:
    """Weights that came from half precision go back to it, which halves the memory that a run reads."""
    if b.dtype == np.float32 and b.size >= _WORTH_NARROWING:
        words: Any = b.view(_HALF_WORDS)
        low_bits = np.bitwise_or.reduce(words["low"][..., :8, :8], axis=None)
        low_bits = low_bits if low_bits & 0x1FFF else np.bitwise_or.reduce(words["low"], axis=None)
        if not low_bits:
            return Panels(as_panels(words["high"], nr), "bfloat16", 16)
        with np.errstate(all="ignore"):
            if not low_bits & 0x1FFF and np.array_equal(halves := b.astype(np.float16), b):
                return Panels(as_panels(halves, nr), "float16", 16)
    return Panels(as_panels(b, nr), b.dtype.name, 8 * b.itemsize)


def pack_levels(
    levels: Array, scales: Array, zero_points: Array, *, bits: int, depth: int, nr: int
) -> Panels:
    """From MatMulNBits' bytes [n, blocks, bytes of a block], with scales and zero points [n, blocks]."""
    n, given = len(levels), levels.shape[-1] * 8 // bits
    block = min(given, _LARGEST_BLOCK)
    factors = np.stack([scales, zero_points], axis=-1).astype(np.float32).repeat(given // block, axis=1)
    words = np.ascontiguousarray(levels).view(np.int32).reshape(n, factors.shape[1], -1)
    blocks = np.concatenate([factors.view(np.int32), words], axis=-1)
    # The product finds each panel from `depth` alone, so parts of a split block that are all padding must go.
    blocks = blocks[:, : ceil_div(depth, block)]
    return Panels(as_panels(blocks.reshape(n, -1).T, nr), "int32", bits, block)
