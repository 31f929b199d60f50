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
    return [
        word for field in block for word in (field if isinstance(field, Ending | Grid | Heads) else [field])
    ]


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


class Heads(NamedTuple):
    """A tensor [batch, heads, rows, ...]. Strides count elements."""

    start: Elements
    batch: int
    head: int
    row: int


class Attention(NamedTuple):
    """A query stands at its number plus `past`. It sees the keys from `left` before to `right` after that."""

    multiply: int
    pack_keys: int
    pack_values: int
    q: Heads
    k: Heads
    v: Heads
    mask: Heads
    y: Heads
    lengths: Words
    """If given, each batch entry's number of keys. Its queries are then the last of them."""
    scale: float
    cap: float
    heads: int
    group: int
    """The heads that share one head of keys and values."""
    queries: int
    keys: int
    visible: int
    """No query sees a key from here on."""
    depth: int
    width: int
    past: int
    left: int
    right: int
    queries_per_task: int
    queries_per_block: int
    key_column_stride: int


class Append(NamedTuple):
    """CacheAppend, on rows of `size` elements. A task is a number of heads."""

    new: Heads
    past: Elements
    y: Elements
    ends: Words
    items: int
    heads: int
    tokens: int
    past_rows: int
    rows: int
    size: int
    per_task: int


class Rotation(NamedTuple):
    """RotaryEmbedding. A task is a number of tokens."""

    x: Heads
    y: Heads
    cos: Elements
    sin: Elements
    positions: Words
    position_count: int
    table_rows: int
    items: int
    tokens: int
    heads: int
    size: int
    pairs: int
    per_task: int


class Recurrence(NamedTuple):
    """Some time steps of a recurrent layer. A task is one direction, some of the batch and some panels."""

    multiply: int
    projected: Heads
    """X · Wᵀ as [batch, directions, time, gates × hidden]; `y` has the same first three axes."""
    y: Heads
    r: Elements
    bias: Elements
    lengths: Elements
    states: Elements
    """[3, directions, batch, hidden]: the hidden state of even and of odd turns, and then the cell."""
    first_turn: int
    last_turn: int
    turns: int
    directions: int
    reverse: int
    batch: int
    hidden: int
    rows_per_task: int
    panels_per_task: int


class IntegerProduct(NamedTuple):
    """A convolution or a matrix product of bytes. Parameters have a stride: 1 by filter, and 0 if single."""

    multiply: int
    activate: int
    grid: Grid
    zero: int
    """The address of the image's zero point."""
    b: Elements
    b_sums: Elements
    """Of each column, for the form that does not take the zero point off the image."""
    y: int
    whole_bias: Elements
    factor: int
    factor_stride: int
    y_zero: int
    ending: Ending
    pixels: int
    groups: int
    depth: int
    filters: int
    pixels_per_task: int
    panels_per_task: int
    words_per_block: int


class Extremes(NamedTuple):
    """DynamicQuantizeLinear's range. `found` has the least and the greatest element of each task."""

    x: Elements
    found: Elements
    scale: Elements
    zero: Word
    size: int
    per_task: int
