"""MatMulNBits and its fused form, on weights that stay packed as levels of a few bits.

A task takes some rows of A and some panels. It first stages its rows in its scratch: it rounds them to
int8 if the call asks for that, and lays them out in the order in which they meet the levels. So a product
is a single step, and the threads need not wait for one another in between.
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, Epilogue, GemmProblem, Matrices, NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up, rounds_activations
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.kernels.level_panels import PANEL_VECTORS, pack_levels
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.gemm import Gemm, GemmRecord, default_gemm_record
from kernelbay_numba.steps.operands import has_constants, input_view, optional_input, optional_view
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.storage import Storage
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, InstructionSet, Table, Target, Word, flat

# These are positions among the inputs. The fused operator has a residual where MatMulNBits has g_idx.
_WEIGHTS = 1
_G_IDX = _RESIDUAL = 4
_BIAS = 5
_UP_WEIGHTS = 6
_UP_BIAS = 9

# With more rows of floats than this, it pays to unpack each panel once, for the micro-kernel.
_FEW_FLOAT_ROWS = 16
# Unpacking a tile's weights takes about as long as this many of its rows do.
_UNPACKING_IN_ROWS = 1
# So many tiles of rows take much longer to multiply by a panel than memory takes to deliver it.
_TILES_THAT_HIDE_MEMORY = 6
# Each task stages its rows anew. Beside so many bytes of weights, that is little.
_LARGE_TASK_BYTES = 192 * 1024
# A thread is not worth calling on for fewer bytes of weights than this, counted once for each tile.
_SMALL_TASK_BYTES = 32 * 1024
_MOST_TASKS_PER_THREAD = 8
# Memory delivers about so many bytes in the time that it takes to answer.
_PREFETCH_DISTANCE = 8192

Arithmetic: TypeAlias = Literal["floats", "quads", "short quads", "pairs"]
"""What a 32-bit lane multiplies: a float, four bytes into one sum or into two short ones, or two int16."""
GROUP = 16
"""A row is staged in groups of so many elements, which is the smallest block."""
_OPERAND_BITS: dict[Arithmetic, int] = {"floats": 32, "quads": 8, "short quads": 8, "pairs": 16}
# A short sum of so many elements has 16 products of at most 15 × 127, which fits int16.
_SHORT_RUN = 32


class Staging(NamedTuple):
    """How rows of A lie in a task's scratch, in 32-bit words.

    Tiles of `rows` rows follow one another, and each is cut along K into runs. A run has a header for each
    row, if they are rounded, and then the rows take turns, a `GROUP` each. A header is the row's scale, and
    the sum of its levels in the form that the zero points need.
    """

    arithmetic: Arithmetic
    bits: int
    """Those of the weights' levels."""
    run: int
    """The elements whose products are summed before they are scaled. It divides the weights' block."""
    rows: int
    has_zero_points: bool

    @property
    def is_rounded(self) -> bool:
        return self.arithmetic != "floats"

    @property
    def operand_bits(self) -> int:
        return _OPERAND_BITS[self.arithmetic]

    @property
    def group_words(self) -> int:
        """The room for a group of one row."""
        return GROUP * self.operand_bits // 32

    @property
    def header_words(self) -> int:
        """The room for the headers of all the rows."""
        return 2 * self.rows if self.is_rounded else 0

    @property
    def run_words(self) -> int:
        return self.header_words + self.run // GROUP * self.rows * self.group_words


class ProductVariant(NamedTuple):
    """What the product's routine is specialised on."""

    storage: Storage
    staging: Staging
    activation: str | None
    is_gated: bool
    """A panel's first vector is then the gate, which is activated and multiplied by the second."""


class StagingArguments(NamedTuple):
    """A task of the staging routine is one of `tasks_down` shares of the rows."""

    a: Elements
    rows: Word
    tasks_down: Word
    depth: Word
    padded_depth: Word
    """K, rounded up to whole blocks of the panels."""
    block: Word
    """The elements that are rounded with one scale."""


