"""Tensors of [batch, heads, rows, size], as attention and its neighbours take them."""

from typing import NamedTuple

from kernelbay import Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import broadcast_strides
from kernelbay_numba.arguments import Elements, Word
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.views import View, temporary
from kernelbay_numba.target import Target


class Heads(NamedTuple):
    """The argument block of a tensor whose rows are contiguous. Strides count elements."""

    start: Elements
    batch_stride: Word
    head_stride: Word
    row_stride: Word


def heads_of(view: View | None) -> Heads:
    """The block for a view of up to four axes. Those that it lacks, or that have size 1, broadcast."""
    if view is None:
        return Heads(start=None, batch_stride=0, head_stride=0, row_stride=0)
    batch_stride, head_stride, row_stride, _ = broadcast_strides(view.spec, (1, 1, 1, 1))
    return Heads(
        start=view.address, batch_stride=batch_stride, head_stride=head_stride, row_stride=row_stride
    )


def by_head(view: View, heads: int) -> View:
    """[batch, heads, tokens, head size], from that or from [batch, tokens, heads × head size]."""
    if view.spec.ndim == 4:
        return view
    batch, tokens, width = view.spec.shape
    batch_stride, token_stride, element_stride = view.spec.strides
    size = width // heads
    strides = (batch_stride, size * element_stride, token_stride, element_stride)
    return View(view.address, Spec((batch, heads, tokens, size), view.spec.dtype, strides))


def with_whole_rows(launch: NativeLaunch, target: Target, view: View, size: int) -> View:
    """The view, or a copy of it, with `size` contiguous elements along its last axis."""
    if view.spec.shape[-1:] == (size,) and (size == 1 or view.spec.strides[-1] == 1):
        return view
    copy = temporary(launch, Spec((*view.spec.shape[:-1], size), view.spec.dtype))
    add_copy(launch, target, view, copy)
    return copy
