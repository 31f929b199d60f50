"""Tree ensembles: against ONNX Runtime, at the edges of their tests, and from damaged files."""

import gc
import operator
import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper

import kernelbay
from kernelbay import ModelError, Op, ShapeError
from kernelbay.ops.ml.examples import by_identifier, by_position
from kernelbay.ops.ml.scoring import TRANSFORMS
from onnx_helpers import parse, peer
from tabular_helpers import CLASSIFIER, ENSEMBLE, ML, REGRESSOR, assert_same, model_of, results

F = np.float32
COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


def halves(rows, dtype=F):
    """Features that often equal a threshold."""
    return (np.random.default_rng(rows).integers(-4, 5, (rows, 4)) / 2).astype(dtype)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_a_regressor_agrees_with_onnxruntime(runtime, aggregate):
    attributes = by_identifier("target", trees=20, targets=3, votes_per_leaf=2)
    attributes |= {"n_targets": 3, "aggregate_function": aggregate, "base_values": [1.0, 2.0, 3.0]}
    x = halves(75)
    model = model_of("TreeEnsembleRegressor", x, attributes)
    assert_same(runtime.load(model).run({"x": x}).values(), peer(model).run(None, {"x": x}))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [4, 2, 9]}, {"classlabels_strings": ["c", "a", "b"]}]
)
def test_a_classifier_agrees_with_onnxruntime(transform, labels, ref):
    attributes = by_identifier("class", trees=3, targets=3, weights=(0.1, 1)) | labels
    x = halves(75, np.int64)
    model = model_of("TreeEnsembleClassifier", x, attributes | {"post_transform": transform}, outputs=2)
    assert_same(ref.load(model).run({"x": x}).values(), peer(model).run(None, {"x": x}))


def test_sets_agree_with_onnxruntime(runtime):
    x = halves(75)
    attributes = by_position(trees=20, targets=2)
    attributes["membership_values"] = abs(2 * attributes["membership_values"])  # it takes only whole numbers
    model = model_of("TreeEnsemble", x, attributes)
    assert_same(runtime.load(model).run({"x": x}).values(), peer(model).run(None, {"x": x}))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_every_test_at_the_edges_of_the_floats(native, dtype):
    """Each tree is a stump with a target of its own. Its threshold may lie between two float32."""
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    near = np.array(0.1, dtype)
    sizes = [
        0,
        tiny,
        np.nextafter(near, -1, dtype=dtype),
        near,
        np.nextafter(near, 1, dtype=dtype),
        huge,
        np.inf,
        np.nan,
    ]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    thresholds = [*x.tolist(), 0.1, -0.1, 1e300, -1e300, 1e-300, -1e-300]
    stumps = [(mode, split, missing) for mode in range(6) for split in thresholds for missing in (0, 1)]
    modes, splits, missing = zip(*stumps)
    count = len(stumps)
    op = Op(
        "TreeEnsemble",
        domain=ML,
        n_targets=count,
        tree_roots=range(count),
        nodes_featureids=[0] * count,
        nodes_modes=modes,
        nodes_splits=splits,
        nodes_missing_value_tracks_true=missing,
        nodes_trueleafs=[1] * count,
        nodes_truenodeids=range(count),
        nodes_falseleafs=[1] * count,
        nodes_falsenodeids=[count] * count,
        leaf_targetids=[*range(count), 0],
        leaf_weights=[1.0] * count + [0.0],
    )
    expected = [
        [missing if value != value else COMPARISONS[mode](value, split) for mode, split, missing in stumps]
        for value in x.tolist()
    ]
    np.testing.assert_array_equal(native.run(op, [x[:, None]]), expected)
    np.testing.assert_array_equal(native.run(op, [x[:, None]], backend="ref"), expected)


def test_a_row_gets_the_same_bits_in_any_batch_and_on_any_threads():
    attributes = by_identifier("target", trees=203, targets=3) | {"n_targets": 3}
    x = np.random.default_rng(0).standard_normal((1003, 4), F)
    x[::7, 1] = np.nan
    source = model_of("TreeEnsembleRegressor", x, attributes)
    models = [kernelbay.Runtime(threads=threads, fallback="raise").load(source) for threads in (1, 2, 5)]
    whole, *others = (model.run({"x": x})["y0"] for model in models)
    one_by_one = np.concatenate([models[0].run({"x": row[None]})["y0"] for row in x])
    assert all(whole.tobytes() == other.tobytes() for other in [*others, one_by_one])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "scores", "tolerance"),
    [
        ("LOGISTIC", [*np.linspace(-700, 40, 2000), -800, 800, -np.inf, np.inf, np.nan], 1e-15),
        (
            "PROBIT",
            [*np.logspace(-300, -1, 1000), *np.linspace(0, 1, 1001), 1 - 2**-53, -1, 2, np.nan],
            2e-14,
        ),
    ],
)
def test_transforms_keep_double_precision_over_their_whole_range(native, transform, scores, tolerance):
    attributes = chain(len(scores) - 1) | {
        "leaf_weights": scores,
        "post_transform": TRANSFORMS.index(transform),
    }
    op, x = Op("TreeEnsemble", domain=ML, **attributes), np.arange(len(scores), dtype=float)[:, None]
    np.testing.assert_allclose(native.run(op, [x]), native.run(op, [x], backend="ref"), rtol=tolerance)