class LevelProductArguments(NamedTuple):
    """y[rows, columns] = activation(a · panels + bias + residual), times (a · up + up_bias) if gated."""

    stage: Word
    panels: Word
    bias: Elements
    up_bias: Elements
    residual: Elements
    y: Elements
    rows: Word
    columns: Word
    blocks: Word
    tasks_down: Word
    tasks_across: Word
    prefetch_distance: Word
    staging: Table
    """The `StagingArguments`."""


class MatMulNBits(NumbaKernel):
    """Levels are unpacked in registers, and meet A as floats, or as int8 with exact sums."""

    name = "packed"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        if self.op == "MatMulNBits" and call.inputs[_G_IDX]:
            return "takes no g_idx"
        if _is_gated(call) and not rounds_activations(call.attributes):
            return "has a gate only where A is rounded"
        for first in _matrices(call):
            if not has_constants(call, first, first + 1, first + 2):
                return "needs constant weights"
        return None

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        target = self.target(context)
        rows = max(tile.rows for tile in target.isa.tiles)
        default = replace(default_gemm_record(target), mr=rows, vectors=PANEL_VECTORS)
        yield default
        if _unpacks_panels(call):
            yield replace(default, kc=default.kc // 2)
            yield replace(default, split="rows")

    def packing(self, call: Call, record: PerfRecord, context: Context) -> Hashable:
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Panels:
        return pack_levels(call, _matrices(call), self.target(context).isa.lanes(call.dtype))

    def reshape(self, call: Call, prepared: Panels, record: PerfRecord, context: Context) -> NativeLaunch:
        assert isinstance(record, GemmRecord)
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        k, n = call.attributes["K"], call.attributes["N"]
        a = contiguous(launch, target, input_view(call, 0))
        problem = GemmProblem(
            batch=(),
            m=_rows(call),
            n=n,
            k=k,
            a=Matrices(a.run_time_address, row_stride=k, column_stride=1),
            b=Matrices(Address.input(_WEIGHTS), row_stride=n, column_stride=1),  # Only its pack is ever read.
            c=Address.output(),
            constant_b=True,
            epilogue=Epilogue(
                bias=optional_input(launch, target, call, _BIAS),
                residual=optional_input(launch, target, call, _RESIDUAL),
                activation=call.attributes.get("activation"),
            ),
        )
        if _unpacks_panels(call):
            record = replace(record, vectors=PANEL_VECTORS)
            Gemm(target, call.dtype).add_blocked(launch, problem, prepared, record)
        else:
            _add_product(launch, target, call, problem, prepared)
        return launch


def _rows(call: Call) -> int:
    rows: int = call.input(0).size // call.attributes["K"]
    return rows


def _is_gated(call: Call) -> bool:
    return optional_view(call, _UP_WEIGHTS) is not None


def _matrices(call: Call) -> tuple[int, ...]:
    """The position of each matrix's levels among the inputs. Its scales and zero points follow them."""
    return (_WEIGHTS, _UP_WEIGHTS) if _is_gated(call) else (_WEIGHTS,)


def _unpacks_panels(call: Call) -> bool:
    return not rounds_activations(call.attributes) and _rows(call) > _FEW_FLOAT_ROWS


def _arithmetic(isa: InstructionSet, call: Call) -> Arithmetic:
    if not rounds_activations(call.attributes):
        return "floats"
    if isa.has_vnni:
        return "quads"
    # x86 multiplies bytes into sums of 16 bits, which a pair of 8-bit levels would overflow.
    multiplies_bytes = isa.vector_bytes >= 32
    return "short quads" if multiplies_bytes and call.attributes["bits"] <= 4 else "pairs"


def has_32_registers(isa: InstructionSet) -> bool:
    """The others have 16, which is too few for so large a tile."""
    return isa.tiles[0].rows * isa.tiles[0].vectors > 16


def _tile_rows(isa: InstructionSet, rows: int) -> int:
    """The height of a tile that covers the rows in the least time. There are few, so little is compiled."""
    heights = (1, 4, 6) if has_32_registers(isa) else (1, 4)
    if rows > _FEW_FLOAT_ROWS:
        return heights[-1]
    return min(heights, key=lambda height: ceil_div(rows, height) * (height + _UNPACKING_IN_ROWS))


def _task_grid(target: Target, tiles: int, tile_bytes: int, panels: int, panel_bytes: int) -> tuple[int, int]:
    """Into how many shares the tiles of rows are cut, and into how many the panels. Each pair is a task."""
    weight_bytes = panels * panel_bytes
    threads = max(1, min(target.threads, tiles * weight_bytes // _SMALL_TASK_BYTES))
    most_tasks = 1 if threads == 1 else threads * _MOST_TASKS_PER_THREAD
    # Tasks that share rows all stage them, so rows are divided first, as far as memory keeps up.
    tiles_in_cache = max(1, target.isa.block_bytes // tile_bytes)
    down = max(min(most_tasks, tiles // _TILES_THAT_HIDE_MEMORY), ceil_div(tiles, tiles_in_cache))
    if down >= threads:
        return min(round_up(down, threads), tiles), 1
    # Each thread gets the same number of tasks.
    rounds = max(1, min(weight_bytes // (threads * _LARGE_TASK_BYTES), most_tasks // threads))
    across = threads * rounds // down if threads % down == 0 else threads
    return down, min(across, panels)


def _add_product(
    launch: NativeLaunch, target: Target, call: Call, problem: GemmProblem, packed: Panels
) -> None:
    isa = target.isa
    storage = packed.storage
    arithmetic = _arithmetic(isa, call)
    staging = Staging(
        arithmetic=arithmetic,
        bits=storage.bits,
        run=min(storage.block, _SHORT_RUN) if arithmetic == "short quads" else storage.block,
        rows=_tile_rows(isa, problem.m),
        has_zero_points=bool(storage.zero_points),
    )
    is_gated = _is_gated(call)
    width = PANEL_VECTORS * isa.lanes(call.dtype)
    blocks = ceil_div(problem.k, storage.block)
    padded_depth = blocks * storage.block
    tiles = ceil_div(problem.m, staging.rows)
    tile_bytes = 4 * staging.run_words * (padded_depth // staging.run)
    panel_bytes = blocks * storage.block_bytes * width
    panels = ceil_div(problem.n * len(_matrices(call)), width)
    tasks_down, tasks_across = _task_grid(target, tiles, tile_bytes, panels, panel_bytes)
    tiles_per_task = ceil_div(tiles, tasks_down)

    staging_arguments = StagingArguments(
        a=problem.a.address,
        rows=problem.m,
        tasks_down=tasks_down,
        depth=problem.k,
        padded_depth=padded_depth,
        block=call.attributes["block_size"],
    )
    arguments = LevelProductArguments(
        stage=target.routine("staging.stage", staging),
        panels=packed.array,
        bias=problem.epilogue.bias,
        up_bias=optional_input(launch, target, call, _UP_BIAS),
        residual=problem.epilogue.residual,
        y=problem.c,
        rows=problem.m,
        columns=problem.n,
        blocks=blocks,
        tasks_down=tasks_down,
        tasks_across=tasks_across,
        # The first of several tiles reads a whole panel, so the others fetch the next one.
        prefetch_distance=_PREFETCH_DISTANCE if tiles_per_task == 1 else max(panel_bytes, _PREFETCH_DISTANCE),
        staging=staging_arguments,
    )
    variant = ProductVariant(storage, staging, activation=problem.epilogue.activation, is_gated=is_gated)
    function = target.routine("matmul_nbits.multiply", variant)
    tasks = tasks_down * tasks_across
    launch.add(Step(function, flat(arguments), tasks, scratch=tiles_per_task * tile_bytes))
    operands = "int8" if staging.is_rounded else call.dtype
    launch.routine = f"gemm_{storage.name}_{operands}_{staging.rows}x{width}_{isa.name}"
