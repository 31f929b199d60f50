"""Runs small models that ask for too much, under a cap on memory and CPU time, and prints each cause."""

import json
import resource
from itertools import pairwise

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

import kernelbay
from kernelbay.limits import MAX_DEPTH, MAX_NODES

OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
NEGATE = helper.make_node("Neg", ["x"], ["y"])
TRUE = numpy_helper.from_array(np.array(True), "true")


def graph(nodes, inputs="", **fields):
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in inputs]
    return helper.make_graph(nodes, "g", declared, [helper.make_empty_tensor_value_info("y")], **fields)


def model(nodes, functions=(), **fields):
    return helper.make_model(graph(nodes, "x", **fields), opset_imports=OPSETS, functions=functions)


def nested_branches(depth):
    """Built from the outside in, since protobuf cannot copy a message this deep."""
    outer = model([], initializer=[TRUE])
    inner = outer.graph
    for _ in range(depth):
        node = inner.node.add(op_type="If", input=["true"], output=["y"])
        node.attribute.append(helper.make_attribute("else_branch", graph([NEGATE])))
        inner = node.attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
        inner.output.add(name="y")
    inner.node.append(NEGATE)
    return outer


def nested_calls(depth, calls=1, innermost=(NEGATE,)):
    """Each function calls the one before it `calls` times."""
    body, functions = innermost, []
    for level in range(depth):
        functions.append(helper.make_function("local", f"f{level}", ["x"], ["y"], body, OPSETS))
        names = ["x", *(f"t{k}" for k in range(calls - 1)), "y"]
        body = [helper.make_node(f"f{level}", [a], [b], domain="local") for a, b in pairwise(names)]
    return model(body, functions)


def constant(**fields):
    return model([NEGATE], initializer=[TensorProto(name="w", data_type=TensorProto.FLOAT, **fields)])


def sparse(size):
    values, where = helper.make_tensor("w", 1, [1], [7]), helper.make_tensor("", 7, [1], [0])
    return model([NEGATE], sparse_initializer=[helper.make_sparse_tensor(values, where, [size])])


def many_nodes(count):
    """Protobuf merges messages that follow one another, and an empty node takes two bytes."""
    return model([NEGATE]).SerializeToString() + ModelProto(graph={"node": [{}] * count}).SerializeToString()


TABLE = helper.make_node(
    "Constant", [], ["table"], value=numpy_helper.from_array(np.ones(15_000, np.float32))
)
SHAPE = numpy_helper.from_array(np.array([2**20, 2**20]), "shape")
MODELS = {
    "branches at the limit": lambda: nested_branches(MAX_DEPTH).SerializeToString(),
    "calls at the limit": lambda: nested_calls(MAX_DEPTH),
    "deep branches": lambda: nested_branches(MAX_DEPTH + 1),
    "deep branches in a file": lambda: nested_branches(40).SerializeToString(),
    "deep calls": lambda: nested_calls(5000),
    "calls that multiply": lambda: nested_calls(20, calls=10),
    "constants that multiply": lambda: nested_calls(5, calls=10, innermost=[TABLE, NEGATE]),
    "many nodes": lambda: many_nodes(MAX_NODES),
    "a huge constant": lambda: constant(dims=[2**40, 2**40]),
    "a large constant with no data": lambda: constant(dims=[2**32]),
    "a constant with many axes": lambda: constant(dims=[2**62] * 100_000),
    "a huge sparse constant": lambda: sparse(2**40),
    "a sparse constant past the memory": lambda: sparse(2**32),
    "a huge result": lambda: model([helper.make_node("Expand", ["x", "shape"], ["y"])], initializer=[SHAPE]),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    runtime, outcomes = kernelbay.Runtime(["ref"]), {}
    for name, build in MODELS.items():
        try:
            outcomes[name] = str(runtime.load(build()).run({"x": [2]})["y"])
        except kernelbay.KernelbayError as error:
            outcomes[name] = str(error)
    print(json.dumps(outcomes))