def chain(depth):
    """Node n sends what is at most n to leaf n, and the rest on. The nodes are listed from the last."""
    nodes = np.arange(depth)[::-1]
    return {
        "n_targets": 1,
        "tree_roots": [depth - 1],
        "nodes_featureids": [0] * depth,
        "nodes_modes": np.zeros(depth, np.uint8),
        "nodes_splits": nodes.astype(F),
        "nodes_trueleafs": [1] * depth,
        "nodes_truenodeids": nodes.tolist(),
        "nodes_falseleafs": [1] + [0] * (depth - 1),
        "nodes_falsenodeids": [depth, *range(depth - 1)],
        "leaf_targetids": [0] * (depth + 1),
        "leaf_weights": np.arange(depth + 1, dtype=F),
    }


def test_a_tree_may_be_deeper_than_any_stack(runtime):
    x = F([0, 1, 17, 1499, 1500, 9000, 3, 2, 1])[:, None]
    assert_same(results(runtime, "TreeEnsemble", x, chain(1500)), [np.minimum(x, 1500)], 0)


def test_branches_may_share_a_child(runtime):
    """As a tree this would have 2⁶⁰ leaves."""
    shared = chain(60) | {"nodes_trueleafs": [1] + [0] * 59, "nodes_truenodeids": [59, *range(59)]}
    assert results(runtime, "TreeEnsemble", F([[3], [99]]), shared)[0].tolist() == [[59], [60]]


def test_nodes_may_come_in_any_order_and_have_any_ids(runtime):
    big = 2**62
    shuffled = REGRESSOR | {
        "nodes_treeids": [-big] * 3,
        "nodes_nodeids": [big, -5, 7],
        "nodes_modes": ["LEAF", "LEAF", "BRANCH_LEQ"],
        "nodes_featureids": [-1, 99, 0],
        "nodes_values": [0.0, 0.0, 0.5],
        "nodes_truenodeids": [0, 0, -5],
        "nodes_falsenodeids": [0, 0, big],
        "target_treeids": [-big] * 3,
        "target_nodeids": [big, -5, 7],
        "target_ids": [0] * 3,
        "target_weights": [2.0, -1.0, 100.0],
    }
    assert results(runtime, "TreeEnsembleRegressor", F([[0], [1]]), shuffled)[0].tolist() == [[-1], [2]]


def test_a_forest_of_no_trees_gives_its_base(runtime):
    empty = Op("TreeEnsembleRegressor", domain=ML, n_targets=2, base_values=[3.0, 4.0])
    assert runtime.run(empty, [np.zeros((9, 0), F)]).tolist() == [[3, 4]] * 9


LOOP_OF_TWO = {
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_LEQ", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 2, 0],
}
SOUND = {"TreeEnsembleRegressor": REGRESSOR, "TreeEnsembleClassifier": CLASSIFIER, "TreeEnsemble": ENSEMBLE}


