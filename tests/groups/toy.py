"""A backend that takes groups, and runs their nodes one by one in NumPy."""

from types import SimpleNamespace

import numpy as np

import kernelbay

FUNCTIONS = {
    "Add": np.add,
    "Mul": np.multiply,
    "MatMul": np.matmul,
    "Neg": np.negative,
    "Relu": lambda x: np.maximum(x, 0),
    "Transpose": np.transpose,
    "Identity": lambda x: x,
    "Twice": lambda x: x + x,  # No kernel has this one.
}


class Toy(kernelbay.GroupCompiler):
    """`wrap` may put another function around each compiled one, which takes its inputs by position.

    `groups` are those that it was handed.
    """

    def __init__(self, operators=FUNCTIONS, *, preferred=True, wrap=lambda function: function):
        self.operators = operators
        self.preferred = preferred
        self.wrap = wrap
        self.groups = []
        self.questions = 0

    def declines(self, node, known):
        self.questions += 1
        return None if node.op.name in self.operators else f"it has no {node.op.name}"

    def compile(self, group, context):
        self.groups.append(group)

        def run(*inputs):
            values = {**group.constants, **{info.name: x for info, x in zip(group.inputs, inputs)}}
            for node in group.nodes:
                values[node.outputs[0]] = FUNCTIONS[node.op.name](*(values[name] for name in node.inputs))
            return [values[info.name] for info in group.outputs]

        wrapped = self.wrap(run)
        return lambda feeds: wrapped(*(feeds[info.name] for info in group.inputs))


def plugin(*compilers):
    return SimpleNamespace(kernelbay_group_compilers=kernelbay.hookimpl(lambda: compilers))


def steps_of(explanation):
    """Each step's backend, with its nodes."""
    return [(step.choice.chosen.backend, *step.nodes) for step in explanation.steps]
