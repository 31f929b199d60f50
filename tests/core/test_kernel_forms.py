"""The class form's life cycle, `prepare`, and the function form."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelbay import ArgumentError, Kernel, KernelError, Op, OutOfRangeError, PerfRecord, Spec, kernel
from kernelbay.ops import FLOATS, Attribute, Input, operator

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.arange(12, dtype=np.float32).reshape(3, 4)


@dataclass(frozen=True)
class Blocks(PerfRecord):
    size: int = 0


class Packing(Kernel):
    op = "MatMul"

    def __init__(self):
        self.stages = []

    def configs(self, call, context):
        return [Blocks(8), Blocks(16)]

    def prepare(self, call, record, context):
        self.stages.append(("prepare", record.size))
        weights = call.input(1).value
        return None if weights is None else weights.T.copy()

    def reshape(self, call, prepared, record, context):
        self.stages.append(("reshape", call.input(0).shape))
        return prepared

    def run(self, launch, inputs, outputs, context):
        self.stages.append("run")
        outputs[0][...] = inputs[0] @ (inputs[1] if launch is None else launch.T)


def test_a_repeated_call_only_runs(runtime_with):
    runtime = runtime_with(mine := Packing())
    assert runtime.explain("MatMul", [X, W]).chosen.backend == "mine"
    assert mine.stages == []
    for weights in (W, W + 1):
        assert_array_equal(runtime.run("MatMul", [X, weights]), X @ weights)
    runtime.run("MatMul", [X, W], out=np.empty((2, 4), np.float32))
    assert mine.stages == [("prepare", 8), ("reshape", (2, 3)), "run", "run", "run"]


def test_prepare_packs_once_and_reshapes_once_for_each_shape(runtime_with):
    linear = runtime_with(mine := Packing()).prepare("MatMul", [X, W], constants=[1])
    for x in (X, X[:1], X, X[:1]):
        assert_array_equal(linear(x), x @ W)
    assert mine.stages == [("prepare", 8), ("reshape", (2, 3)), "run", ("reshape", (1, 3)), *["run"] * 3]


def test_prepare_takes_its_own_copy(runtime_with, ref):
    for runtime in (ref, runtime_with(Packing())):
        weights, constants = W.copy(), [1]
        linear = runtime.prepare("MatMul", [X, weights], constants)
        weights[...], constants[0] = 0, 0
        for x in (X, X[:1], X[1:], X.tolist()):
            assert_array_equal(linear(x), x @ W)


def test_prepare_with_constants_in_any_position(ref):
    left = ref.prepare(Op("Gemm", alpha=2.0), [X, W, W[0]], constants=iter([0]))
    for _ in range(2):
        assert_array_equal(left(W, W[1]), 2 * X @ W + W[1])
        assert_array_equal(left(W), 2 * X @ W)
    with pytest.raises(ArgumentError, match="take 2 inputs, got 3"):
        left(X, W, W[0])
    with pytest.raises(ValueError, match="inner sizes differ"):
        left(X)


def test_prepared_out_and_results(ref):
    x = X.copy()
    assert ref.prepare("Add", [x, 1], [1])(x, out=x) is x
    assert_array_equal(x, X + 1)
    constant = ref.prepare("Identity", [X], [0])
    constant()[...] = 0
    assert_array_equal(constant(), X)


def test_a_static_input_that_changes_is_not_served_from_an_old_pack(runtime_with):
    class Sum(Kernel):
        op = "ReduceSum"

        def prepare(self, call, record, context):
            return tuple(call.input(1).tolist())

        def run(self, axes, inputs, outputs, context):
            inputs[0].sum(axes, keepdims=True, out=outputs[0])

    axes = np.int64([0])
    total = runtime_with(Sum()).prepare("ReduceSum", [X, axes])
    for axes[0] in (0, 1, 0):
        assert_array_equal(total(X, axes), X.sum(axes[0], keepdims=True))


def test_threads_share_a_prepared_operator(runtime_with):
    linear = runtime_with(Packing()).prepare("MatMul", [X, W], [1])
    inputs = [np.full((1 + i % 7, 3), i, np.float32) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(linear, inputs)):
            assert_array_equal(y, x @ W)


def test_a_function_gets_attributes_by_keyword_and_stays_callable(runtime_with):
    @kernel("LeakyRelu", dtypes=["float32"])
    def leaky_relu(x, *, alpha):
        """Two slopes."""
        return np.where(x < 0, alpha * x, x)

    runtime = runtime_with(leaky_relu)
    assert runtime.run(Op("LeakyRelu", alpha=0.5), [-X], backend="mine")[1].tolist() == [-1.5, -2, -2.5]
    assert runtime.run("LeakyRelu", [[-100.0]], backend="mine") == pytest.approx(-1)
    assert runtime.explain("LeakyRelu", [X]).chosen.id == "mine/LeakyRelu/cpu/float32/plain/leaky_relu"
    assert runtime.explain("LeakyRelu", [X.astype("f8")]).chosen.backend == "ref"
    assert (leaky_relu(-2, alpha=3), leaky_relu.summary) == (-6, "Two slopes.")


def test_a_function_declines_what_it_would_ignore(runtime_with):
    runtime = runtime_with(kernel("Gemm")(lambda a, b: a @ b))
    assert runtime.explain(Op("Gemm", alpha=1.0), [X, W]).chosen.backend == "mine"
    assert "attribute 'alpha'" in runtime.explain(Op("Gemm", alpha=2.0), [X, W]).candidates[-1].reason
    assert "3 inputs" in runtime.explain("Gemm", [X, W, 1]).candidates[-1].reason
    assert_array_equal(runtime.run(Op("Gemm", alpha=2.0), [X, W, 1]), 2 * X @ W + 1)


def test_a_function_may_ask_for_contiguous_inputs_and_out(runtime_with):
    @kernel("Neg", contiguous=True)
    def negate(x, out):
        assert x.flags.c_contiguous and out.flags.c_contiguous and not np.shares_memory(x, out)
        np.negative(x, out)

    runtime, x = runtime_with(negate), X.copy()
    assert_array_equal(runtime.run("Neg", [x.T]), -X.T)
    assert_array_equal(runtime.run("Neg", [x], out=x), -X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype("f8"), r"returned float64\[2,3\] in place of float32\[2,3\]"),
        (lambda x: x[0], r"returned float32\[3\] in place"),
        (lambda x: None, "in place of float32"),
        (lambda x: (), "0 of 1 outputs"),
        (lambda x: 1 // 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_named(runtime_with, function, message):
    runtime = runtime_with(kernel("Neg", name="faulty")(function))
    with pytest.raises(KernelError, match=f"^Neg: kernel mine/Neg/cpu/float32/plain/faulty.*{message}"):
        runtime.run("Neg", [X])


def test_a_fault_in_the_data_is_not_blamed_on_the_kernel(ref):
    with pytest.raises(OutOfRangeError, match=r"^Gather: (?!kernel)"):
        ref.run("Gather", [X, [2]])


def test_a_new_operator_runs_through_its_reference_or_decomposition(runtime_with):
    def same(x, *, by, dtype=None):
        return Spec(x.shape, x.dtype)

    define = partial(
        operator, inputs=[Input("X", FLOATS)], domain="my", attributes={"by": Attribute("float")}
    )
    ops = [
        define("Scale", reference=lambda x, *, by: by * x)(partial(same, dtype=None)),
        define("Shift", decompose=lambda emit, x, *, by: emit("Add", x, by))(same),
    ]
    runtime = runtime_with(kernel("Add")(lambda a, b: a + b + 100), ops=ops)
    assert_array_equal(runtime.run(Op("Scale", domain="my", by=2), [X]), 2 * X)
    assert_array_equal(runtime.run(Op("Shift", domain="my", by=2), [X]), X + 102)
    assert_array_equal(runtime.run(Op("Shift", domain="my", by=2), [X], backend="ref"), X + 2)