@pytest.mark.parametrize(
    ("op", "damage", "cause"),
    [
        ("TreeEnsembleRegressor", {"nodes_truenodeids": [0, 0, 0]}, "cycle, through node 0 of tree 0"),
        ("TreeEnsembleRegressor", LOOP_OF_TWO, "cycle, through node [01] of tree 0"),
        ("TreeEnsembleClassifier", LOOP_OF_TWO | {"nodes_truenodeids": [1, 1, 0]}, "cycle, through node 1"),
        (
            "TreeEnsembleRegressor",
            {"nodes_falsenodeids": [3, 0, 0]},
            "names node 3 of tree 0, which does not",
        ),
        ("TreeEnsembleRegressor", {"nodes_truenodeids": [-1, 0, 0]}, "names node -1 of tree 0"),
        ("TreeEnsembleRegressor", {"nodes_treeids": [0, 0, 1]}, "names node 2 of tree 0"),
        ("TreeEnsembleRegressor", {"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes with the id 1"),
        ("TreeEnsembleRegressor", {"nodes_featureids": [-1, 0, 0]}, "reads feature -1"),
        ("TreeEnsembleRegressor", {"nodes_featureids": [2, 0, 0]}, "needs at least 3 columns, but it has 2"),
        ("TreeEnsembleClassifier", {"nodes_featureids": [2**32, 0, 0]}, "read feature 4294967296"),
        ("TreeEnsembleRegressor", {"nodes_featureids": [0]}, "has 1 entries, but needs 3"),
        ("TreeEnsembleRegressor", {"nodes_featureids": [0.5, 0.0, 0.0]}, "takes a list of integers"),
        ("TreeEnsembleRegressor", {"nodes_values": None}, "'nodes_values' has 0 entries"),
        ("TreeEnsembleRegressor", {"nodes_missing_value_tracks_true": [1]}, "has 1 entries, but needs 3"),
        ("TreeEnsembleRegressor", {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "got 'BRANCH'"),
        ("TreeEnsembleRegressor", {"target_nodeids": [1, 5]}, "'target_nodeids' names node 5"),
        ("TreeEnsembleRegressor", {"target_ids": [0, 1]}, "has 1, but the targets number 1"),
        ("TreeEnsembleRegressor", {"target_weights": [1.0]}, "has 1 entries, but needs 2"),
        ("TreeEnsembleRegressor", {"n_targets": 2**40}, "'n_targets' takes a count"),
        ("TreeEnsembleRegressor", {"base_values": [1.0, 2.0]}, "one for each target"),
        ("TreeEnsembleClassifier", {"class_ids": [0, 2]}, "has 2, but the classes number 2"),
        ("TreeEnsembleClassifier", {"class_ids": [-1, -1]}, "has -1, but the classes"),
        ("TreeEnsembleClassifier", {"classlabels_int64s": None}, "needs exactly one of classlabels"),
        ("TreeEnsemble", {"nodes_trueleafs": [0]}, "cycle, through node 0"),
        ("TreeEnsemble", {"nodes_falseleafs": [0]}, "has 1, but the nodes number 1"),
        ("TreeEnsemble", {"nodes_falsenodeids": [2]}, "has 2, but the leaves number 2"),
        ("TreeEnsemble", {"tree_roots": [0, 1]}, "'tree_roots' has 1"),
        ("TreeEnsemble", {"leaf_targetids": [0, 1]}, "'leaf_targetids' has 1"),
        ("TreeEnsemble", {"nodes_featureids": [2]}, "read feature 2"),
        ("TreeEnsemble", {"nodes_modes": np.uint8([7])}, "'nodes_modes' has 7"),
        ("TreeEnsemble", {"nodes_modes": np.uint8([6])}, "has 0 sets, but 1 nodes"),
    ],
)
def test_an_unsound_tree_is_refused_at_load(ref, op, damage, cause):
    with pytest.raises(ModelError, match=rf"^{op} \(node 'the node'\): .*{cause}"):
        ref.load(model_of(op, np.zeros((1, 2), F), SOUND[op] | damage))


def test_a_missing_feature_is_found_behind_other_nodes(ref):
    model = parse("g (float[N,1] a, float[N,1] b) => (float[] y0) { x = Concat<axis=1>(a, b) }")
    trees = model_of("TreeEnsembleRegressor", F([[0]]), REGRESSOR | {"nodes_featureids": [2, 0, 0]})
    model.graph.node.extend(trees.graph.node)
    with pytest.raises(ModelError, match="needs at least 3 columns, but it has 2"):
        ref.load(model)


def test_an_input_of_undeclared_width_is_checked_when_it_comes(runtime):
    any_width = helper.make_tensor_type_proto(TensorProto.FLOAT, ["rows", "features"])
    trees = REGRESSOR | {"nodes_featureids": [4, 0, 0]}
    model = runtime.load(model_of("TreeEnsembleRegressor", any_width, trees))
    for width in (9, 5):
        assert model.run({"x": np.eye(width, dtype=F)[3:5]})["y0"].tolist() == [[-1], [2]]
    for width in (4, 1, 0):
        with pytest.raises(ShapeError, match="needs at least 5 columns"):
            model.run({"x": np.zeros((2, width), F)})


@pytest.mark.slow
def test_a_damaged_tree_is_refused_or_walked_as_the_reference_walks_it(native, ref):
    generator, x = np.random.default_rng(0), halves(11)
    numbers, loaded = [-(2**63), -1, 0, 1, 2, 3, 5, 40, 2**31, 2**32 + 1, 2**63 - 1], 0
    sound = {
        "TreeEnsemble": by_position(3, 2),
        "TreeEnsembleRegressor": by_identifier("target", 3, 2) | {"n_targets": 2},
    }
    for op in [*sound] * 150:
        attributes = dict(sound[op])
        lists = [
            name
            for name, value in attributes.items()
            if type(value) in (list, tuple) and type(value[0]) is int
        ]
        name = generator.choice(lists)
        attributes[name] = list(attributes[name])
        attributes[name][generator.integers(len(attributes[name]))] = int(generator.choice(numbers))
        try:
            expected = results(ref, op, x, attributes)
        except ModelError:
            continue
        assert_same(results(native, op, x, attributes), expected)
        loaded += 1
    assert 30 < loaded < 270


def test_a_dropped_forest_is_freed_at_once(runtime):
    x = halves(3)
    model = runtime.load(model_of("TreeEnsembleRegressor", x, REGRESSOR))
    model.run({"x": x})
    table = weakref.ref(model.graph.nodes[0].op.attributes["target_weights"])
    gc.disable()
    try:
        del model
        assert table() is None
    finally:
        gc.enable()
