"""Our "gemm" delegate: it splits a product into blocks, packs B, and picks the inner routine."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, PerfRecord, Spec
from kernelbay.native import GemmProblem, GemmRoutine, Matrices, NativeLaunch, Step
from kernelbay.ops import DType, Shape, ceil_div, round_up
from kernelbay_numba.arguments import Elements, Real, Table, Word, flat
from kernelbay_numba.isa import Tile
from kernelbay_numba.steps.copy import contiguous_copy
from kernelbay_numba.steps.epilogue import (
    EpilogueArguments,
    RowStrides,
    activation_refusal,
    activation_routine,
    add_epilogue,
    epilogue_arguments,
)
from kernelbay_numba.steps.gemv import add_gemv
from kernelbay_numba.steps.panels import Panels, add_panels, pack_floats
from kernelbay_numba.steps.views import View
from kernelbay_numba.steps.walk import axis_table, merged_axes
from kernelbay_numba.storage import Storage
from kernelbay_numba.target import FMAS_PER_OPERATION, Target, even_part

_LEVEL_1_BYTES = 32 * 1024
# So many vectors of sums are enough to keep the FMA units busy on a single row.
_ROW_SUMS = 8
# From so many weights on, memory sets a single row's pace. Half as many sums keep up with it, and it
# delivers a quarter more when fewer panels are read side by side.
_STREAMED_WEIGHTS = 2**17
# From here on, B is packed once in a step of its own, and not by each block of rows.
_MANY_ROWS = 512
# Blocks this shallow read a B that is not packed nearly in order.
_SHALLOW_KC = 32
# Among so many tiles, a short one or two cost little.
_MANY_TILES = 4


class GemmArguments(NamedTuple):
    """c[batch, m, n] = epilogue(alpha · a · b). Strides count elements."""

    multiply: Word
    pack: Word
    """The routine that packs a part of b just before its use, or 0 to read b where it is."""
    activate: Word
    a: Elements
    b: Elements
    c: Elements
    epilogue: EpilogueArguments
    alpha: Real
    m: Word
    n: Word
    k: Word
    a_stride: Word
    b_stride: Word
    b_column_stride: Word
    """What one column further on adds to a panel's start."""
    c_stride: Word
    residual_stride: Word
    mc: Word
    nc: Word
    kc: Word
    batch_axes: Word
    table: Table
    """For each batch axis, its size and the strides of a and b."""


class _Blocks(NamedTuple):
    mc: int
    nc: int
    kc: int


@dataclass(frozen=True)
class GemmRecord(PerfRecord):
    """The settings of a product. None depends on the exact shape, so one record serves a whole bucket."""

    mr: int
    vectors: int
    """NR, in vectors."""
    kc: int
    """KC, for float32."""
    block_bytes: int
    """The limit on MC × KC."""
    split: str = "columns"
    """What the threads divide first: "columns" shares A between them, and "rows" shares B."""


def default_gemm_record(target: Target) -> GemmRecord:
    isa = target.isa
    tile = isa.tiles[0]
    return GemmRecord(mr=tile.rows, vectors=tile.vectors, kc=isa.depth, block_bytes=isa.block_bytes)


