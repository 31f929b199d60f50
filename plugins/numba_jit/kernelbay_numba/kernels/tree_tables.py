"""A forest as tables in which every node makes the same test, so that a walk needs no branches.

A feature is first turned into a key: an unsigned integer as wide as the float, which sorts as the float does.
A NaN becomes the least key or the greatest, which no number has. Each way of reading a feature, with its NaNs
low or high, is a column of keys. Every test of ONNX is then made of splits, which go to their second child if
`key > limit`, and otherwise to their first. A test of order is one split, and a set is a search tree of them.

Two siblings share a record of eight words, with their fields interleaved, so the second lies one word after
the first and a step is `node = first_child[node] + (key > limit[node])`. A leaf is its own first child and
has the greatest limit, so a walk that has arrived stays where it is.
"""

from typing import NamedTuple

import numpy as np

from kernelbay import Array
from kernelbay.native import aligned_empty
from kernelbay.ops import DType, Forest, round_up

WALKS = 8
"""The walks that advance together, each in a register. One alone would only wait for its loads."""
COLUMN, LIMIT, FIRST_CHILD, VOTES = 0, 2, 4, 6
"""Where a node's fields lie after its position. A column is counted in keys, of which it has `WALKS`."""
_RECORD = 8
DENSE_LANES = 4


class Leaves(NamedTuple):
    """The weights, in float64. A leaf's `VOTES` field is the position of its first."""

    kind: str
    """The kind "dense" has a row of weights for each leaf, and "single" is that for one target.

    In the kind "sparse", each weight is followed by a word: twice its target, plus 1 if the leaf has more.
    """
    table: Array
    sum_stride: int


class TreeTables(NamedTuple):
    nodes: Array
    roots: Array
    """Their positions. Trees with no weight fill them up to a multiple of `WALKS`."""
    trees: int
    columns: Array
    """For each, the feature and then the key of its NaNs."""
    leaves: Leaves


def tree_tables(forest: Forest, dtype: DType) -> TreeTables:
    """The tables for features that are compared as `dtype`, which is float32 or float64."""
    splits = _Splits(forest, dtype)
    branches = np.flatnonzero(splits.is_split)
    blank_leaf = len(splits.is_split)  # one more node, which has no weight
    node_count, word = blank_leaf + 1, splits.limit.dtype
    leaves, first_vote = _leaves(forest, node_count)

    readings = 2 * splits.feature[branches] + splits.nan_is_high[branches]
    distinct_readings, column_of_branch = np.unique(readings, return_inverse=True)
    features, nan_is_high = np.divmod(distinct_readings, 2)
    nan_keys = np.where(nan_is_high, -1, 0)  # -1 has all its bits set, in a word of either width

    # Record n holds the children of branch n, and the roots follow. A shared child is simply written twice.
    roots = np.pad(forest.roots, (0, -len(forest.roots) % WALKS), constant_values=blank_leaf)
    children = np.stack([splits.first[branches], splits.second[branches]], axis=1)
    siblings = np.concatenate([children, roots.reshape(-1, 2)])
    positions = np.arange(len(siblings))[:, None] * _RECORD + [0, 1]
    branch_numbers = np.full(node_count, -1)
    branch_numbers[branches] = np.arange(len(branches))
    is_branch = branch_numbers[siblings] >= 0
    numbers = branch_numbers[siblings][is_branch]

    # Every node is first written as a leaf, and then the branches are filled in.
    nodes = aligned_empty((len(siblings), _RECORD), word)
    column, limit, first_child, votes = (nodes[:, at : at + 2] for at in (COLUMN, LIMIT, FIRST_CHILD, VOTES))
    column[...] = 0
    limit[...] = np.iinfo(word).max
    first_child[...] = positions
    votes[...] = first_vote[siblings]
    column[is_branch] = column_of_branch[numbers] * WALKS
    limit[is_branch] = splits.limit[branches[numbers]]
    first_child[is_branch] = numbers * _RECORD
    return TreeTables(
        nodes=nodes,
        roots=positions[len(children) :].ravel().copy(),
        trees=len(forest.roots),
        columns=np.stack([features, nan_keys], axis=1).astype(np.int64),
        leaves=leaves,
    )


def _keys(numbers: Array) -> Array:
    """Negative floats sort backwards by their bits, so those are flipped. Both zeros get one key."""
    bits = (numbers + 0).view(f"u{numbers.itemsize}")
    sign = bits.dtype.type(1 << (8 * numbers.itemsize - 1))
    return np.where(bits & sign, ~bits, bits | sign)


