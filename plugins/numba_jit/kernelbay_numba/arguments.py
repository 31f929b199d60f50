"""The argument blocks of native steps. Kernels write them, and routines read them back by name."""

from typing import Annotated, Any, NamedTuple, TypeAlias

Elements: TypeAlias = Annotated[Any, "an address, read as a pointer to the routine's dtype"]
Table: TypeAlias = Annotated[Any, "all the remaining words, read as a pointer to the first"]


class Walk(NamedTuple):
    """A walk over several strided tensors at once, seen as planes of rows.

    The table has each operand's address. Then, for the columns, the rows and each outer axis from the
    innermost on, it has the size and each operand's stride in bytes.
    """

    rows: int
    """Of all planes together."""
    rows_per_task: int
    columns_per_task: int
    column_tasks: int
    outer_axes: int
    table: Table = ()


class Product(NamedTuple):
    """Strides count elements. The table has, for each batch axis, its size and the strides of a and b."""

    multiply: int
    pack: int
    """The routine that packs a part of b just before its use, or 0 to read b where it is."""
    activate: int
    a: Elements
    b: Elements
    c: Elements
    bias: Elements
    residual: Elements
    alpha: float
    m: int
    n: int
    k: int
    a_stride: int
    b_stride: int
    b_column_stride: int
    """What one column further on adds to a panel's start."""
    mc: int
    nc: int
    kc: int
    batch_axes: int
    table: Table


class VectorProduct(NamedTuple):
    """y[batch, outputs] = matrix · x. The table has the batch axes as in `Product`, x's stride first."""

    x: Elements
    matrix: Elements
    y: Elements
    outputs: int
    depth: int
    stride: int
    outputs_per_task: int
    batch_axes: int
    table: Table


class Rows(NamedTuple):
    """A tensor seen as [outer, size, inner], and worked on along its middle axis."""

    x: Elements
    y: Elements
    outer: int
    size: int
    inner: int
    per_task: int


class Normalization(NamedTuple):
    x: Elements
    scale: Elements
    bias: Elements
    y: Elements
    mean: Elements
    inverse_deviation: Elements
    epsilon: float
    rows: int
    size: int
    per_task: int


class Reduction(NamedTuple):
    """x[outer, size, inner] to y[outer, pieces, inner], where a piece is `piece_size` of the middle."""

    x: Elements
    y: Elements
    divisor: float
    outer: int
    size: int
    inner: int
    pieces: int
    piece_size: int
    per_task: int


class Lookup(NamedTuple):
    """y[outer, picks] = x[outer, indices[picks]], in runs of `run` bytes."""

    x: Elements
    indices: Elements
    y: Elements
    outer: int
    size: int
    picks: int
    run: int
    per_task: int


class Attention(NamedTuple):
    """Each tensor has a stride for the batch, one for the heads and one for the rows, in elements."""

    multiply: int
    pack_keys: int
    pack_values: int
    q: Elements
    k: Elements
    v: Elements
    mask: Elements
    y: Elements
    scale: float
    heads: int
    queries: int
    keys: int
    depth: int
    width: int
    queries_per_task: int
    queries_per_block: int
    key_column_stride: int
    zero_masked_rows: int
    q_batch: int
    q_head: int
    q_row: int
    k_batch: int
    k_head: int
    k_row: int
    v_batch: int
    v_head: int
    v_row: int
    mask_batch: int
    mask_head: int
    mask_row: int
    y_batch: int
    y_head: int
    y_row: int
