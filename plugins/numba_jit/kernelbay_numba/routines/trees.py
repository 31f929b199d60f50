"""Walking a tree ensemble. `kernels/tree_tables.py` describes the tables.

Each row's weights are combined in the order of the trees, in float64. So its result is the same however the
rows are batched, and whichever thread gets it.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from math import nan

from kernelbay.native import CACHE_LINE
from kernelbay_numba.kernels.tree_tables import COLUMN, DENSE_LANES, FIRST_CHILD, LIMIT, VOTES, WALKS
from kernelbay_numba.kernels.trees import TreeArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    emitted_step,
    loop,
    pointer_at,
    prefetch,
    repeated,
    select,
    when,
)
from kernelbay_numba.simd.memory import keep_order
from kernelbay_numba.toolkit import InstructionSet

_STEPS_PER_TEST = 2
"""Steps between two looks at whether every walk has arrived. A look costs half as much as a step."""


def walk(isa: InstructionSet, dtype: str, leaves: str, combine: str) -> Routine:
    word = "uint64" if dtype == "float64" else "uint32"

    def walk_rows(arguments: TreeArguments, task: Value, scratch: Ref) -> None:
        first = task * arguments.rows_per_task
        rows = at_most(arguments.rows_per_task, arguments.rows - first)
        grouped = rows - rows % WALKS
        x, sums = (
            pointer_at(arguments.x, dtype) + first * arguments.features,
            arguments.sums + first * arguments.sum_stride,
        )
        nodes, keys = pointer_at(arguments.nodes, word), pointer_at(scratch, word)
        for position in loop(0, rows * arguments.sum_stride):
            sums[position] = 0.0 if combine == "SUM" else nan

        def vote(leaf: Value, row: Value) -> None:
            votes = arguments.leaves + (nodes + leaf)[VOTES]
            _add_votes(
                votes,
                sums + (row if leaves == "single" else row * arguments.sum_stride),
                arguments.sum_stride,
                leaves,
                combine,
            )

        # A group's keys are [column, row of the group], so that each walk's lie at a fixed distance.
        for row in loop(0, grouped):
            group, member = row - row % WALKS, row % WALKS
            _write_keys(
                arguments, x + row * arguments.features, keys + group * arguments.column_count + member
            )
        for tree in loop(0, select(grouped > 0, arguments.trees, 0)):
            next_root = nodes + arguments.roots[at_most(tree + 1, arguments.trees - 1)]
            ahead = Variable((nodes + next_root[FIRST_CHILD]).address)  # a tree's records follow its first
            for group in loop(0, grouped, WALKS):
                for _ in loop(0, arguments.lines_ahead):
                    prefetch(ahead.value, level=2)
                    ahead.value += CACHE_LINE
                own_keys = [keys + group * arguments.column_count + member for member in range(WALKS)]
                for n, leaf in enumerate(_descend(nodes, [arguments.roots[tree]] * WALKS, own_keys)):
                    vote(leaf, group + n)

        for row in loop(grouped, rows):
            _write_keys(arguments, x + row * arguments.features, keys)
            for tree in loop(0, arguments.trees, WALKS):
                for leaf in _descend(
                    nodes, [arguments.roots[tree + n] for n in range(WALKS)], [keys] * WALKS
                ):
                    vote(leaf, row)

        if combine != "SUM":
            for position in loop(0, rows * arguments.sum_stride):
                with when(sums[position] != sums[position]):
                    sums[position] = 0.0

    return emitted_step(TreeArguments, "float64", walk_rows)


def _write_keys(arguments: TreeArguments, row: Ref, keys: Ref) -> None:
    width = 8 * keys.itemsize
    for column in loop(0, arguments.column_count):
        feature, nan_key = arguments.columns[2 * column], arguments.columns[2 * column + 1]
        number = row[feature].to(f"float{width}") + 0.0  # which turns -0 into 0
        bits = number.bits_as(f"int{width}")
        # A negative float has all its bits flipped, and any other only its sign.
        flipped = (bits >> (width - 1)) | -(2 ** (width - 1))
        keys[column * WALKS] = select(number == number, bits ^ flipped, nan_key)


def _descend(nodes: Ref, starts: Sequence[Value], keys: Sequence[Ref]) -> list[Value]:
    """The leaves that some walks arrive at, each from its own node and with its own keys."""
    walks = [Variable(start.to(nodes.kind.element)) for start in starts]
    with repeated() as goes_on:
        for _ in range(_STEPS_PER_TEST):
            for position, own_keys in zip(walks, keys):
                node = nodes + position.value
                is_high = own_keys[node[COLUMN]] > node[LIMIT]
                position.value = node[FIRST_CHILD] + is_high
                keep_order()  # or LLVM gathers the walks' loads, and spills the walks to make room
        limits = reduce(operator.and_, ((nodes + position.value)[LIMIT] for position in walks))
        goes_on.value = limits != -1
        keep_order()
    return [position.value for position in walks]


def _add_votes(votes: Ref, sums: Ref, stride: Value, leaves: str, combine: str) -> None:
    if leaves == "single":
        sums[0] += votes[0]
    elif leaves == "dense":
        for start in loop(0, stride, DENSE_LANES):
            (sums + start).store((sums + start).load(DENSE_LANES) + (votes + start).load(DENSE_LANES))
    else:
        vote = Variable(votes)
        with repeated() as goes_on:
            weight, note = vote.value[0], pointer_at(vote.value, "int64")[1]
            sums[note >> 1] = _combined(sums[note >> 1], weight, combine)
            vote.value += 2
            goes_on.value = (note & 1) != 0


def _combined(so_far: Value, weight: Value, combine: str) -> Value:
    """The least or greatest of no weights is NaN until the end."""
    if combine == "SUM":
        total: Value = so_far + weight
        return total
    is_further = weight < so_far if combine == "MIN" else weight > so_far
    return select(is_further | (so_far != so_far), weight, so_far)
