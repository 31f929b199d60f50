"""Random graphs, each with several sets of feeds.

Every node is run on the reference, for all the feeds, as it is added. One that fails is left out, so the
recipes below may guess. Steps such as a comparison read only exact values, which no rounding can tip.
"""

import random
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from math import pi, sqrt

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from graph.helpers import REFERENCE
from kernelbay import KernelbayError, Op
from kernelbay.graph.interpreter import Interpreter

OPSET, FEED_SETS = 23, 6
FLOATS = [np.dtype(kind) for kind in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]
MOVES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Split"),
    *("Concat", "Gather", "Tile", "Where", "Neg", "Abs", "Relu", "Max", "Min", "Compress", "MaxPool", "Pad"),
}


class Unfit(Exception):
    """The recipe does not suit the values that it drew."""


@dataclass(eq=False)
class Tensor:
    name: str
    arrays: list
    """One for each set of feeds."""
    exact: bool = True

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def ndim(self):
        return self.arrays[0].ndim

    def size(self, axis):
        """The size of an axis that is the same for all feeds."""
        sizes = {array.shape[axis] for array in self.arrays} if -self.ndim <= axis < self.ndim else ()
        if len(sizes) != 1:
            raise Unfit
        return sizes.pop()

    def info(self, shape=None):
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


def is_float(x):
    return x.dtype in FLOATS


class Builder:
    def __init__(self, seed, dtype, names=None, pool=()):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dtype, self.names, self.pool = dtype, names or count(), list(pool)
        self.nodes, self.constants, self.made = [], [], []
        self.choice, self.between = self.random.choice, self.random.randint

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, suits=is_float):
        """Mostly the newest value, so that nodes form chains."""
        suitable = [x for x in self.pool if suits(x)]
        if not suitable:
            raise Unfit
        return suitable[-1] if self.chance(0.5) else self.choice(suitable)

    def like(self, x):
        shapes = [array.shape for array in x.arrays]
        return self.pick(lambda y: y.dtype == x.dtype and [a.shape for a in y.arrays] == shapes)

    def axis(self, x):
        if not x.ndim:
            raise Unfit
        return self.between(-x.ndim, x.ndim - 1)

    def constant(self, value, dtype=np.int64):
        array = np.array(value).astype(dtype)
        self.constants.append(numpy_helper.from_array(array, f"c{next(self.names)}"))
        return Tensor(self.constants[-1].name, [array] * FEED_SETS)

    def weights(self, *shape, like):
        return self.constant(self.rng.uniform(-1, 1, shape) / sqrt(max(shape, default=1) or 1), like.dtype)

    def number(self, value, like):
        """Now and then a near miss: another value, or more axes."""
        shape = (1,) * self.between(0, 5) if self.chance(0.05) else ()
        return self.constant(np.full(shape, value * 1.5 if self.chance(0.03) else value), like.dtype)

    def either_way(self, op, a, b):
        return self.add(op, a, b) if self.chance(0.5) else self.add(op, b, a)

    def add(self, op, *inputs, outputs=1, **attributes):
        inputs = [self.constant(x) if isinstance(x, int | list) else x for x in inputs]
        names = [f"v{next(self.names)}" for _ in range(outputs)]
        node = helper.make_node(
            op, [x.name if x else "" for x in inputs], names, f"n_{names[0]}", **attributes
        )
        try:
            runs = [self._evaluate(node, attributes, inputs, feeds) for feeds in range(FEED_SETS)]
        except KernelbayError:
            raise Unfit from None
        exact = all(x.exact for x in inputs if x) and op not in ("If", "Loop")
        results = [Tensor(name, list(arrays)) for name, arrays in zip(names, zip(*runs))]
        for y in results:
            y.exact = not is_float(y) or (exact and op in MOVES)
            if any(a.size > 5000 or a.ndim != y.ndim or a.ndim > 6 for a in y.arrays):
                raise Unfit
            if is_float(y) and not all((np.abs(a.astype(float)) < 30).all() for a in y.arrays):
                raise Unfit
        self.nodes.append(node)
        self.made += results
        return results[0] if outputs == 1 else results

    def _evaluate(self, node, attributes, inputs, feeds):
        if node.op_type in ("If", "Loop"):
            given = {x.name: x for x in (*self.pool, *self.made, *filter(None, inputs))}.values()
            outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
            graph = REFERENCE.load(_model([node], [x.info() for x in given], outputs, [])).graph
            return Interpreter(REFERENCE, graph).run({x.name: x.arrays[feeds] for x in given}).values()
        op = Op(node.op_type, outputs=len(node.output), **attributes)
        results = REFERENCE.run(op, [x and x.arrays[feeds] for x in inputs])
        return results if isinstance(results, tuple) else [results]

    def grow(self, steps, recipes):
        for recipe in self.random.choices(list(recipes), list(recipes.values()), k=steps):
            before = len(self.made)
            with suppress(Unfit):
                result = recipe(self)
                # An inner value that something else reads spoils a pattern.
                self.pool += [x for x in self.made[before:] if x is not result and self.chance(0.06)]
                self.pool.append(result)

    def child(self, *more):
        return Builder(self.between(0, 2**30), self.dtype, self.names, [*self.pool, *more])

    def as_body(self, inputs, outputs):
        infos = [self.add("Identity", y).info() for y in outputs]
        return helper.make_graph(self.nodes, "body", inputs, infos, self.constants)


