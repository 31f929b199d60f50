"""Find rows in a tensor of [batch, heads, rows, size]."""

from kernelbay_numba.simd import Numeric, Ref, Value
from kernelbay_numba.steps.heads import Heads


def row_of(heads: Heads, batch: Value, head: Value, row: Numeric = 0) -> Ref:
    offset = batch * heads.batch_stride + head * heads.head_stride + row * heads.row_stride
    place: Ref = heads.start + offset
    return place
