"""A product in scaled int16, whose rows are windows on an image. For a matrix, they have one tap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelbay import PerfRecord
from kernelbay.native import CACHE_LINE, Address, Epilogue, NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.arguments import Elements, Real, Word, flat
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.steps.epilogue import (
    EpilogueArguments,
    RowStrides,
    activation_routine,
    epilogue_arguments,
)
from kernelbay_numba.steps.rounding import MOST_DEPTH, ROWS_AT_ONCE, WORD_BYTES, RoundedMatrices
from kernelbay_numba.steps.windows import Grid, Windows, indirection_bytes
from kernelbay_numba.target import FMAS_PER_OPERATION, Target, even_part

# These times are in multiply-adds of float32.
_COST_PER_INPUT = 12
_COST_PER_ROW = 250
_COST_PER_SUM = 7
COST_PER_ROUNDING = 56
"""For each element of a B that is known only at run time."""
COST_PER_CALL = 50_000

_MOST_INDIRECTION_WORDS = 2**16
# A task that rounds its own rows reads all the weights, and with fewer rows it would wait for them.
_FEWEST_OWN_ROWS = 48


class Int16Arguments(NamedTuple):
    """y[rows, groups × columns] = epilogue(alpha · windows · b). Each group has a matrix of `b`."""

    multiply: Word
    round_rows: Word
    activate: Word
    grid: Grid
    b: RoundedMatrices
    epilogue: EpilogueArguments
    alpha: Real
    y: Elements
    y_stride: Word
    residual_stride: Word
    rows: Word
    tap_depth: Word
    rows_per_task: Word
    panels_per_task: Word
    image_ahead: Word
    """The bytes of the image to fetch for each row of the next task, in place of weights. It may be 0."""
    shared_words: Elements = None
    """The rounded rows as [groups, blocks, rows], if a step before has written them. Otherwise it is null."""
    shared_scales: Elements = None


@dataclass(frozen=True)
class Int16Record(PerfRecord):
    rows: int = 192
    """The most rows in a task."""

    def variations(self) -> Iterator["Int16Record"]:
        """This record, and then its neighbours that are worth timing."""
        yield self
        yield replace(self, rows=self.rows // 2)
        yield replace(self, rows=self.rows * 2)


class Int16Product(NamedTuple):
    windows: Windows
    groups: int
    b: RoundedMatrices
    y: Address
    strides: RowStrides
    epilogue: Epilogue


def int16_multiply_adds(
    isa: InstructionSet, rows: int, depth: int, columns: int, most_depth: int = MOST_DEPTH
) -> int:
    """The multiply-adds of float32 that take as long as this product does, with the rounding of its rows."""
    per_block = _COST_PER_ROW + _COST_PER_SUM * columns
    per_row = depth * (columns * isa.int16_percent // 100 + _COST_PER_INPUT)
    return rows * (per_row + ceil_div(depth, most_depth) * per_block)


def int16_microkernel(target: Target) -> int:
    return target.routine("microkernel.multiply", "float32", target.isa.tiles[0], "packed", "scaled pairs")


def add_int16_product(
    launch: NativeLaunch, target: Target, product: Int16Product, record: PerfRecord
) -> None:
    """Each row is rounded once: by the task that has all its columns, or else in a step of its own."""
    assert isinstance(record, Int16Record)
    windows, b = product.windows, product.b
    width = target.isa.panel_width("float32")
    rows = windows.positions
    panels = ceil_div(b.columns, width)
    rows_per_task, panels_per_task = _split(target, product, panels, record.rows)
    grid = windows.grid(windows.blank())
    # Weights that stay in cache need no fetching, and rounding would wait for the image.
    fetches_image = panels_per_task == panels and _has_small_weights(target, b)
    arguments = Int16Arguments(
        multiply=int16_microkernel(target),
        round_rows=target.routine("rounding.round_rows", "indirect"),
        activate=activation_routine(target, "float32", product.epilogue),
        grid=grid,
        b=b,
        epilogue=epilogue_arguments(product.epilogue),
        alpha=float(product.epilogue.alpha),
        y=product.y,
        y_stride=product.strides.result,
        residual_stride=product.strides.residual,
        rows=rows,
        tap_depth=b.depth // windows.taps,
        rows_per_task=rows_per_task,
        panels_per_task=panels_per_task,
        image_ahead=grid.window_stride_x * grid.stride_x if fetches_image else 0,
    )
    if panels_per_task < panels:
        arguments = _add_shared_rows(launch, target, product, arguments)
        scratch = indirection_bytes(windows.taps, 1)
    else:
        scales = b.blocks * round_up(rows_per_task, ROWS_AT_ONCE)
        own_bytes = (rows_per_task * b.row_size + scales) * WORD_BYTES
        scratch = own_bytes + indirection_bytes(windows.taps, rows_per_task)
    tasks = product.groups * ceil_div(rows, rows_per_task) * ceil_div(panels, panels_per_task)
    launch.add(
        Step(target.routine("int16.product", width), flat(arguments), tasks, round_up(scratch, CACHE_LINE))
    )
    launch.routine = f"gemm_int16_{target.isa.tiles[0].rows}x{width}_{target.isa.name}"


def _add_shared_rows(
    launch: NativeLaunch, target: Target, product: Int16Product, arguments: Int16Arguments
) -> Int16Arguments:
    """Round all the rows into the workspace, and give the arguments of the tasks that read them there."""
    b, rows = product.b, arguments.rows
    blocks = product.groups * b.blocks
    shared = arguments._replace(
        shared_words=launch.reserve(blocks * rows * b.row_size * WORD_BYTES),
        shared_scales=launch.reserve(blocks * round_up(rows, ROWS_AT_ONCE) * WORD_BYTES),
    )
    wanted = min(target.task_count(rows * b.depth), 2 * target.threads)
    rows_per_task = round_up(ceil_div(rows, wanted), ROWS_AT_ONCE)
    rounding = shared._replace(rows_per_task=rows_per_task, panels_per_task=b.columns)
    function = target.routine("int16.shared_rows", target.isa.panel_width("float32"))
    tasks = product.groups * ceil_div(rows, rows_per_task)
    launch.add(Step(function, flat(rounding), tasks, indirection_bytes(product.windows.taps, rows_per_task)))
    return shared


def _has_small_weights(target: Target, b: RoundedMatrices) -> bool:
    return b.matrix_bytes <= target.isa.block_bytes


def _split(target: Target, product: Int16Product, panels: int, most_rows: int) -> tuple[int, int]:
    """The rows and the panels of a task."""
    b, rows = product.b, product.windows.positions
    threads = target.threads
    mr = target.isa.tiles[0].rows
    multiply_adds = product.groups * max(rows, mr) * b.depth * b.columns
    wanted = ceil_div(target.task_count(multiply_adds // FMAS_PER_OPERATION), product.groups)
    fitting_in_cache = target.isa.block_bytes // (b.row_size * WORD_BYTES)
    most_rows = min(most_rows, fitting_in_cache, _MOST_INDIRECTION_WORDS // product.windows.taps + 1)
    down = ceil_div(rows, round_up(most_rows, mr))

    # Rows alone are split where that gives each thread several tasks, or where the weights stay in cache.
    has_small_weights = _has_small_weights(target, b)
    if wanted == 1 or has_small_weights or rows * product.groups >= 4 * threads * _FEWEST_OWN_ROWS:
        fewest = 2 * mr if has_small_weights else _FEWEST_OWN_ROWS
        down = max(down, min(wanted, rows // fewest))
        if down >= min(wanted, threads):
            if down > 1:
                down = round_up(down, threads)
            return round_up(ceil_div(rows, down), mr), panels
    if panels < 2 * threads:
        down = max(down, min(wanted, 2 * threads) // panels)
    elif down == 2 and rows <= fitting_in_cache:
        down = 1  # A few rows more cost less than reading the weights twice.
    return round_up(ceil_div(rows, down), mr), even_part(panels, ceil_div(panels, ceil_div(wanted, down)))