def unary(g):
    op = g.choice(["Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish", "LeakyRelu", "Erf", "Sin"])
    return g.add(op, g.pick())


def binary(g):
    x = g.pick(lambda x: x.dtype != bool)
    other = g.choice(
        [
            lambda: g.like(x),
            lambda: g.pick(lambda y: y.dtype == x.dtype),
            lambda: g.number(g.choice([1, 2, 0.5, 0]), x),
            lambda: g.weights(x.size(-1), like=x),
        ]
    )
    return g.either_way(g.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]), x, other())


def clip(g):
    x = g.pick()
    return g.add("Clip", x, g.choice([g.number(0, x), None]), g.choice([g.number(6, x), None]))


def gelu(g):
    x = g.pick()
    if g.chance(0.5):
        inner = g.add("Erf", g.add("Div", x, g.number(sqrt(2), x)))
    else:
        cubic = g.either_way("Mul", g.add("Pow", x, g.number(3, x)), g.number(0.044715, x))
        inner = g.add("Tanh", g.either_way("Mul", g.either_way("Add", x, cubic), g.number(sqrt(2 / pi), x)))
    factors = [x, g.either_way("Add", inner, g.number(1, x)), g.number(0.5, x)]
    g.random.shuffle(factors)
    return g.either_way("Mul", g.add("Mul", *factors[:2]), factors[2])


def gate(g):
    x = g.pick()
    opening = g.choice(
        [
            lambda: g.add("Sigmoid", x),
            lambda: g.add("Sigmoid", g.either_way("Mul", x, g.number(1.702, x))),
            lambda: g.add("HardSigmoid", x, alpha=g.choice([0.25, float(np.float32(1 / 6))])),
        ]
    )
    return g.either_way("Mul", g.like(x) if g.chance(0.1) else x, opening())


