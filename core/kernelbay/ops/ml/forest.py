"""A tree ensemble in one form, whichever of ONNX's three operators encodes it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelbay.errors import ArgumentError
from kernelbay.ops.ml.scoring import TRANSFORMS, Scoring, class_labels, no_base, scoring_of_pair
from kernelbay.ops.ml.tables import Attributes, doubles, floats, integers, require_length
from kernelbay.tensors import Array

MODES = (
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
    "LEAF",
)
"""What a node tests, in the order by which TreeEnsemble numbers them. Its leaves have no such number."""
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_MEMBER, _LEAF = MODES.index("BRANCH_MEMBER"), MODES.index("LEAF")


class Votes(NamedTuple):
    """The weights of all leaves, sorted by leaf. A leaf has any number of them."""

    leaf: Array
    target: Array
    weight: Array


class Forest(NamedTuple):
    """Nodes are numbered through all the trees, and each array that describes them has an entry for each.

    Every number here lies inside the table that it points into, and every path ends at a leaf. Branches may
    share a child. An integer feature is rounded to float32, and then it is compared exactly.
    """

    roots: Array
    mode: Array
    """A position in `MODES`."""
    feature: Array
    threshold: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    """Whether a NaN goes to `if_true`, whatever the mode."""
    members: dict[int, Array]
    """The set of each node whose mode is BRANCH_MEMBER."""
    votes: Votes
    combine: str
    """How the weights for one target are combined: SUM, MIN or MAX. A target with no weight gets 0."""
    scoring: Scoring

    @classmethod
    def of(cls, operator: str, attributes: Attributes) -> "Forest":
        """Raises an `ArgumentError` if the attributes do not describe sound trees."""
        if operator == "TreeEnsemble":
            return _from_positions(attributes)
        return _from_identifiers(operator, attributes)

    def has_mode(self, *names: str) -> Array:
        """For each node, whether its mode is one of these, which are named as in ONNX."""
        return np.isin(self.mode, [MODES.index(name) for name in names], kind="table")


def features_read(attributes: Attributes) -> int:
    """The least width of an input. What a leaf names as its feature means nothing."""
    features = integers(attributes, "nodes_featureids")
    modes = attributes["nodes_modes"]
    if modes is not None and modes.dtype.kind in "UO":
        features = features[modes.ravel() != "LEAF"]
    return int(features.max(initial=-1)) + 1


def too_few_features(needed: int, given: int) -> str:
    return f"the trees read feature {needed - 1}, so X needs at least {needed} columns, but it has {given}"


def forest_scoring(operator: str, attributes: Attributes) -> Scoring:
    """All that the outputs' shapes depend on. Averaging needs the count of trees, which `Forest` adds."""
    if operator == "TreeEnsembleClassifier":
        return _classifier_scoring(attributes)
    base = no_base("n_targets", attributes["n_targets"])
    if operator == "TreeEnsemble":
        return Scoring(base, TRANSFORMS[attributes["post_transform"]])
    if len(given := _list_or_tensor(attributes, "base_values")):
        require_length("base_values", given, len(base), "one for each target")
        base = given
    return Scoring(base, attributes["post_transform"])


def _classifier_scoring(attributes: Attributes) -> Scoring:
    labels, transform = class_labels(attributes, "classlabels_int64s"), attributes["post_transform"]
    given, base = _list_or_tensor(attributes, "base_values"), np.zeros(len(labels))
    is_binary = len(labels) == 2
    if len(given) and not (is_binary and len(given) == 1):
        require_length("base_values", given, len(labels), "one for each class")
    base[: len(given)] = given
    classes = integers(attributes, "class_ids")
    if not is_binary or len(classes) == 0 or classes.min() != classes.max():
        return Scoring(base, transform, labels=labels)
    # The leaves weigh only one of two classes. A forest's weights are then shares of a probability, while
    # a boosted model's add up to a margin. Nothing but their signs tells the two apart.
    is_probability = transform != "LOGISTIC" and (_list_or_tensor(attributes, "class_weights") >= 0).all()
    threshold, total = (0.5, 1.0) if is_probability else (0.0, 0.0)
    if classes[0] == 0:
        return scoring_of_pair(base[:1], transform, labels, threshold, total)
    return Scoring(base, transform, labels=labels, threshold=threshold)


def _list_or_tensor(attributes: Attributes, name: str) -> Array:
    """Version 3 lets a file give these numbers as a tensor instead, which may be in double precision."""
    listed, tensor = floats(attributes, name), doubles(attributes, f"{name}_as_tensor")
    if len(listed) and len(tensor):
        raise ArgumentError(f"takes either {name} or {name}_as_tensor, got both")
    return tensor if len(tensor) else listed.astype(np.float64)


