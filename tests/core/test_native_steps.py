"""Native steps, the workspace and delegates, with no backend that compiles anything."""

import ctypes
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelbay import Delegate, Kernel, KernelError, NoKernelError, OutOfRangeError
from kernelbay.native import (
    Address,
    GemmProblem,
    GemmRoutine,
    Matrices,
    NativeLaunch,
    Step,
    StepFunction,
    python_step,
)
from kernelbay.ops import broadcast_strides

X = np.arange(1, 6, dtype=np.float32)


def float_at(address, index=0):
    return ctypes.c_float.from_address(address + 4 * index)


def step(function, *arguments, **fields):
    pointer, error = python_step(function)
    return Step(pointer, arguments, error=error, **fields)


def native(op, make_launch):
    reshape = staticmethod(lambda call, prepared, record, context: make_launch(call))
    return type("Native", (Kernel,), {"op": op, "reshape": reshape})()


def test_steps_run_in_order_and_share_the_workspace(runtime_with):
    def scale(arguments, task):
        source, stride, target, factor = arguments[:4]
        (factor,) = struct.unpack("d", struct.pack("q", factor))
        float_at(target, task).value = factor * float_at(source, task * stride).value

    def make_launch(call):
        x, launch = call.input(0), NativeLaunch()
        launch.reserve(3)
        halves = launch.reserve(x.nbytes)
        launch.add(step(scale, Address.input(0), x.strides, halves, 0.5, tasks=x.size))
        launch.add(step(scale, halves, 1, Address.output(), -2.0, tasks=x.size))
        return launch

    runtime = runtime_with(native("Neg", make_launch))
    for x in (X, X, X[::-2], X[:0], np.broadcast_to(X[:1], 3)):
        assert_array_equal(runtime.run("Neg", [x]), -x)
    x = X.copy()
    runtime.run("Neg", [x[::-1]], out=x)
    assert_array_equal(x, -X[::-1])


def test_arguments_and_scratch(runtime_with):
    seen = []

    @StepFunction
    def record(arguments, task, scratch):
        seen.append((*arguments[:5], float_at(arguments[5], 2).value, scratch % 64))
        return 0

    def make_launch(call):
        arguments = [None, np.int32(-7), (8, 9), Address.input(2), np.float32([0, 0, 42])]
        return NativeLaunch(Step(record, arguments, scratch=100))

    runtime_with(native("Gemm", make_launch)).run("Gemm", [X[None], X[:, None]])
    assert seen == [(0, -7, 8, 9, 0, 42, 0)]


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (ZeroDivisionError("oops"), KernelError, "^Neg: kernel mine/.*ZeroDivisionError: oops"),
        (OutOfRangeError("index 9"), OutOfRangeError, "^Neg: index 9"),
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop"),
    ],
)
def test_a_failing_step_stops_the_launch(runtime_with, failure, raised, message):
    later = []

    def fail(arguments, task):
        raise failure

    launch = NativeLaunch(step(fail), step(lambda arguments, task: later.append(task)))
    with pytest.raises(raised, match=message):
        runtime_with(native("Neg", lambda call: launch)).run("Neg", [X])
    assert later == []


def test_a_status_reaches_the_steps_error(runtime_with):
    failing = Step(StepFunction(lambda *_: -12), [], error=lambda status: OutOfRangeError(f"index {status}"))
    runtime = runtime_with(native("Neg", lambda call: NativeLaunch(failing)))
    for out in (None, X.copy()):
        with pytest.raises(IndexError, match="Neg: index -12"):
            runtime.run("Neg", [X], out=out)


def test_the_workspace_is_per_thread_and_reset_between_launches(runtime_with):
    addresses, together = {}, threading.Barrier(4)

    class Neg(Kernel):
        op = "Neg"

        def run(self, launch, inputs, outputs, context):
            first, second = (context.workspace.take(X.nbytes).view(np.float32) for _ in range(2))
            first[...], second[...] = -inputs[0], 0
            addresses.setdefault(threading.get_ident(), set()).update([first.ctypes.data, second.ctypes.data])
            together.wait(10)
            outputs[0][...] = first

    runtime = runtime_with(Neg())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: runtime.run("Neg", [X + i]), range(12)))
    assert_array_equal(results, [-(X + i) for i in range(12)])
    assert [len(own) for own in addresses.values()] == [2] * 4
    assert {address % 64 for own in addresses.values() for address in own} == {0}


def test_a_block_survives_growth_and_a_nested_call(runtime_with):
    class Abs(Kernel):
        op = "Abs"

        def run(self, launch, inputs, outputs, context):
            context.workspace.take(1 << 20)[...] = 255
            np.abs(inputs[0], outputs[0])

    class Neg(Kernel):
        op = "Neg"

        def run(self, launch, inputs, outputs, context):
            block = context.workspace.take(X.nbytes).view(np.float32)
            block[...] = -inputs[0]
            context.emit("Abs", inputs[0])
            outputs[0][...] = block

    runtime = runtime_with(Abs(), Neg())
    for _ in range(2):
        assert_array_equal(runtime.run("Neg", [X]), -X)


def test_delegates_go_by_tag_then_priority_then_the_reference(runtime_with):
    offered = [
        Delegate("gemm", GemmRoutine, "fast", "float32", priority=90),
        Delegate("gemm", GemmRoutine, "plain", "float32"),
        Delegate("gemm", GemmRoutine, "gemv", "float32", tag="vector", priority=10),
        Delegate("gemm", GemmRoutine, "far", "float32", device="elsewhere", priority=99),
    ]
    delegates = runtime_with(delegates=offered).dispatcher.context("cpu").delegates

    def names(*wanted):
        return [found.implementation for found in delegates.matching("gemm", *wanted)]

    assert names("float32") == ["fast", "plain", "numpy"]
    assert names("float32", "vector") == ["gemv", "fast", "plain", "numpy"]
    assert names("float64", "vector") == ["numpy"]
    with pytest.raises(NoKernelError, match="'gemm' delegate for int8"):
        delegates.best("gemm", "int8")


class DelegatedMatMul(Kernel):
    op = "MatMul"

    def reshape(self, call, prepared, record, context):
        *batch, m, n = call.outputs[0].shape
        operands = []
        for position, spec in enumerate(call.inputs):
            *across, rows, columns = broadcast_strides(spec, (*batch, *spec.shape[-2:]))
            operands.append(Matrices(Address.input(position), rows, columns, tuple(across)))
        problem = GemmProblem(tuple(batch), m, n, call.input(0).shape[-1], *operands, Address.output())
        routine = context.delegates.best("gemm", call.dtype).factory(context, call.dtype)
        assert routine.declines(problem) is None and not routine.has_epilogue
        routine.add_steps(launch := NativeLaunch(), problem, None, record)
        return launch


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_reference_gemm(runtime_with, dtype):
    runtime = runtime_with(DelegatedMatMul())
    a, b = (np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in [(2, 1, 5, 7), (3, 7, 7)])
    a[0, 0, 0, :2] = np.inf, -np.inf
    for left, right in [(a, b), (a[1, 0], b[0].T), (a[..., ::-2, :], b[::-1]), (a[1, 0, :1], b[0, :, :1])]:
        with np.errstate(invalid="ignore"):
            expected = left @ right
        assert_allclose(
            runtime.run("MatMul", [left, right], backend="mine"), expected, atol=1e-5, strict=True
        )
