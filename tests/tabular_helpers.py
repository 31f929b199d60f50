"""Models of one tabular or text operator."""

import numpy as np
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"

STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
REGRESSOR = STUMP | {
    "n_targets": 1,
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [-1.0, 2.0],
}
CLASSIFIER = STUMP | {
    "classlabels_int64s": [5, 7],
    "class_treeids": [0, 0],
    "class_nodeids": [1, 2],
    "class_ids": [0, 0],
    "class_weights": [-2.0, 0.25],
}
ENSEMBLE = {
    "n_targets": 1,
    "tree_roots": [0],
    "nodes_featureids": [0],
    "nodes_modes": np.uint8([0]),
    "nodes_splits": np.float32([0.5]),
    "nodes_truenodeids": [0],
    "nodes_trueleafs": [1],
    "nodes_falsenodeids": [1],
    "nodes_falseleafs": [1],
    "leaf_targetids": [0, 0],
    "leaf_weights": np.float32([-1, 2]),
}
"""Each gives its first weight where feature 0 is at most 0.5, and its second elsewhere."""


def text(texts):
    return np.array(texts, object)


def declared(x):
    """The type of an array, with any number of rows."""
    shape = ["rows", *x.shape[1:]] if x.ndim else []
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def model_of(op, x, attributes, outputs=1, domain=ML):
    """A model of one node, from "x" to "y0" and so on. `x` is an array or a type. None drops an attribute."""
    protos = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
    }
    names = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(op, ["x"], names, "the node", domain=domain, **protos)
    given = helper.make_value_info("x", declared(x) if isinstance(x, np.ndarray) else x)
    graph = helper.make_graph(
        [node], op, [given], [helper.make_empty_tensor_value_info(name) for name in names]
    )
    versions = {
        "": 21,
        ML: 3 if op.startswith("TreeEnsemble") and op != "TreeEnsemble" else 5,
        "com.microsoft": 1,
    }
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()], ir_version=10
    )


def results(runtime, op, x, attributes, outputs=1, domain=ML):
    return list(runtime.load(model_of(op, x, attributes, outputs, domain)).run({"x": x}).values())


def assert_same(got, expected, tolerance=1e-5):
    """Arrays agree in dtype and shape, floats within the tolerance, and anything else exactly."""
    for own, other in zip(got, expected, strict=True):
        if isinstance(other, np.ndarray) and other.dtype.kind == "f":
            np.testing.assert_allclose(own, other, rtol=tolerance, atol=tolerance, strict=True)
        elif isinstance(other, np.ndarray):
            np.testing.assert_array_equal(own, other, strict=True)
        else:
            assert own == other
