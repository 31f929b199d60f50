"""A new length patches the tape of an earlier one, and gives the very bits of a plan of its own."""

import ctypes
import operator
import random

import numpy as np
import pytest

from graph.helpers import assert_matches_reference, model_of, plugin
from kernelbay import Kernel, OutOfRangeError, Runtime
from kernelbay.native import Address, NativeLaunch, Step, StepFunction
from kernelbay.planning.families import Family
from kernelbay.planning.template import PlanTemplate
from kernelbay.tracing.recording import Formulas
from onnx_helpers import floats

FAST = Runtime(threads=2)
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
OTHERS = [
    abs,
    operator.neg,
    bool,
    int,
    lambda x: x.bit_length(),
    lambda x: int(x / 4),
    lambda x: np.int64(3) * x,
]


def random_function(seed):
    """Its operations depend on the seed, and on the answers to its comparisons."""

    def function(inputs):
        chooser = random.Random(seed)
        values = [*inputs, chooser.randint(-9, 9), chooser.randint(1, 16)]
        for _ in range(8):
            left, right = chooser.choice(values), chooser.choice(values)
            kind = chooser.random()
            if kind < 0.7:
                operation = chooser.choice(ARITHMETIC)
                is_division = operation in (operator.floordiv, operator.mod)
                values.append(operation(left, right) if right or not is_division else 1)
            elif kind < 0.9:
                values.append(left + 1 if chooser.choice(COMPARISONS)(left, right) else right * 2)
            else:
                result = chooser.choice(OTHERS)(left)
                values.append(int(result) if isinstance(result, np.integer | bool) else result)
        return None, values

    return function


def test_a_formula_agrees_with_its_function_wherever_it_applies():
    applied = 0
    for seed in range(150):
        function, formulas, chooser = random_function(seed), Formulas(), random.Random(seed)
        for _ in range(40):
            inputs = [chooser.randint(-20, 40), chooser.randint(-3, 12)]
            if found := formulas.find(inputs):
                applied += 1
                assert found == function(inputs), (seed, inputs)
            else:
                formulas.learn(function, inputs, function(inputs))
                assert formulas.find(inputs) in (None, function(inputs))
    assert applied > 3000


def assert_as_planned(model, feeds):
    """A run that may be stopped goes call by call, on the plan for its own sizes."""
    np.testing.assert_equal(model.run(feeds), model.run(feeds, should_stop=lambda: False))


def count_calls(monkeypatch, owner, name):
    calls = []
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or method(*arguments))
    return calls


@pytest.mark.slow
def test_new_lengths_make_no_plans_and_ask_hardly_any_kernels(monkeypatch):
    source = model_of(
        """g (int64[batch, tokens] ids) => (y, size) {
            x = Gather(table, ids)  a = MatMul(x, w)  b = Relu(a)  c = Add(b, x)  y = Softmax(c)
            size = Size(y)
        }""",
        table=floats(9, 32),
        w=floats(32, 32),
    )
    model = FAST.load(source)
    lengths = np.random.default_rng(0).permutation(np.arange(20, 220))
    all_feeds = [{"ids": np.arange(3 * length).reshape(3, length) % 9} for length in lengths]
    plans = count_calls(monkeypatch, PlanTemplate, "plan")
    launches = count_calls(monkeypatch, Family, "_reshaped")
    results = [model.run(feeds) for feeds in all_feeds]
    assert len(plans) <= 3 and len(launches) <= 50
    for feeds, result in zip(all_feeds[::5], results[::5]):
        np.testing.assert_equal(result, model.run(feeds, should_stop=lambda: False))
    assert_matches_reference(model, all_feeds[-1])


@pytest.mark.parametrize(
    ("node", "dtype", "weights"),
    [
        ("MatMulInteger(x, w)", "uint8", np.ones((8, 300), np.int8)),
        ("Conv<pads = [1, 1]>(x, w)", "float", floats(4, 300, 3)),
    ],
)
def test_a_long_row_of_zeros_in_a_launch_needs_no_new_plan(monkeypatch, node, dtype, weights):
    shape = "1, n, 8" if dtype == "uint8" else "1, 300, n"
    model = FAST.load(model_of(f"g ({dtype}[{shape}] x) => (y) {{ y = {node} }}", w=weights))
    plans = count_calls(monkeypatch, PlanTemplate, "plan")
    for length in range(40, 60):
        feeds = model.sample_feeds({"n": length})
        model.run(feeds)
    assert len(plans) <= 4
    assert_as_planned(model, feeds)


