"""The argument blocks of native steps. Kernels write them, and routines read them back by name."""

from math import inf
from typing import Annotated, Any, NamedTuple, TypeAlias

Elements: TypeAlias = Annotated[Any, "an address, read as a pointer to the routine's dtype"]
Table: TypeAlias = Annotated[Any, "all the remaining words, read as a pointer to the first"]
Word: TypeAlias = Annotated[Any, "an integer that one routine passes to another"]
Words: TypeAlias = Annotated[Any, "an address, read as a pointer to words"]

BLOCK = 7
"""The outputs that a sliding window works on at once. With seven weights, they fit in 16 registers."""
TABLE_SLACK = 4
"""The words to spare after each row of a table of addresses, which is written a vector at a time."""


def flat(block: Any) -> list[Any]:
    """A block's arguments, with those of the blocks inside it in their place."""
    return [word for field in block for word in (field if isinstance(field, Ending | Grid) else [field])]


class Ending(NamedTuple):
    """What is done to a finished sum: add the bias and the residual, clamp it, and then activate it."""

    bias: Elements
    residual: Elements
    low: float
    high: float
    slope: float
    """LeakyRelu's."""


class Panel(NamedTuple):
    """One call of the micro-kernel, whose module has the contract."""

    a: Elements
    a_stride: Word
    b: Elements
    b_stride: Word
    c: Elements
    c_stride: Word
    rows: Word
    columns: Word
    depth: Word
    alpha: float = 1.0
    bias: Elements = None
    addend: Elements = None
    low: float = -inf
    high: float = inf
    ahead: Word = 0
    ahead_bytes: Word = 0
    ahead_stride: Word = 0
    """0 if the bytes ahead are contiguous; otherwise they are a panel whose rows lie this far apart."""
    taps: Word = 1
    a_offset: Word = 0


class Grid(NamedTuple):
    """Windows on a channels-last image of three spatial axes. Positions count them in row-major order.

    A tap is three words: its offsets along z, y and x from the position times the step. Strides are in bytes.
    """

    image: int
    blank: int
    """The pixel that a tap outside the image points to."""
    taps: Words
    tap_count: int
    count_z: int
    count_y: int
    count_x: int
    size_z: int
    size_y: int
    size_x: int
    step_z: int
    step_y: int
    step_x: int
    batch_stride: int
    stride_z: int
    stride_y: int
    stride_x: int


class Direct(NamedTuple):
    """A convolution as a product, whose rows are pixels. Panels are numbered through all the groups."""

    multiply: int
    activate: int
    grid: Grid
    ending: Ending
    b: Elements
    y: Elements
    pixels: int
    groups: int
    depth: int
    filters: int
    """Of one group, as `depth` is."""
    b_stride: int
    panel_stride: int
    group_stride: int
    pixels_per_task: int
    panels_per_task: int
    taps_per_block: int
    depth_per_block: int


class Winograd(NamedTuple):
    """The grids' positions are tiles."""

    multiply: int
    x: Grid
    y: Grid
    ending: Ending
    u: Elements
    spoiled: Words
    """Set to 1 if any result is not finite."""
    tiles: int
    channels: int
    filters: int
    tiles_per_task: int
    panels_per_task: int
    depth_per_block: int


class Sliding(NamedTuple):
    """A window on each channel alone. A task is some pieces of lines, a line being the outputs along x."""

    grid: Grid
    ending: Ending
    weights: Elements
    """[taps, channels] for a convolution. For a mean, the share of each of an image's windows."""
    y: Elements
    channels: int
    lines: int
    width: int
    piece_width: int
    per_task: int


class Blend(NamedTuple):
    """y[outer, i, inner] = the sum over t of weights[i, t] · x[outer, indices[i, t], inner]."""

    x: Elements
    y: Elements
    indices: Words
    weights: Elements
    outer: int
    size: int
    outputs: int
    taps: int
    inner: int
    per_task: int


class Response(NamedTuple):
    """LRN, on rows of channels."""

    x: Elements
    y: Elements
    bias: float
    scale: float
    power: float
    window: int
    rows: int
    size: int
    per_task: int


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
    ending: Ending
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