def norm(g):
    x = g.pick()
    axes = g.choice([[-1], [-1], [x.ndim - 1], [-2, -1], [g.axis(x)]])
    if g.chance(0.2):
        y = g.add("LayerNormalization", x, g.number(1, x), axis=axes[0], epsilon=0.25)
    else:
        x = g.add("Sub", x, g.add("ReduceMean", x, axes)) if g.chance(0.6) else x
        square = g.add("Pow", x, g.number(2, x)) if g.chance(0.5) else g.add("Mul", x, x)
        spread = g.add("ReduceMean", square, [g.axis(x)] if g.chance(0.1) else axes)
        deviation = g.add("Sqrt", g.either_way("Add", spread, g.number(0.1, x)))
        y = g.add("Div", x, deviation) if g.chance(0.5) else g.add("Mul", x, g.add("Reciprocal", deviation))
    for op in ("Mul", "Add"):
        with suppress(Unfit):
            shape = g.choice([[x.size(-1)], [x.size(-1)], [1, x.size(-1)], [2, 1], []])
            y = g.either_way(op, y, g.weights(*shape, like=x))
    return y


def linear(g, x=None, width=None):
    x = x or g.pick()
    depth, width = x.size(-1), width or g.choice([1, 3, 4, x.size(-1)])
    bias = g.weights(*g.choice([[width], [width], [1, width], [1]]), like=x)
    if g.chance(0.3):
        flat, swapped = g.add("Reshape", x, [-1, depth]), g.chance(0.5)
        w = g.weights(*((width, depth) if swapped else (depth, width)), like=x)
        alpha, beta = g.choice([1.0, 1.0, 0.5]), g.choice([1.0, 1.0, 2.0])
        y = g.add("Gemm", flat, w, g.choice([bias, None]), transB=int(swapped), alpha=alpha, beta=beta)
        return g.add("Reshape", y, g.add("Concat", g.add("Shape", x, end=-1), [width], axis=0), allowzero=1)
    y = g.add("MatMul", x, g.weights(depth, width, like=x))
    return g.either_way("Add", y, bias) if g.chance(0.7) else y


def epilogue(g, y=None):
    y = y or linear(g)
    if g.chance(0.6):
        with suppress(Unfit):
            y = g.either_way("Add", y, y if g.chance(0.1) else g.like(y))
    return g.add(g.choice(["Relu", "Gelu", "Tanh", "HardSwish"]), y) if g.chance(0.6) else y


