"""A random node is seeded once for each loaded model, and its numbers then move on with every draw.

That holds between the turns of a Loop or a Scan, and between runs. Kernels and plans keep no state,
so the evaluator counts a node's draws and gives each draw a seed of its own.
"""

import struct
from zlib import crc32

from kernelbay.graph.ir import Node
from kernelbay.ops.call import Call
from kernelbay.ops.op import Op

_RANDOM_OPERATORS = (
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def has_seed(op: Op) -> bool:
    return op.name in _RANDOM_OPERATORS and not op.domain and op.attributes.get("seed") is not None


def may_draw(node: Node) -> bool:
    """Tell whether a node may draw random numbers. A Dropout does only if it is given a training mode."""
    if node.op.domain or node.op.name not in _RANDOM_OPERATORS:
        return False
    return node.op.name != "Dropout" or any(node.inputs[2:])


def draws_from_seed(call: Call) -> bool:
    """Tell whether a call needs a new seed each time. A Dropout draws only in training mode."""
    if call.definition.family != "random" or not has_seed(call.op):
        return False
    if call.name != "Dropout":
        return True
    training = call.inputs[2]
    return training is not None and bool(training.tolist()[0])


def for_draw(op: Op, draw: int) -> Op:
    """Return the operator that makes a node's draw of this number. The first, 0, has the file's own seed."""
    if draw == 0:
        return op
    # A plain `seed + draw` would make one node repeat the numbers of another whose seed is 1 greater.
    seed = crc32(struct.pack("<dq", op.attributes["seed"], draw))
    attributes = dict(op.attributes)
    attributes["seed"] = seed
    return Op(op.name, opset=op.opset, outputs=op.outputs, **attributes)
