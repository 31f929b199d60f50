"""Tree ensembles."""

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.ops import Forest
from kernelbay_ref.scores import outputs_of
from kernelbay_ref.tables import TableReference

_COMPARISONS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_COMBINE = {"SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
_WALKS_AT_ONCE = 2**18


class Trees(TableReference):
    """Walks many rows down all the trees together, a level at a time."""

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Forest:
        return Forest.of(self.op, call.attributes)

    def compute(self, forest: Forest, x: Array) -> list[Array]:
        rows = np.atleast_2d(x.astype(np.float32) if x.dtype.kind == "i" else x)
        # The least or greatest of no weights is NaN until the end.
        sums = np.full((len(rows), len(forest.scoring.base)), 0.0 if forest.combine == "SUM" else np.nan)
        step = _WALKS_AT_ONCE // max(len(forest.roots), 1) + 1
        for start in range(0, len(rows), step):
            _add_votes(forest, rows[start : start + step], sums[start : start + step])
        if forest.combine != "SUM":
            sums[np.isnan(sums)] = 0
        return outputs_of(
            sums, forest.scoring, x.dtype if self.op == "TreeEnsemble" else np.dtype(np.float32)
        )


def _leaves(forest: Forest, rows: Array, row: Array, node: Array) -> Array:
    """Where the walks end that start with these row numbers at these nodes."""
    is_branch = ~forest.has_mode("LEAF")
    comparisons = {compare: forest.has_mode(name) for name, compare in _COMPARISONS.items()}
    tests_set = forest.has_mode("BRANCH_MEMBER")
    walking = np.flatnonzero(is_branch[node])
    while len(walking):
        at = node[walking]
        values, holds = rows[row[walking], forest.feature[at]].astype(np.float64), np.zeros(len(at), bool)
        for compare, has_mode in comparisons.items():
            compare(values, forest.threshold[at], out=holds, where=has_mode[at])
        for position in np.flatnonzero(tests_set[at]):
            holds[position] = values[position] in forest.members[at[position]]
        holds = np.where(np.isnan(values), forest.missing_is_true[at], holds)
        node[walking] = np.where(holds, forest.if_true[at], forest.if_false[at])
        walking = walking[is_branch[node[walking]]]
    return node


def _add_votes(forest: Forest, rows: Array, sums: Array) -> None:
    row, votes = np.repeat(np.arange(len(rows)), len(forest.roots)), forest.votes
    node = _leaves(forest, rows, row, np.tile(forest.roots, len(rows)))
    first = votes.leaf.searchsorted(node)
    counts = votes.leaf.searchsorted(node, side="right") - first
    # The votes of one leaf after those of another: its first vote, and then so many more.
    vote = np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    _COMBINE[forest.combine].at(sums, (np.repeat(row, counts), votes.target[vote]), votes.weight[vote])


tree_ensemble = Trees("TreeEnsemble")
tree_ensemble_regressor = Trees("TreeEnsembleRegressor")
tree_ensemble_classifier = Trees("TreeEnsembleClassifier")
