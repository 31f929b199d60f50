"""Our "gemm" delegate: it splits a product into blocks, packs B, and picks the inner routine."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from kernelbay import Array, PerfRecord, Spec
from kernelbay.native import GemmProblem, GemmRoutine, Matrices, NativeLaunch, Step
from kernelbay.ops import DType
from kernelbay_numba.arguments import Product, VectorProduct, flat
from kernelbay_numba.isa import Tile
from kernelbay_numba.steps.copy import contiguous_copy
from kernelbay_numba.steps.epilogue import activation_routine, add_epilogue, ending_of
from kernelbay_numba.steps.panels import Panels, add_panels, pack_floats
from kernelbay_numba.steps.walk import View, merged_axes
from kernelbay_numba.storage import Storage
from kernelbay_numba.target import Target, ceil_div, round_up

_LEVEL_1_BYTES = 32 * 1024
_ROW_SUMS = 8  # enough to keep the FMA units busy
_MANY_ROWS = 512  # from here on, B is packed once in a step of its own, and not by each block of rows
FMAS_PER_OPERATION = 6  # multiply-adds done in the time of one simple operation on an element in memory


@dataclass(frozen=True)
class GemmRecord(PerfRecord):
    """No field depends on the exact shape, so one record serves a whole bucket."""

    mr: int
    vectors: int
    """NR, in vectors."""
    kc: int
    block_bytes: int
    """The limit on MC × KC."""
    split: str = "columns"
    """What the threads divide first: "columns" shares A between them, and "rows" shares B."""


def default_gemm_record(target: Target) -> GemmRecord:
    return GemmRecord(*target.isa.tiles[0], target.isa.depth, target.isa.block_bytes)


class Gemm(GemmRoutine):
    has_epilogue = True

    def __init__(self, target: Target, dtype: str) -> None:
        self._target = target
        self._dtype = dtype
        self._element = np.dtype(dtype)
        self._lanes = target.isa.lanes(dtype)

    def configs(self, problem: GemmProblem) -> Iterator[GemmRecord]:
        isa = self._target.isa
        default = default_gemm_record(self._target)
        yield default
        if _is_vector_product(problem):
            return
        yield from (replace(default, mr=tile.rows, vectors=tile.vectors) for tile in isa.tiles[1:])
        yield from (replace(default, kc=kc) for kc in (isa.depth // 4, isa.depth // 2, isa.depth * 2))
        yield from (
            replace(default, block_bytes=size) for size in (isa.block_bytes // 2, isa.block_bytes * 2)
        )
        if self._target.threads > 1:
            yield replace(default, split="rows")

    def packing(self, record: PerfRecord) -> Hashable:
        assert isinstance(record, GemmRecord)
        return record.vectors

    def pack(self, b: Array, record: PerfRecord) -> Panels | None:
        assert isinstance(record, GemmRecord)
        return pack_floats(b, record.vectors * self._lanes) if b.shape[1] > 1 else None

    def add_steps(
        self, launch: NativeLaunch, problem: GemmProblem, packed: Panels | None, record: PerfRecord
    ) -> None:
        assert isinstance(record, GemmRecord)
        a, b = problem.a, problem.b
        if a.column_stride != 1 and not (problem.n == 1 and a.row_stride == 1):
            a = self._contiguous(launch, a, problem.batch, problem.m, problem.k)
        if packed is None and b.row_stride != 1 and (b.column_stride != 1 or problem.n == 1):
            b = self._contiguous(launch, b, problem.batch, problem.k, problem.n)
        problem = problem._replace(a=a, b=b)
        if packed is None and _is_vector_product(problem):
            self._add_vector_product(launch, problem)
            return
        if packed is None and problem.m >= _MANY_ROWS and not any(b.batch_strides):
            spec = Spec((problem.k, problem.n), self._element, (b.row_stride, b.column_stride))
            panels = add_panels(launch, self._target, View(b.address, spec), record.vectors * self._lanes)
            packed = Panels(panels.address, self._dtype, 8 * self._element.itemsize)
        if packed and (problem.m, problem.batch, problem.k % (packed.block or 1)) == (1, (), 0):
            self._add_row(launch, problem, packed, record.vectors)
        else:
            self._add_product(launch, problem, packed, record)

    def _contiguous(
        self, launch: NativeLaunch, source: Matrices, batch: tuple[int, ...], *sizes: int
    ) -> Matrices:
        own_batch = [size if stride else 1 for size, stride in zip(batch, source.batch_strides)]
        strides = (*source.batch_strides, source.row_stride, source.column_stride)
        view = View(source.address, Spec((*own_batch, *sizes), self._element, strides))
        return matrices(contiguous_copy(launch, self._target, view), batch)

    def _arguments(self, p: GemmProblem, packed: Panels | None, nr: int, **others: Any) -> list[Any]:
        ending, activation = ending_of(p.epilogue)
        axes = merged_axes(p.batch, [p.a.batch_strides, p.b.batch_strides])
        b_strides = (nr, round_up(p.k, packed.block or 1)) if packed else (p.b.row_stride, p.b.column_stride)
        words = (
            *(0, 0, activation_routine(self._target, self._dtype, activation)),
            *(p.a.address, packed.array if packed else p.b.address, p.c, ending, float(p.epilogue.alpha)),
            *(p.m, p.n, p.k, p.a.row_stride, *b_strides, 0, 0, 0, len(axes), sum(axes, ())),
        )
        return flat(Product._make(words)._replace(**others))

    def _add_row(self, launch: NativeLaunch, p: GemmProblem, packed: Panels, vectors: int) -> None:
        target, nr, group = self._target, vectors * self._lanes, 1 if packed.block else _ROW_SUMS // vectors
        nc = round_up(ceil_div(p.n, target.task_count(p.n * p.k // 4)), group * nr)
        function = target.routine("gemm.single_row", self._dtype, nr, packed.storage, group)
        launch.add(Step(function, self._arguments(p, packed, nr, nc=nc), ceil_div(p.n, nc)))
        launch.routine = f"gemm_{packed.storage.name}_1x{nr}_{target.isa.name}"

    def _add_product(
        self, launch: NativeLaunch, p: GemmProblem, packed: Panels | None, record: GemmRecord
    ) -> None:
        target, itemsize, nr = self._target, self._element.itemsize, record.vectors * self._lanes
        storage = packed.storage if packed else Storage(self._dtype, 8 * itemsize)
        kc, pack = round_up(ceil_div(p.k, ceil_div(p.k * itemsize, record.kc * 4)), storage.block or 1), 0
        if packed is None:
            in_place = p.b.column_stride == 1 and p.n % self._lanes == 0
            if in_place and p.m <= 2 * record.mr:
                kc = min(p.k, 32)  # too few rows to repay packing; shallow blocks read B nearly in order
            elif not in_place or p.k * abs(p.b.row_stride) * itemsize > _LEVEL_1_BYTES:
                order = "from_rows" if p.b.column_stride == 1 else "from_columns"
                pack = target.routine(f"packing.{order}", self._dtype, nr)
                kc = ceil_div(p.k, ceil_div(p.k * itemsize, record.kc * 2))
        mc, nc = self._blocks(p, record, kc, repacks=bool(pack))
        tile, operands = Tile(record.mr, record.vectors), () if packed else ("strided",)
        multiply = target.routine("microkernel.multiply", self._dtype, tile, *operands)
        arguments = self._arguments(p, packed, nr, multiply=multiply, pack=pack, mc=mc, nc=nc, kc=kc)
        tasks = prod(p.batch) * ceil_div(p.m, mc) * ceil_div(p.n, nc)
        scratch = kc * nr * itemsize if pack or storage.is_narrow else 0
        launch.add(Step(target.routine("gemm.product", self._dtype, nr, storage), arguments, tasks, scratch))
        launch.routine = f"gemm_{storage.name}_{record.mr}x{nr}_{target.isa.name}"

    def _blocks(self, p: GemmProblem, record: GemmRecord, kc: int, repacks: bool) -> tuple[int, int]:
        """MC and NC."""
        nr, threads, batches = record.vectors * self._lanes, self._target.threads, prod(p.batch)
        tiles, panels = ceil_div(p.m, record.mr), ceil_div(p.n, nr)
        wanted = self._target.task_count(batches * max(p.m, record.mr) * p.n * p.k // FMAS_PER_OPERATION)
        # Each further block of rows packs B again, which costs more than reading A from further away.
        limit = record.block_bytes * (2 if repacks else 1)
        down = ceil_div(p.m * kc * self._element.itemsize, limit)
        if record.split == "rows" or (p.m > 2 * p.n and not repacks):
            down = max(down, ceil_div(min(wanted, threads), batches))
        if down > 1 and batches == 1:
            down = round_up(down, threads)
        across = ceil_div(panels, ceil_div(panels, ceil_div(wanted, batches * down)))
        tasks = batches * down * across
        if tasks < wanted and (tasks % threads or p.n % (nr * across)):  # uneven shares, so cut the rows too
            down *= threads
        return ceil_div(tiles, down) * record.mr, ceil_div(panels, across) * nr

    def _add_vector_product(self, launch: NativeLaunch, p: GemmProblem) -> None:
        if p.n == 1:
            x, matrix, outputs, strides = p.b, p.a, p.m, (p.a.row_stride, p.a.column_stride)
        else:
            x, matrix, outputs, strides = p.a, p.b, p.n, (p.b.column_stride, p.b.row_stride)
        name, stride = ("dot_products", strides[0]) if strides[1] == 1 else ("weighted_rows", strides[1])
        batches = prod(p.batch)
        # Long rows stream best, so the threads get one part each, unless y would then fall out of cache.
        parts = ceil_div(
            min(self._target.task_count(batches * outputs * p.k // 2), self._target.threads), batches
        )
        per_task = min(round_up(ceil_div(outputs, parts), 16), 4096)
        axes = merged_axes(p.batch, [x.batch_strides, matrix.batch_strides])
        arguments = VectorProduct(
            x.address, matrix.address, p.c, outputs, p.k, stride, per_task, len(axes), sum(axes, ())
        )
        function = self._target.routine(f"gemv.{name}", self._dtype)
        launch.add(Step(function, arguments, batches * ceil_div(outputs, per_task)))
        launch.routine = f"gemv_{self._dtype}_{name}_{self._target.isa.name}"
        add_epilogue(launch, self._target, p.epilogue, result_of(p, self._element))


def _is_vector_product(p: GemmProblem) -> bool:
    return p.n == 1 or (p.m == 1 and not p.constant_b)


def matrices(view: View, batch: tuple[int, ...]) -> Matrices:
    """The view's last two axes, broadcast over `batch`. An axis of size 1 counts as contiguous."""
    assert not isinstance(view.address, np.ndarray)
    shape, strides = view.spec.shape, view.spec.strides
    outer = [0] * (len(batch) + 2 - len(shape)) + [0 if n == 1 else s for n, s in zip(shape[:-2], strides)]
    row_stride, column_stride = (1 if n == 1 else s for n, s in zip(shape[-2:], strides[-2:]))
    return Matrices(view.address, row_stride, column_stride, tuple(outer))


def result_of(p: GemmProblem, dtype: DType) -> View:
    return View(p.c, Spec((prod(p.batch) * p.m, p.n), dtype))
