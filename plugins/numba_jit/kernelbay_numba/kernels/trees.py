"""Tree ensembles. The trees are data for one routine, in the tables that `tree_tables.py` describes."""

from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import CACHE_LINE, Address, NativeLaunch, Step
from kernelbay.ops import Forest, Scoring, ceil_div, round_up
from kernelbay_numba.kernels.tree_tables import WALKS, TreeTables, tree_tables
from kernelbay_numba.steps.scores import FEATURE_DTYPES, add_scores, declines_text, rows_of
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, InstructionSet, Word, Words

# A task takes its rows down one tree after another. While the trees stay in the level 2 cache, the rows' keys
# should stay in level 1. A larger forest is fetched anew by each task, so there the more rows the better.
_SMALL_FOREST = 512 * 1024
_KEY_BYTES, _KEY_BYTES_OF_LARGE_FORESTS = 32 * 1024, 256 * 1024
_MOST_ROWS = 2048
_LEAST_ROWS = 4 * WALKS
_MOST_LINES_AHEAD = 16
_WALK_COST = 30  # in simple operations on an element of a vector


class TreeArguments(NamedTuple):
    x: Elements
    features: Word
    rows: Word
    rows_per_task: Word
    nodes: Elements
    roots: Words
    trees: Word
    lines_ahead: Word
    columns: Words
    column_count: Word
    leaves: Elements
    sums: Elements
    sum_stride: Word


class PackedForest(NamedTuple):
    tables: TreeTables
    combine: str
    scoring: Scoring


class Trees(NumbaKernel):
    """Walks eight rows down a tree at once, or one row down eight trees, without branches."""

    name = "walk"
    contiguous = True

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        super().__init__(op, isa)
        self.dtypes = ("float32", "float64") if self.op == "TreeEnsemble" else FEATURE_DTYPES

    def declines(self, call: Call) -> str | None:
        return declines_text(call)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> PackedForest:
        forest = Forest.of(self.op, call.attributes)
        compared_as = np.dtype("float64" if call.dtype == "float64" else "float32")
        return PackedForest(tree_tables(forest, compared_as), forest.combine, forest.scoring)

    def reshape(
        self, call: Call, prepared: PackedForest, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch, target, rows, tables = NativeLaunch(), self.target(context), rows_of(call), prepared.tables
        if rows == 0:
            return launch
        # A leaf reads column 0 too, so there is room for one even if no node tests anything.
        key_bytes_per_row = max(len(tables.columns), 1) * tables.nodes.itemsize
        is_large = tables.nodes.nbytes + tables.leaves.table.nbytes > _SMALL_FOREST
        fitting = (_KEY_BYTES_OF_LARGE_FORESTS if is_large else _KEY_BYTES) // key_bytes_per_row
        tasks = ceil_div(rows, min(max(fitting, _LEAST_ROWS), _MOST_ROWS))
        if target.task_count(rows * tables.trees * _WALK_COST) > 1:
            tasks = round_up(tasks, target.threads)
        rows_per_task = round_up(ceil_div(rows, tasks), WALKS)
        # The next tree is fetched in equal parts, one with each group of rows.
        tree_lines = ceil_div(tables.nodes.nbytes, CACHE_LINE * max(tables.trees, 1)) if is_large else 0
        lines_ahead = min(ceil_div(tree_lines * WALKS, rows_per_task), _MOST_LINES_AHEAD)
        stride = tables.leaves.sum_stride
        sums = launch.reserve(8 * rows * stride)
        arguments = TreeArguments(
            x=Address.input(0),
            features=call.input(0).shape[-1],
            rows=rows,
            rows_per_task=rows_per_task,
            nodes=tables.nodes,
            roots=tables.roots,
            trees=tables.trees,
            lines_ahead=lines_ahead,
            columns=tables.columns,
            column_count=len(tables.columns),
            leaves=tables.leaves.table,
            sums=sums,
            sum_stride=stride,
        )
        function = target.routine("trees.walk", call.dtype, tables.leaves.kind, prepared.combine)
        launch.add(
            Step(function, arguments, ceil_div(rows, rows_per_task), rows_per_task * key_bytes_per_row)
        )
        add_scores(launch, target, call, prepared.scoring, sums, stride)
        return launch