def _from_identifiers(operator: str, attributes: Attributes) -> Forest:
    """TreeEnsembleRegressor and TreeEnsembleClassifier name a node by its tree's id and its own."""
    trees, nodes = integers(attributes, "nodes_treeids"), integers(attributes, "nodes_nodeids")
    count = len(trees)
    require_length("nodes_nodeids", nodes, count, "one for each of nodes_treeids")
    mode = _modes_by_name(attributes["nodes_modes"], count)
    threshold = _list_or_tensor(attributes, "nodes_values")
    require_length("nodes_values", threshold, count, "one for each node")
    directory = _Directory(trees, nodes)
    branches = np.flatnonzero(mode != _LEAF)

    def children(name: str) -> Array:
        positions = np.arange(count)
        wanted = _node_column(attributes, name, count)[branches]
        positions[branches] = directory.find(trees[branches], wanted, name)
        return positions

    if_true, if_false = children("nodes_truenodeids"), children("nodes_falsenodeids")
    is_child = np.zeros(count, bool)
    is_child[if_true[branches]] = is_child[if_false[branches]] = True
    parentless = np.flatnonzero(~is_child)
    _, first_of_each_tree = np.unique(trees[parentless], return_index=True)

    prefix = "class" if operator == "TreeEnsembleClassifier" else "target"
    votes = _votes_by_identifier(attributes, prefix, directory)
    forest = Forest(
        roots=np.sort(parentless[first_of_each_tree]),
        mode=mode,
        feature=_node_column(attributes, "nodes_featureids", count),
        threshold=threshold,
        if_true=if_true,
        if_false=if_false,
        missing_is_true=_missing_is_true(attributes, count),
        members={},
        votes=votes,
        combine=attributes.get("aggregate_function", "SUM"),
        scoring=forest_scoring(operator, attributes),
    )
    return _checked(forest, f"{prefix}_ids", lambda node: f"node {nodes[node]} of tree {trees[node]}")