def test_kernels_that_compete_by_cost_are_not_asked_at_each_length(monkeypatch):
    source = model_of("g (float[n, 300] x) => (y) { y = MatMul(x, w) }", w=floats(300, 128))
    model = Runtime(threads=2, precision="high").load(source)
    launches = count_calls(monkeypatch, Family, "_reshaped")
    for length in range(20, 80):
        feeds = {"x": floats(length, 300)}
        model.run(feeds)
    assert len(launches) <= 30
    assert_as_planned(model, feeds)


def test_an_error_at_a_new_length_gives_that_lengths_bounds():
    model = FAST.load(
        model_of("g (float[n, 4] x, int64[m] i) => (y) { a = Relu(x)  [pick] y = Gather(a, i) }")
    )
    for rows in range(5, 12):
        assert_matches_reference(model, {"x": floats(rows, 4), "i": np.array([0, rows - 1])})
    with pytest.raises(OutOfRangeError, match=r"Gather \(node 'pick'\): index 12 is outside .*-12, 11"):
        model.run({"x": floats(12, 4), "i": np.array([0, 12])})
    assert_matches_reference(model, {"x": floats(13, 4), "i": np.array([0, 12])})


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "code"), [("int64", 7), ("int32", 6)])
def test_steps_read_the_shapes_of_the_new_length(dtype, code):
    source = model_of(
        f"""g (float[a, b, c] x, {dtype}[3] offsets) => (y) {{
            shape = Shape(x)  negated = Neg(shape)  narrow = Cast<to = {code}>(negated)
            y = Add(narrow, offsets)
        }}"""
    )
    model = FAST.load(source)
    for size in range(2, 9):
        shape = (size, 2 * size + 7, 40)
        y = model.run({"x": np.empty(shape, np.float32), "offsets": np.ones(3, dtype)})["y"]
        assert y.tolist() == [1 - size for size in shape]


@StepFunction
def write_count(arguments, task, scratch):
    ctypes.c_float.from_address(arguments[0]).value = arguments[1]
    return 0


class Counting(Kernel):
    """A ReduceSum of ones, which finds their number in a way that no record would follow."""

    op = "ReduceSum"
    priority = 200

    def __init__(self, takes_recorded_sizes):
        self.takes_recorded_sizes = takes_recorded_sizes
        self.types = set()

    def reshape(self, call, prepared, record, context):
        size = call.input(0).size
        self.types.add(type(size))
        address = ctypes.cast(write_count, ctypes.c_void_p).value
        return NativeLaunch(Step(address, [Address.output(), len(range(size))]))


@pytest.mark.parametrize("takes_recorded_sizes", [False, True])
def test_a_kernel_that_needs_plain_numbers_gets_each_length(takes_recorded_sizes):
    kernel = Counting(takes_recorded_sizes)
    runtime = Runtime(threads=2, plugins={"mine": plugin(kernel)})
    model = runtime.load(model_of("g (float[n] x) => (y) { a = Relu(x)  y = ReduceSum(a) }"))
    for size in range(2, 30):
        assert model.run({"x": np.ones(size, np.float32)})["y"] == size
    assert takes_recorded_sizes or kernel.types == {int}


@pytest.mark.slow
def test_a_kernel_in_python_runs_between_patched_tapes():
    source = model_of(
        """g (float[n, 4] x, float[4, 4] m) => (y) {
            a = Relu(x)  d = Det(m)  b = Mul(a, d)  y = Softmax(b)
        }"""
    )
    model = FAST.load(source)
    for rows in (2, 3, 4, 50, 700, 5):
        feeds = {"x": floats(rows, 4), "m": floats(4, 4)}
        assert_matches_reference(model, feeds)
        assert_as_planned(model, feeds)