class _Splits:
    """The forest's nodes, and after them those that its sets need. Each array has an entry for each."""

    def __init__(self, forest: Forest, dtype: DType) -> None:
        with np.errstate(over="ignore"):
            nearest = forest.threshold.astype(dtype)
        # The limit is the greatest key that lies on the low side of the threshold.
        equal_is_high = forest.has_mode("BRANCH_LT", "BRANCH_GTE")
        nearest_is_high = np.where(equal_is_high, nearest >= forest.threshold, nearest > forest.threshold)
        limit = _keys(nearest)
        limit[nearest_is_high] -= 1
        true_is_high = forest.has_mode("BRANCH_GT", "BRANCH_GTE")
        # Nothing is ordered with a NaN, so such a threshold sends every number to the false side.
        is_unordered = np.isnan(forest.threshold)
        limit[is_unordered] = 0
        true_is_high[is_unordered] = False

        self.is_split = ~forest.has_mode("LEAF")
        self.feature = forest.feature
        self.nan_is_high = forest.missing_is_true == true_is_high
        self.limit = limit
        self.first = np.where(true_is_high, forest.if_false, forest.if_true)
        self.second = np.where(true_is_high, forest.if_true, forest.if_false)
        self._added: list[tuple[int, int, int, int]] = []
        """For each new split: the node that it is a part of, its limit and its children."""
        self._expand_sets(forest, dtype)

    def _expand_sets(self, forest: Forest, dtype: DType) -> None:
        """Equality is membership of a set of one. Ranges of keys lie inside and outside a set in turn."""
        is_negated, below_nan = forest.has_mode("BRANCH_NEQ"), int(np.iinfo(self.limit.dtype).max) - 1
        for node in np.flatnonzero(forest.has_mode("BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")).tolist():
            members = forest.members.get(node, forest.threshold[node : node + 1])
            with np.errstate(over="ignore"):
                rounded = members.astype(dtype)
            keys = sorted(set(_keys(rounded[rounded == members]).tolist()))
            if_true, if_false = int(forest.if_true[node]), int(forest.if_false[node])
            inside, outside = (if_false, if_true) if is_negated[node] else (if_true, if_false)
            limits = [limit for key in keys for limit in (key - 1, key)]
            ends = [outside, inside] * len(keys) + [outside]
            if_missing = if_true if forest.missing_is_true[node] else if_false
            if if_missing != outside or not keys:
                limits.append(below_nan)
                ends.append(if_missing)
            self.limit[node], self.first[node], self.second[node] = self._search(node, limits, ends)
            self.nan_is_high[node] = True
        if self._added:
            origins, limits_added, firsts, seconds = zip(*self._added)
            self.is_split = np.pad(self.is_split, (0, len(origins)), constant_values=True)
            self.nan_is_high = np.pad(self.nan_is_high, (0, len(origins)), constant_values=True)
            self.feature = np.append(self.feature, self.feature[list(origins)])
            self.limit = np.append(self.limit, np.array(limits_added, self.limit.dtype))
            self.first, self.second = np.append(self.first, firsts), np.append(self.second, seconds)

    def _search(self, origin: int, limits: list[int], ends: list[int]) -> tuple[int, int, int]:
        """The limit and children of a split that leads to the end for the range in which a key lies."""
        middle, children = len(limits) // 2, []
        low = limits[:middle], ends[: middle + 1]
        high = limits[middle + 1 :], ends[middle + 1 :]
        for side_limits, side_ends in (low, high):
            if side_limits:
                self._added.append((origin, *self._search(origin, side_limits, side_ends)))
                children.append(len(self.limit) + len(self._added) - 1)
            else:
                children.append(side_ends[0])
        return limits[middle], children[0], children[1]


def _leaves(forest: Forest, nodes: int) -> tuple[Leaves, Array]:
    """The weights, and where those of each node start. A node with none gets one that changes nothing.

    The leaves of a random forest have few distinct weights. Stored once each, those stay in cache.
    """
    (leaf, target, weight), targets = forest.votes, len(forest.scoring.base)
    is_sum = forest.combine == "SUM"
    if is_sum and targets == 1:
        distinct, first_vote = np.unique(np.bincount(leaf, weight, nodes), return_inverse=True)
        return Leaves("single", distinct.astype(np.float64), sum_stride=1), first_vote
    if is_sum:  # exporters list every class at each leaf, and most with no weight
        leaf, target, weight = leaf[weight != 0], target[weight != 0], weight[weight != 0]
    weighted, starts, numbers = np.unique(leaf, return_index=True, return_inverse=True)
    first_vote = np.zeros(nodes, np.int64)
    stride = round_up(targets, DENSE_LANES)
    # A row costs as much as a weight for each of its vectors, but its length never surprises the processor.
    is_dense = len(weight) > max(1.1, stride / DENSE_LANES / 2) * len(weighted)
    if is_sum and is_dense:
        rows = aligned_empty((1 + len(weighted), stride), np.dtype(np.float64))
        rows[...] = 0
        np.add.at(rows, (1 + numbers, target), weight)
        first_vote[weighted] = (1 + np.arange(len(weighted))) * stride
        return Leaves("dense", rows, stride), first_vote
    has_more = np.append(leaf[1:] == leaf[:-1], False)[: len(leaf)]
    if not has_more.any():
        _, weight_numbers = np.unique(weight, return_inverse=True)
        _, kept, starts = np.unique(weight_numbers * targets + target, return_index=True, return_inverse=True)
        weight, target, has_more = weight[kept], target[kept], has_more[kept]
    pairs = np.zeros((1 + len(weight), 2))
    pairs[0, 0] = 0.0 if is_sum else np.nan
    pairs[1:, 0] = weight
    pairs.view(np.int64)[1:, 1] = 2 * target + has_more
    first_vote[weighted] = 2 * (1 + starts)
    return Leaves("sparse", pairs, targets), first_vote