class Gemm(GemmRoutine):
    has_epilogue = True

    def __init__(self, target: Target, dtype: str) -> None:
        self._target = target
        self._dtype = dtype
        self._element = np.dtype(dtype)
        self._lanes = target.isa.lanes(dtype)

    def declines(self, problem: GemmProblem) -> str | None:
        return activation_refusal(problem.epilogue.activation, self._dtype)

    def configs(self, problem: GemmProblem) -> Iterator[GemmRecord]:
        isa = self._target.isa
        default = default_gemm_record(self._target)
        yield default
        if _is_vector_product(problem):
            return
        for tile in isa.tiles[1:]:
            yield replace(default, mr=tile.rows, vectors=tile.vectors)
        for kc in (isa.depth // 4, isa.depth // 2, isa.depth * 2):
            yield replace(default, kc=kc)
        for block_bytes in (isa.block_bytes // 2, isa.block_bytes * 2):
            yield replace(default, block_bytes=block_bytes)
        if self._target.threads > 1:
            yield replace(default, split="rows")

    def packing(self, record: PerfRecord) -> Hashable:
        assert isinstance(record, GemmRecord)
        return record.vectors

    def pack(self, b: Array, record: PerfRecord) -> Panels | None:
        assert isinstance(record, GemmRecord)
        return pack_floats(b, self._nr(record)) if b.shape[1] > 1 else None

    def add_steps(
        self, launch: NativeLaunch, problem: GemmProblem, packed: Panels | None, record: PerfRecord
    ) -> None:
        assert isinstance(record, GemmRecord)
        problem = self._with_readable_operands(launch, problem, is_packed=packed is not None)
        if packed is None and _is_vector_product(problem):
            add_gemv(launch, self._target, self._dtype, problem)
            add_epilogue(launch, self._target, problem.epilogue, result_of(problem, self._element))
            return
        if packed is None and problem.m >= _MANY_ROWS and not any(problem.b.batch_strides):
            packed = self._add_packing(launch, problem, record)
        if packed is not None and problem.m == 1 and not problem.batch:
            self._add_single_row(launch, problem, packed, record)
        else:
            self.add_blocked(launch, problem, packed, record)

    def _nr(self, record: GemmRecord) -> int:
        return record.vectors * self._lanes

    def _with_readable_operands(
        self, launch: NativeLaunch, problem: GemmProblem, is_packed: bool
    ) -> GemmProblem:
        """The problem, with a copy in place of any operand whose strides no routine can read."""
        a, b = problem.a, problem.b
        is_a_readable = a.column_stride == 1 or (problem.n == 1 and a.row_stride == 1)
        if not is_a_readable:
            a = self._contiguous(launch, a, problem.batch, (problem.m, problem.k))
        is_b_readable = is_packed or b.row_stride == 1 or (b.column_stride == 1 and problem.n > 1)
        if not is_b_readable:
            b = self._contiguous(launch, b, problem.batch, (problem.k, problem.n))
        return problem._replace(a=a, b=b)

    def _contiguous(self, launch: NativeLaunch, source: Matrices, batch: Shape, shape: Shape) -> Matrices:
        own_batch = tuple(size if stride else 1 for size, stride in zip(batch, source.batch_strides))
        strides = (*source.batch_strides, source.row_stride, source.column_stride)
        view = View(source.address, Spec(own_batch + shape, self._element, strides))
        return matrices(contiguous_copy(launch, self._target, view), batch)

    def _add_packing(self, launch: NativeLaunch, problem: GemmProblem, record: GemmRecord) -> Panels:
        b = problem.b
        view = View(b.address, Spec((problem.k, problem.n), self._element, (b.row_stride, b.column_stride)))
        panels = add_panels(launch, self._target, view, self._nr(record))
        return Panels(panels.address, self._dtype, bits=8 * self._element.itemsize)

    def _add_single_row(
        self, launch: NativeLaunch, problem: GemmProblem, packed: Panels, record: GemmRecord
    ) -> None:
        target = self._target
        nr = self._nr(record)
        sums = _ROW_SUMS if problem.n * problem.k < _STREAMED_WEIGHTS else _ROW_SUMS // 2
        panels_at_once = max(1, sums // record.vectors)
        wanted_tasks = target.task_count(problem.n * problem.k // 4)
        tasks_at_most = ceil_div(problem.n, panels_at_once * nr)
        if 1 < tasks_at_most < min(wanted_tasks, target.threads):
            panels_at_once = 1  # Idle threads would cost more than idle FMA units do.
        nc = round_up(ceil_div(problem.n, wanted_tasks), panels_at_once * nr)
        function = target.routine("gemm.single_row", self._dtype, nr, packed.storage, panels_at_once)
        arguments = self._arguments(problem, packed, nr, _Blocks(mc=0, nc=nc, kc=0))
        launch.add(Step(function, flat(arguments), tasks=ceil_div(problem.n, nc)))
        launch.routine = f"gemm_{packed.storage.name}_1x{nr}_{target.isa.name}"

    def add_blocked(
        self,
        launch: NativeLaunch,
        problem: GemmProblem,
        packed: Panels | None,
        record: GemmRecord,
        strides: RowStrides | None = None,
    ) -> None:
        """Multiply on the micro-kernel. With `strides`, C and the residual may have gaps between rows."""
        target = self._target
        itemsize = self._element.itemsize
        nr = self._nr(record)
        tile = Tile(rows=record.mr, vectors=record.vectors)
        if packed is None:
            storage = Storage(self._dtype, bits=8 * itemsize)
            kc, pack = self._depth_and_packer(problem, record)
            multiply = target.routine("microkernel.multiply", self._dtype, tile, "strided")
        else:
            storage = packed.storage
            kc = round_up(self._block_depth(problem, 4 * record.kc), storage.block or 1)
            pack = 0
            multiply = target.routine("microkernel.multiply", self._dtype, tile)
        blocks = self._blocks(problem, record, kc, repacks=pack != 0)
        arguments = self._arguments(problem, packed, nr, blocks, multiply=multiply, pack=pack)
        if strides is not None:
            arguments = arguments._replace(c_stride=strides.result, residual_stride=strides.residual)
        function = target.routine("gemm.product", self._dtype, nr, storage)
        tasks = prod(problem.batch) * ceil_div(problem.m, blocks.mc) * ceil_div(problem.n, blocks.nc)
        scratch = kc * nr * itemsize if pack or storage.is_narrow else 0
        launch.add(Step(function, flat(arguments), tasks, scratch))
        launch.routine = f"gemm_{storage.name}_{record.mr}x{nr}_{target.isa.name}"

    def _block_depth(self, problem: GemmProblem, most_bytes: int) -> int:
        """KC, for the fewest equal blocks whose rows of A take at most `most_bytes`."""
        return ceil_div(problem.k, ceil_div(problem.k * self._element.itemsize, most_bytes))

    def _depth_and_packer(self, problem: GemmProblem, record: GemmRecord) -> tuple[int, int]:
        """For a B that is not packed: KC, and the routine with which tasks pack it, or 0 if they need not."""
        b = problem.b
        can_read_in_place = b.column_stride == 1 and problem.n % self._lanes == 0
        if can_read_in_place and problem.m <= 2 * record.mr:  # So few rows would not repay the packing.
            return min(problem.k, _SHALLOW_KC), 0
        if can_read_in_place and problem.k * abs(b.row_stride) * self._element.itemsize <= _LEVEL_1_BYTES:
            return self._block_depth(problem, 4 * record.kc), 0
        routine = "packing.from_rows" if b.column_stride == 1 else "packing.from_columns"
        packer = self._target.routine(routine, self._dtype, self._nr(record))
        return self._block_depth(problem, 2 * record.kc), packer

    def _blocks(self, problem: GemmProblem, record: GemmRecord, kc: int, repacks: bool) -> _Blocks:
        """Cut C into blocks, so many `down` and so many `across`, of which each is a task."""
        m, n = problem.m, problem.n
        nr = self._nr(record)
        threads = self._target.threads
        batches = prod(problem.batch)
        panels = ceil_div(n, nr)
        wanted = self._target.task_count(batches * max(m, record.mr) * n * problem.k // FMAS_PER_OPERATION)

        # Each further block of rows packs B again, which costs more than reading A from further away.
        most_bytes = 2 * record.block_bytes if repacks else record.block_bytes
        down = ceil_div(m * kc * self._element.itemsize, most_bytes)
        if record.split == "rows" or (m > 2 * n and not repacks):
            down = max(down, ceil_div(min(wanted, threads), batches))
        if down > 1 and batches == 1:
            down = round_up(down, threads)

        panels_per_task = ceil_div(panels, ceil_div(wanted, batches * down))
        across = ceil_div(panels, panels_per_task)
        tasks = batches * down * across
        has_uneven_shares = tasks % threads != 0 or n % (nr * across) != 0
        if tasks < wanted and has_uneven_shares:
            # Every block of rows reads B again, so there are only as many as make the tasks divide evenly.
            down *= threads // gcd(tasks, threads) if tasks % threads else threads
        mc = block_height(m, down, record.mr)
        return _Blocks(mc=mc, nc=even_part(panels, panels_per_task) * nr, kc=kc)

    def _arguments(
        self,
        problem: GemmProblem,
        packed: Panels | None,
        nr: int,
        blocks: _Blocks,
        multiply: int = 0,
        pack: int = 0,
    ) -> GemmArguments:
        axes = merged_axes(problem.batch, [problem.a.batch_strides, problem.b.batch_strides])
        return GemmArguments(
            multiply=multiply,
            pack=pack,
            activate=activation_routine(self._target, self._dtype, problem.epilogue),
            a=problem.a.address,
            b=packed.array if packed else problem.b.address,
            c=problem.c,
            epilogue=epilogue_arguments(problem.epilogue),
            alpha=float(problem.epilogue.alpha),
            m=problem.m,
            n=problem.n,
            k=problem.k,
            a_stride=problem.a.row_stride,
            b_stride=nr if packed else problem.b.row_stride,
            b_column_stride=round_up(problem.k, packed.block or 1) if packed else problem.b.column_stride,
            c_stride=problem.n,
            residual_stride=problem.n,
            mc=blocks.mc,
            nc=blocks.nc,
            kc=blocks.kc,
            batch_axes=len(axes),
            table=axis_table(axes),
        )


def block_height(rows: int, blocks: int, mr: int) -> int:
    """The rows of a block. Equal blocks keep threads from waiting, but a low one should be whole tiles."""
    height = ceil_div(rows, blocks)
    return height if height >= _MANY_TILES * mr else round_up(height, mr)


def _is_vector_product(problem: GemmProblem) -> bool:
    return problem.n == 1 or (problem.m == 1 and not problem.constant_b)


def matrices(view: View, batch: Shape) -> Matrices:
    """The view's last two axes, broadcast over `batch`. An axis of size 1 counts as contiguous."""
    *batch_axes, (rows, row_stride), (columns, column_stride) = zip(view.spec.shape, view.spec.strides)
    missing = len(batch) - len(batch_axes)
    batch_strides = (0,) * missing + tuple(0 if size == 1 else stride for size, stride in batch_axes)
    return Matrices(
        address=view.run_time_address,
        row_stride=1 if rows == 1 else row_stride,
        column_stride=1 if columns == 1 else column_stride,
        batch_strides=batch_strides,
    )


def result_of(problem: GemmProblem, dtype: DType) -> View:
    """C as one matrix, with the batch's rows below each other."""
    return View(problem.c, Spec((prod(problem.batch) * problem.m, problem.n), dtype))
