"""Made-up tree ensembles, as attributes for test cases."""

from typing import Any, NamedTuple

import numpy as np

from kernelbay.ops.ml.forest import MODES

FEATURES = 4


class _Tree(NamedTuple):
    """Node 0 is the root. A node whose children are 0 is a leaf."""

    if_true: list[int]
    if_false: list[int]


def _grown(branches: int, generator: np.random.Generator) -> _Tree:
    """A tree of uneven depth: each branch takes the place of a leaf that is picked at random."""
    tree, leaves = _Tree([0], [0]), [0]
    for _ in range(branches):
        node, count = leaves.pop(generator.integers(len(leaves))), len(tree.if_true)
        tree.if_true[node], tree.if_false[node] = count, count + 1
        tree.if_true.extend([0, 0])
        tree.if_false.extend([0, 0])
        leaves += [count, count + 1]
    return tree


def _thresholds(count: int, generator: np.random.Generator) -> list[float]:
    """Halves from -1.5 to 1.5, so that integer features meet some of them exactly."""
    thresholds: list[float] = (generator.integers(-3, 4, count) / 2).tolist()
    return thresholds


def by_identifier(
    prefix: str,
    trees: int,
    targets: int,
    votes_per_leaf: int = 1,
    weights: tuple[float, float] = (-1, 1),
    seed: int = 0,
) -> dict[str, Any]:
    """For TreeEnsembleRegressor (prefix "target") or TreeEnsembleClassifier ("class"). Tree 1 is a leaf."""
    generator = np.random.default_rng(seed)
    nodes, votes = [], []
    for number in range(trees):
        tree = _grown(0 if number == 1 else int(generator.integers(1, 12)), generator)
        for node, (if_true, if_false) in enumerate(zip(tree.if_true, tree.if_false)):
            mode = MODES[generator.integers(6)] if if_true else "LEAF"
            nodes.append((number, node, mode, if_true, if_false))
            if not if_true:
                votes += [
                    (number, node, int(target)) for target in generator.permutation(targets)[:votes_per_leaf]
                ]
    tree_ids, node_ids, modes, true_ids, false_ids = zip(*nodes)
    vote_trees, vote_nodes, vote_targets = zip(*votes)
    return {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": modes,
        "nodes_truenodeids": true_ids,
        "nodes_falsenodeids": false_ids,
        "nodes_featureids": generator.integers(FEATURES, size=len(nodes)).tolist(),
        "nodes_values": _thresholds(len(nodes), generator),
        "nodes_missing_value_tracks_true": generator.integers(2, size=len(nodes)).tolist(),
        f"{prefix}_treeids": vote_trees,
        f"{prefix}_nodeids": vote_nodes,
        f"{prefix}_ids": vote_targets,
        f"{prefix}_weights": generator.uniform(*weights, len(votes)).tolist(),
    }


def by_position(trees: int, targets: int, seed: int = 0) -> dict[str, Any]:
    """For TreeEnsemble."""
    generator = np.random.default_rng(seed)
    roots, sides = [], {"true": list[tuple[int, int]](), "false": list[tuple[int, int]]()}
    branches = leaves = 0
    for _ in range(trees):
        tree = _grown(int(generator.integers(1, 12)), generator)
        roots.append(branches)
        places = []  # for each node, whether it is a leaf and its position among its kind
        for child in tree.if_true:
            if child:
                places.append((0, branches))
                branches += 1
            else:
                places.append((1, leaves))
                leaves += 1
        sides["true"] += [places[child] for child in tree.if_true if child]
        sides["false"] += [places[child] for child in tree.if_false if child]
    modes = generator.integers(MODES.index("LEAF"), size=branches).astype(np.uint8)
    members: list[float] = []
    for _ in np.flatnonzero(modes == MODES.index("BRANCH_MEMBER")):
        members += [*_thresholds(int(generator.integers(1, 5)), generator), np.nan]
    attributes = {
        "n_targets": targets,
        "tree_roots": roots,
        "nodes_modes": modes,
        "nodes_featureids": generator.integers(FEATURES, size=branches).tolist(),
        "nodes_splits": np.array(_thresholds(branches, generator), np.float32),
        "nodes_missing_value_tracks_true": generator.integers(2, size=branches).tolist(),
        "membership_values": np.array(members, np.float32),
        "leaf_targetids": generator.integers(targets, size=leaves).tolist(),
        "leaf_weights": generator.uniform(0.02, 0.98, leaves).astype(np.float32),
    }
    for side, children in sides.items():
        attributes[f"nodes_{side}leafs"], attributes[f"nodes_{side}nodeids"] = zip(*children)
    return attributes