def product(g):
    x = g.pick(lambda x: is_float(x) and x.ndim > 1)
    swapped = g.add("Transpose", g.like(x), perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    return epilogue(g, g.add("MatMul", *g.choice([(x, swapped), (swapped, x)])))


def attention(g):
    x, heads = g.pick(lambda x: is_float(x) and x.ndim == 3), g.choice([1, 2])
    memory = g.pick(lambda y: y.dtype == x.dtype and y.ndim == 3) if g.chance(0.3) else x

    def split(source, perm):
        shape = g.add("Concat", g.add("Shape", source, end=2), [heads, 2], axis=0)
        return g.add(
            "Transpose", g.add("Reshape", linear(g, source, 2 * heads), shape, allowzero=1), perm=perm
        )

    q, k, v = split(x, [0, 2, 1, 3]), split(memory, [0, 2, 3, 1]), split(memory, [0, 2, 1, 3])
    q, k = (g.either_way("Mul", y, g.number(0.8, x)) if g.chance(0.4) else y for y in (q, k))
    scores = g.add("MatMul", q, k)
    scores = g.add("Div", scores, g.number(2, x)) if g.chance(0.5) else scores
    if g.chance(0.6):
        mask = g.add("Unsqueeze", g.add("Gather", memory, 0, axis=2), g.choice([[1, 2], [1, 2], [1, 3]]))
        scores = g.either_way("Add", scores, mask)
    weights = g.add("Softmax", scores, axis=g.choice([-1, -1, 3, 2]))
    if g.chance(0.4):
        weights = g.add("Where", g.add("IsNaN", weights), g.number(0, x), weights)
    y = g.add("Transpose", g.add("MatMul", weights, v), perm=g.choice([[0, 2, 1, 3]] * 4 + [[0, 2, 3, 1]]))
    return g.add("Reshape", y, g.add("Concat", g.add("Shape", x, end=2), [2 * heads], axis=0), allowzero=1)


def reduction(g):
    x = g.pick()
    if g.chance(0.4):
        return g.add(g.choice(["Softmax", "LogSoftmax"]), x, axis=g.axis(x))
    op = g.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
    return g.add(op, x, [g.axis(x)], keepdims=g.between(0, 1))


def size(g, x=None):
    """A list of one integer, worked out from shapes."""
    x = x or g.pick(lambda x: x.ndim)
    n = g.add("Gather", g.add("Shape", x), [g.axis(x)])
    while g.chance(0.5):
        other = size(g) if g.chance(0.3) else [g.choice([1, 2, 2, 3, -1, -2])]
        n = g.add(g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"]), n, other)
    if g.chance(0.15):
        n = g.add("Where", g.add(g.choice(["Less", "Equal"]), n, [3]), size(g), n)
    if g.chance(0.1):
        detour = g.choice([np.int32, np.float32])
        n = g.add("Cast", g.add("Cast", n, to=helper.np_dtype_to_tensor_dtype(np.dtype(detour))), to=7)
    return n


def from_sizes(g):
    n = size(g)
    made = g.choice(
        [
            lambda: n,
            lambda: g.add("Range", g.between(0, 2), g.add("Squeeze", n), g.choice([1, 2])),
            lambda: g.add("ConstantOfShape", g.add("Concat", n, [3], axis=0)),
            lambda: g.add("ReduceProd", g.add("Shape", g.pick())),
            lambda: g.add("Size", g.pick()),
            lambda: g.add("Slice", g.add("Shape", g.pick()), [-1], [-9], [0], [-1]),
        ]
    )()
    return g.add("Cast", made, to=helper.np_dtype_to_tensor_dtype(g.dtype)) if g.chance(0.6) else made


def view(g):
    x = g.pick(lambda x: True)

    def bound():
        return size(g, g.choice([x, None])) if g.chance(0.4) else [g.choice([0, 0, 1, 2, -1, -2, 99, -99])]

    def shuffled():
        return g.random.sample(range(x.ndim), x.ndim)

    y = g.choice(
        [
            lambda: g.add("Transpose", x, perm=shuffled()) if x.ndim else x,
            lambda: g.add("Transpose", x),
            lambda: g.add("Slice", x, bound(), bound(), [g.axis(x)], [g.choice([1, 1, 2, -1, -2])]),
            lambda: g.add("Slice", x, [g.between(0, 1)], [2**63 - 1], [g.axis(x)]),
            lambda: g.add(
                "Reshape", x, g.choice([[-1], [0, -1], [-1, 2], [0, 0, -1], [1, -1, 1], [0, 2, -1]])
            ),
            lambda: g.add("Reshape", x, g.add("Gather", g.add("Shape", x), shuffled()), allowzero=1),
            lambda: g.add("Flatten", x, axis=g.between(0, x.ndim)),
            lambda: g.add("Unsqueeze", x, [g.between(0, x.ndim)]),
            lambda: g.add("Squeeze", x, *g.choice([[], [[g.axis(x)]]])),
            lambda: g.add("Expand", x, g.add("Shape", g.pick())),
            lambda: g.add("Expand", x, g.add("Concat", size(g), [1] * g.between(1, 3), axis=0)),
            lambda: g.add("Identity", x),
            lambda: g.add("Dropout", x),
            lambda: g.add("Split", x, axis=g.axis(x), num_outputs=2, outputs=2),
        ]
    )()
    if isinstance(y, list):
        g.pool.append(y.pop(g.between(0, 1)))
        return y[0]
    return y


def movement(g):
    x = g.pick(lambda x: True)
    return g.choice(
        [
            lambda: g.add("Concat", *(g.like(x) for _ in range(g.between(1, 3))), axis=g.axis(x)),
            lambda: g.add("Gather", x, g.choice([0, -1, [0, 0], [[0], [-1]]]), axis=g.axis(x)),
            lambda: g.add("Gather", x, g.pick(lambda y: y.dtype == np.int64), axis=g.axis(x)),
            lambda: g.add("Tile", x, [g.between(1, 2) for _ in range(x.ndim)]),
            lambda: g.add("Cast", g.pick(lambda y: y.exact), to=helper.np_dtype_to_tensor_dtype(g.dtype)),
            lambda: g.add("Cast", g.pick(lambda y: y.exact), to=g.choice([3, 6, 7, 9])),
            lambda: g.add("Where", condition(g), x, g.like(x)),
        ]
    )()


def condition(g):
    x = g.pick(lambda x: x.exact and x.dtype != bool)
    return g.add(g.choice(["Greater", "Less"]), x, g.constant(0, x.dtype))


def data_dependent(g):
    x = g.pick()
    if g.chance(0.3):
        return g.add("NonZero", condition(g))
    if g.chance(0.5):
        return g.add("Compress", g.add("Reshape", x, [-1]), g.add("Reshape", condition(g), [-1]))
    found = g.add("ReduceSum", g.add("Reshape", g.add("Cast", condition(g), to=7), [-1]))
    return g.add("Slice", x, [0], g.add("Mod", found, [5]), [g.axis(x)])


def image(g):
    return g.pick(lambda x: is_float(x) and x.ndim in (3, 4))


def convolution(g):
    x = image(g)
    if g.chance(0.2):
        x = g.add("Pad", x, [0, 0, *(g.between(0, 1) for _ in range(x.ndim - 2))] * 2)
    channels, window, space = x.size(1), g.choice([1, 1, 3]), x.ndim - 2
    groups = g.choice([1, 1, channels or 1])
    maps = g.choice([channels or 1, 2 * groups])
    w = g.weights(maps, channels // groups, *[window] * space, like=x)
    bias = g.choice([g.weights(maps, like=x), None])
    strides, pads = [g.choice([1, 1, 2])] * space, [window // 2] * 2 * space
    y = g.add("Conv", x, w, bias, group=groups, strides=strides, pads=pads)
    if g.chance(0.3):
        parameters = [g.weights(maps, like=x) for _ in range(3)]
        y = g.add(
            "BatchNormalization", y, *parameters, g.constant(np.full(maps, 0.75), x.dtype), epsilon=0.25
        )
    for op in ("Mul", "Add"):
        if g.chance(0.2):
            y = g.either_way(op, y, g.weights(*g.choice([[maps, *[1] * space], [maps], []]), like=x))
    y = epilogue(g, y)
    return g.add("Clip", y, g.number(0, x), g.number(6, x)) if g.chance(0.2) else y


def resampling(g):
    x = image(g)
    space = x.ndim - 2
    window = {"kernel_shape": [3] * space, "pads": [1] * 2 * space, "strides": [g.between(1, 2)] * space}
    scales = g.constant([1, 1, *[g.choice([2, 2, 0.5, 1.5])] * space], np.float32)
    pads = [g.between(0, 1) for _ in range(2 * x.ndim)]
    return g.choice(
        [
            lambda: g.add("MaxPool", x, **window),
            lambda: g.add("AveragePool", x, **window, ceil_mode=g.between(0, 1)),
            lambda: g.add("GlobalAveragePool", x),
            lambda: g.add("Resize", x, None, scales, mode=g.choice(["nearest", "linear"])),
            lambda: g.add("Resize", x, None, None, g.add("Shape", image(g)), mode="linear"),
            lambda: g.add("Pad", x, pads, mode=g.choice(["constant", "edge", "reflect"])),
        ]
    )()


def branch(g):
    if g.chance(0.5):
        taken = g.add("Less", size(g), [3])
    else:
        taken = g.add("Greater", g.add("ReduceSum", g.add("Cast", condition(g), to=7), keepdims=0), 4)
    x, bodies = g.pick(), {}
    for key in ("then_branch", "else_branch"):
        inner = g.child(x)
        inner.grow(3, STRAIGHT)
        bodies[key] = inner.as_body([], [inner.pick(lambda y: (y.dtype, y.ndim) == (x.dtype, x.ndim))])
    return g.add("If", taken, **bodies)


def loop(g):
    x = g.pick()
    step, going, state = (
        Tensor(f"v{next(g.names)}", arrays, exact)
        for arrays, exact in [
            ([np.array(0)] * FEED_SETS, True),
            ([np.array(True)] * FEED_SETS, True),
            (x.arrays, False),
        ]
    )
    inner = g.child(state)
    inner.grow(3, STRAIGHT)
    updated = inner.add("Tanh", inner.add("Add", inner.like(state), state))
    head = inner.add("Slice", inner.add("Reshape", updated, [-1]), [0], inner.add("Unsqueeze", step, [0]))
    body = inner.as_body(
        [step.info([]), going.info([]), state.info()], [going, updated, inner.add("ReduceSum", head)]
    )
    final, sums = g.add("Loop", g.between(1, 4), None, x, body=body, outputs=2)
    g.pool.append(sums)
    return final


STRAIGHT = {
    **{unary: 4, binary: 6, clip: 1, gelu: 1, gate: 1, norm: 2, epilogue: 3, product: 1, attention: 2},
    **{reduction: 2, from_sizes: 2, view: 10, movement: 3, convolution: 3, resampling: 2},
}
RECIPES = STRAIGHT | {data_dependent: 1, branch: 0.5, loop: 0.4}


def _strided(g, array):
    """The same elements, somewhere else in memory."""
    order = g.random.sample(range(array.ndim), array.ndim)
    ways = [
        lambda: array,
        lambda: array,
        lambda: array.transpose(order).copy().transpose(np.argsort(order)),
        lambda: np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array,
        lambda: np.flip(np.flip(array).copy()),
        lambda: np.stack([array, array], -1)[..., 1],
    ]
    return g.choice(ways)() if array.ndim else array


def _model(nodes, inputs, outputs, constants):
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=11)


def random_model(seed, dtypes=(FLOATS[0],) * 5 + tuple(FLOATS), recipes=RECIPES, most_steps=20):
    """A model, and a list of feeds for it."""
    g = Builder(seed, None)
    g.dtype = g.choice(dtypes)
    smallest, width = g.choice([0, 1, 1, 2, 3]), g.choice([2, 4, 6])
    sizes = [{label: g.between(smallest, smallest + 4) for label in "abc"} for _ in range(FEED_SETS)]
    shapes = [
        ["a", "b", width],
        ["a", "c", width],
        ["a", width, "b", "c"],
        ["b", width],
        [width],
        ["a", "b"],
        [],
    ]
    inputs = []
    for number in range(g.between(1, 3)):
        shape = g.choice(shapes if number else shapes[:3])
        dtype = g.choice([np.int64, np.int32, np.uint8]) if number and g.chance(0.2) else g.dtype
        arrays = [g.rng.uniform(-2, 2, [given.get(size, size) for size in shape]) for given in sizes]
        arrays = [np.array(array if dtype is g.dtype else abs(array)).astype(dtype) for array in arrays]
        g.pool.insert(0, Tensor(f"x{number}", [_strided(g, array) for array in arrays]))
        declared = g.choice([shape, shape, [None if isinstance(size, str) else size for size in shape], None])
        inputs.append((g.pool[0], declared))
    g.grow(g.between(2, most_steps), recipes)
    read = {name for node in g.nodes for name in node.input}
    outputs = dict.fromkeys([g.pool[-1], *(x for x in g.pool if g.chance(0.1 if x.name in read else 0.8))])
    model = _model(g.nodes, [x.info(shape) for x, shape in inputs], [y.info() for y in outputs], g.constants)
    return model, [{x.name: x.arrays[k] for x, _ in inputs} for k in range(FEED_SETS)]
