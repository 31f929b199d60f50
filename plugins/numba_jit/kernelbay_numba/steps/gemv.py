"""Products of a matrix and a vector, where nothing is packed."""

from math import prod
from typing import NamedTuple

from kernelbay.native import GemmProblem, NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.arguments import Elements, Table, Word
from kernelbay_numba.steps.walk import axis_table, merged_axes
from kernelbay_numba.target import Target

_OUTPUT_MULTIPLE = 16
_MOST_OUTPUTS_PER_TASK = 4096


class GemvArguments(NamedTuple):
    """y[batch, outputs] = matrix · x."""

    x: Elements
    matrix: Elements
    y: Elements
    outputs: Word
    depth: Word
    stride: Word
    """The matrix's stride along the axis that is not contiguous, in elements."""
    outputs_per_task: Word
    batch_axes: Word
    table: Table
    """For each batch axis, its size and the strides of x and of the matrix."""


def add_gemv(launch: NativeLaunch, target: Target, dtype: str, problem: GemmProblem) -> None:
    """Multiply, without the epilogue, where the problem's m or n is 1."""
    if problem.n == 1:
        x, matrix = problem.b, problem.a
        outputs = problem.m
        output_stride, depth_stride = matrix.row_stride, matrix.column_stride
    else:
        x, matrix = problem.a, problem.b
        outputs = problem.n
        output_stride, depth_stride = matrix.column_stride, matrix.row_stride
    routine = "dot_products" if depth_stride == 1 else "weighted_rows"

    # Long rows stream best, so the threads get one part each, unless y would then fall out of cache.
    batches = prod(problem.batch)
    wanted_tasks = min(target.task_count(batches * outputs * problem.k // 2), target.threads)
    parts = ceil_div(wanted_tasks, batches)
    per_task = min(round_up(ceil_div(outputs, parts), _OUTPUT_MULTIPLE), _MOST_OUTPUTS_PER_TASK)

    axes = merged_axes(problem.batch, [x.batch_strides, matrix.batch_strides])
    arguments = GemvArguments(
        x=x.address,
        matrix=matrix.address,
        y=problem.c,
        outputs=outputs,
        depth=problem.k,
        stride=output_stride if depth_stride == 1 else depth_stride,
        outputs_per_task=per_task,
        batch_axes=len(axes),
        table=axis_table(axes),
    )
    function = target.routine(f"gemv.{routine}", dtype)
    launch.add(Step(function, arguments, tasks=batches * ceil_div(outputs, per_task)))
    launch.routine = f"gemv_{dtype}_{routine}_{target.isa.name}"