class _Directory:
    """Finds the positions of nodes from the ids of their trees and their own."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self._trees, self._nodes = trees, nodes
        self._tree_ids, self._node_ids = np.unique(trees), np.unique(nodes)
        keys = self._keys(trees, nodes)
        self._order = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._order]
        repeated = self._order[1:][np.diff(self._sorted_keys) == 0]
        if len(repeated):
            raise ArgumentError(f"tree {trees[repeated[0]]} has two nodes with the id {nodes[repeated[0]]}")

    def _keys(self, trees: Array, nodes: Array) -> Array:
        """Ids may be any integers, so they are ranked before they are combined."""
        return self._tree_ids.searchsorted(trees) * len(self._node_ids) + self._node_ids.searchsorted(nodes)

    def find(self, trees: Array, nodes: Array, attribute: str) -> Array:
        if len(self._order):
            positions = self._order.take(
                self._sorted_keys.searchsorted(self._keys(trees, nodes)), mode="clip"
            )
            is_missing = (self._trees[positions] != trees) | (self._nodes[positions] != nodes)
        else:
            positions, is_missing = np.zeros(0, np.int64), np.ones(len(trees), bool)
        if is_missing.any():
            first = is_missing.argmax()
            raise ArgumentError(
                f"attribute {attribute!r} names node {nodes[first]} of tree {trees[first]}, "
                "which does not exist"
            )
        return positions


def _modes_by_name(given: Array | None, count: int) -> Array:
    names = np.zeros(0, str) if given is None else given.ravel().astype(str, copy=False)
    require_length("nodes_modes", names, count, "one for each node")
    allowed = [name for name in MODES if name != "BRANCH_MEMBER"]
    modes = np.full(count, -1)
    for name in allowed:
        modes[names == name] = MODES.index(name)
    if (modes < 0).any():
        raise ArgumentError(
            f"attribute 'nodes_modes' takes {', '.join(allowed)}, got {str(names[modes.argmin()])!r}"
        )
    return modes


def _votes_by_identifier(attributes: Attributes, prefix: str, directory: _Directory) -> Votes:
    trees, nodes = integers(attributes, f"{prefix}_treeids"), integers(attributes, f"{prefix}_nodeids")
    targets, weights = integers(attributes, f"{prefix}_ids"), _list_or_tensor(attributes, f"{prefix}_weights")
    for name, table in {"nodeids": nodes, "ids": targets, "weights": weights}.items():
        require_length(f"{prefix}_{name}", table, len(trees), f"one for each of {prefix}_treeids")
    return Votes(leaf=directory.find(trees, nodes, f"{prefix}_nodeids"), target=targets, weight=weights)


def _from_positions(attributes: Attributes) -> Forest:
    """TreeEnsemble lists branches and leaves apart. Here the leaves are numbered after the branches."""
    mode = integers(attributes, "nodes_modes")
    _require_below("nodes_modes", mode, _LEAF, "modes")
    branches = len(mode)
    targets, weights = integers(attributes, "leaf_targetids"), doubles(attributes, "leaf_weights")
    require_length("leaf_weights", weights, len(targets), "one for each of leaf_targetids")
    leaves = branches + np.arange(len(targets))
    threshold = doubles(attributes, "nodes_splits")
    require_length("nodes_splits", threshold, branches, "one for each node")
    roots = integers(attributes, "tree_roots")
    _require_below("tree_roots", roots, branches, "nodes")

    def children(side: str) -> Array:
        name = f"nodes_{side}nodeids"
        positions = _node_column(attributes, name, branches)
        is_leaf = _node_column(attributes, f"nodes_{side}leafs", branches) != 0
        _require_below(name, positions[is_leaf], len(leaves), "leaves")
        _require_below(name, positions[~is_leaf], branches, "nodes")
        return np.concatenate([np.where(is_leaf, branches + positions, positions), leaves])

    def with_leaves(column: Array, value: int = 0) -> Array:
        return np.pad(column, (0, len(leaves)), constant_values=value)

    forest = Forest(
        roots=roots,
        mode=with_leaves(mode, _LEAF),
        feature=with_leaves(_node_column(attributes, "nodes_featureids", branches)),
        threshold=with_leaves(threshold),
        if_true=children("true"),
        if_false=children("false"),
        missing_is_true=with_leaves(_missing_is_true(attributes, branches)),
        members=_member_sets(doubles(attributes, "membership_values"), np.flatnonzero(mode == _MEMBER)),
        votes=Votes(leaf=leaves, target=targets, weight=weights),
        combine=AGGREGATES[attributes["aggregate_function"]],
        scoring=forest_scoring("TreeEnsemble", attributes),
    )
    return _checked(forest, "leaf_targetids", lambda node: f"node {node}")


def _member_sets(values: Array, nodes: Array) -> dict[int, Array]:
    """Each set ends with a NaN, which the last may leave out."""
    ends = np.flatnonzero(np.isnan(values)).tolist()
    if len(values) and not np.isnan(values[-1]):
        ends.append(len(values))
    if len(ends) != len(nodes):
        raise ArgumentError(
            f"attribute 'membership_values' has {len(ends)} sets, but {len(nodes)} nodes test membership"
        )
    starts = [0, *(end + 1 for end in ends)]
    return {node: values[start:end] for node, start, end in zip(nodes.tolist(), starts, ends)}


def _node_column(attributes: Attributes, name: str, count: int) -> Array:
    column = integers(attributes, name)
    require_length(name, column, count, "one for each node")
    return column


def _missing_is_true(attributes: Attributes, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    if len(integers(attributes, name)) == 0:
        return np.zeros(count, bool)
    flags: Array = _node_column(attributes, name, count) != 0
    return flags


def _require_below(name: str, positions: Array, count: int, things: str) -> None:
    outside = positions[(positions < 0) | (positions >= count)]
    if len(outside):
        raise ArgumentError(f"attribute {name!r} has {outside[0]}, but the {things} number {count}, from 0")


def _checked(forest: Forest, targets_name: str, describe: Callable[[int], str]) -> Forest:
    """The checks that the encodings share, and the forest in its final form."""
    is_leaf, votes, scoring = forest.mode == _LEAF, forest.votes, forest.scoring
    feature = np.where(is_leaf, 0, forest.feature)
    if feature.min(initial=0) < 0:
        node = int(feature.argmin())
        raise ArgumentError(f"{describe(node)} reads feature {feature[node]}, but features count from 0")
    things = "targets" if scoring.labels is None else "classes"
    _require_below(targets_name, votes.target, len(scoring.base), things)
    if (on_cycle := _node_on_a_cycle(forest, is_leaf)) is not None:
        raise ArgumentError(f"the nodes form a cycle, through {describe(on_cycle)}")
    # Old exporters gave weights to branches too, which no walk ends at.
    kept = np.flatnonzero(is_leaf[votes.leaf])
    kept = kept[np.argsort(votes.leaf[kept], kind="stable")]
    votes = Votes(leaf=votes.leaf[kept], target=votes.target[kept], weight=votes.weight[kept])
    forest = forest._replace(feature=feature, votes=votes)
    if forest.combine == "AVERAGE":
        return forest._replace(combine="SUM", scoring=scoring._replace(divisor=max(len(forest.roots), 1)))
    return forest


def _node_on_a_cycle(forest: Forest, is_leaf: Array) -> int | None:
    """Takes away the nodes that have no parent left, level by level. A cycle keeps its nodes from that."""
    branches, children = np.flatnonzero(~is_leaf), np.stack([forest.if_true, forest.if_false], axis=1)
    if (children[branches] > branches[:, None]).all():  # as in nearly every file
        return None
    parents_left = np.bincount(children[branches].ravel(), minlength=len(is_leaf))
    level = np.flatnonzero(parents_left == 0)
    while len(level):
        reached, counts = np.unique(children[level[~is_leaf[level]]], return_counts=True)
        parents_left[reached] -= counts
        level = reached[parents_left[reached] == 0]
    left = branches[parents_left[branches] > 0].tolist()
    if not left:
        return None
    # What is left may also hang below a cycle. Going up from there must come round to a node again.
    parent_of = {child: node for node in left for child in children[node].tolist()}
    node, seen = left[0], set()
    while node not in seen:
        seen.add(node)
        node = parent_of[node]
    return int(node)
