"""The conformance kit, proven on kernels that are each wrong in one way."""

import threading
from contextlib import suppress

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import kernelbay
from kernelbay.native import GemmRoutine, Step, python_step
from kernelbay.ops import Attribute, Case, Input, operator
from kernelbay.testing import LARGEST, checks, conformance
from tuning.rivals import RECORDS, Blocks, plugin

REFERENCE = kernelbay.Runtime(["ref"])


def runtime_with(*kernels, **hooks):
    return kernelbay.Runtime([], plugins={"faulty": plugin(*kernels, **hooks)})


def report_on(*kernels, largest=2**14, **hooks):
    (check,) = checks("faulty", runtime=runtime_with(*kernels, **hooks), largest=largest)
    return check.report()


def kernel(op, function, **options):
    return kernelbay.kernel(op, name="k", **{"dtypes": ["float32"]} | options)(function)


def relu(x):
    return np.maximum(x, 0)


def drops_the_remainder(x, out):
    whole = x.size if x.size < 64 else x.size // 8 * 8
    out.reshape(-1)[:whole] = relu(x.ravel()[:whole])


def writes_past_the_end(x, out):
    out[...] = relu(x)
    as_strided(out, (out.size + 1,), (4,))[-1] = 0


def writes_before_the_start(x, out):
    out[...] = relu(x)
    as_strided(out, (2,), (-4,))[1] = 0


def reads_past_the_end(x):
    return relu(x) + 0 * as_strided(x, (x.size + 1,), (4,))[-1]


def changes_its_input(x):
    return np.maximum(x, 0, out=x)


def adds_to_its_output(x, out):
    out += relu(x)


def ignores_strides(x):
    return relu(x.T.reshape(x.shape) if x.flags.f_contiguous else x)


def overflows(x, *, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def in_half_precision(a, b):
    return a.astype(np.float16).astype(np.float32) @ b


FUNCTIONS = {
    "remainder": (kernel("Relu", drops_the_remainder), "has nan at"),
    "overrun": (kernel("Relu", writes_past_the_end), "wrote past the end"),
    "underrun": (kernel("Relu", writes_before_the_start), "wrote before the start"),
    "overread": (kernel("Relu", reads_past_the_end, contiguous=True), "has nan at"),
    "input": (kernel("Relu", changes_its_input), "changed its input X"),
    "uncleared": (kernel("Relu", adds_to_its_output), "has nan at"),
    "strides": (kernel("Relu", ignores_strides), "layout='transposed'"),
    "nan": (kernel("Relu", lambda x: np.fmax(x, 0)), "values='nan'"),
    "infinity": (kernel("Relu", lambda x: x * (x > 0)), "values='infinite'"),
    "empty": (kernel("Relu", lambda x: np.clip(x, 0, np.inf) + 0 * np.isnan(x).argmax().item()), "empty"),
    "dtype": (kernel("Relu", lambda x: relu(x).astype(np.float64)), "returned float64"),
    "attribute": (kernel("LeakyRelu", lambda x, *, alpha: np.where(x < 0, 0.01 * x, x)), "in place of"),
    "broadcast": (kernel("Add", lambda a, b: a + np.resize(b, a.shape)), "in place of"),
    "overflow": (kernel("Softmax", overflows), "in place of"),
    "precision": (kernel("MatMul", in_half_precision), "allowed"),
    "flooring": (kernel("Div", lambda a, b: a // b, dtypes=["int32"]), "in place of"),
    "declines all": (kernel("Relu", relu, declines=lambda call: "no"), "was never run: declines: no"),
    "misspelt": (kernel("Rellu", relu), "no such operator"),
    "no dtype": (kernel("Relu", relu, dtypes=["bool"]), "takes none of its dtypes"),
}


class Add(kernelbay.Kernel):
    op, dtypes = "Add", ("float32",)

    def run(self, launch, inputs, outputs, context):
        with np.errstate(all="ignore"):
            np.add(*inputs, out=outputs[0])


class KeepsItsLastShape(Add):
    def reshape(self, call, prepared, record, context):
        self.size = call.outputs[0].size

    def run(self, launch, inputs, outputs, context):
        super().run(launch, inputs, outputs, context)
        outputs[0].flat[self.size :] = 0


class SharesABuffer(Add):
    """Waits for a second thread, so that the race is certain."""

    def reshape(self, call, prepared, record, context):
        return np.empty(call.outputs[0].shape, np.float32), threading.Barrier(2)

    def run(self, launch, inputs, outputs, context):
        buffer, others = launch
        super().run(launch, inputs, [buffer], context)
        if threading.current_thread() is not threading.main_thread():
            with suppress(threading.BrokenBarrierError):
                others.wait(0.3)
        outputs[0][...] = buffer


class ClaimsInPlace(Add):
    in_place = True

    def run(self, launch, inputs, outputs, context):
        outputs[0][...] = inputs[0]
        super().run(launch, [outputs[0], inputs[1]], outputs, context)


class PacksWrongly(Add):
    def prepare(self, call, record, context):
        return None if call.input(1).value is None else -call.input(1).value

    def run(self, packed, inputs, outputs, context):
        super().run(None, [inputs[0], inputs[1] if packed is None else packed], outputs, context)


class HasOneWrongSetting(Add):
    def configs(self, call, context):
        return [Blocks((0,)), Blocks((1,))]

    def prepare(self, call, record, context):
        return record.size[0]

    def run(self, launch, inputs, outputs, context):
        super().run(launch, inputs, outputs, context)
        outputs[0] += launch


class ConfusesItsConstants(kernelbay.Kernel):
    """Wrong only where the bias is a constant and the weights are not."""

    op, dtypes = "Gemm", ("float32",)

    def reshape(self, call, prepared, record, context):
        b, c = call.inputs[1:]
        return call.op, c is not None and c.value is not None and b.value is None

    def run(self, launch, inputs, outputs, context):
        op, drops_bias = launch
        outputs[0][...] = REFERENCE.run(op, inputs[:2] if drops_bias else inputs)


class NarrowsWrongly(kernelbay.Kernel):
    """Keeps large constant weights in float16 where they fit, but the wrong way round."""

    op, dtypes = "MatMul", ("float32",)

    def prepare(self, call, record, context):
        b = call.input(1).value
        fits = b is not None and b.size > 1000 and np.array_equal(b.astype(np.float16), b)
        return b[::-1].astype(np.float16) if fits else None

    def run(self, packed, inputs, outputs, context):
        with np.errstate(all="ignore"):
            outputs[0][...] = inputs[0] @ (inputs[1] if packed is None else packed)


CLASSES = {
    "one constant": (ConfusesItsConstants(), "constants=(0, 2)"),
    "stored type": (NarrowsWrongly(), "values='float16'"),
    "stale shape": (KeepsItsLastShape(), "take turns"),
    "race": (SharesABuffer(), "while 3 threads call it"),
    "in place": (ClaimsInPlace(), "use='in place'"),
    "constant": (PacksWrongly(), "constants=(1,)"),
    "setting": (HasOneWrongSetting(), "size=(1,)"),
}


def wrong_when(op, condition, **options):
    """The reference as a kernel, but it gives zeros where `condition(*inputs, **attributes)` holds."""

    def function(*inputs, **attributes):
        right = REFERENCE.run(kernelbay.Op(op, domain=options.get("domain", ""), **attributes), inputs)
        return np.zeros_like(right) if condition(*inputs, **attributes) else right

    return kernel(op, function, **options)


def has_one_depthwise_tap(x, w, *zero_points, group, **_):
    return group > 1 and w.size == group


def ends_in_half_a_large_block(*inputs, K, N, block_size, **_):
    return block_size == 256 and 0 < K % 256 <= 128 and N > 64


# No definition lists a case that shows any of these.
UNLISTED = {
    "inner size": (
        wrong_when("MatMulInteger", lambda a, b, *_: a.shape[-1] == 1 < b.shape[-1], dtypes=["uint8"]),
        "inputs=",
    ),
    "one tap": (wrong_when("ConvInteger", has_one_depthwise_tap, dtypes=["uint8"]), "inputs="),
    "block size": (
        wrong_when("MatMulNBits", ends_in_half_a_large_block, domain="com.microsoft"),
        "'block_size': 256",
    ),
    "axis": (wrong_when("Softmax", lambda x, axis: axis == -3), "attributes={'axis': -3}"),
    "coefficient": (wrong_when("Elu", lambda x, alpha: alpha < 0), "attributes={'alpha': -0.75}"),
    "index type": (
        wrong_when("GatherND", lambda data, indices, **_: indices.dtype == np.int32),
        "dtypes={1: 'int32'}",
    ),
}
FAULTY = FUNCTIONS | CLASSES | UNLISTED


@pytest.mark.parametrize(("faulty", "cause"), FAULTY.values(), ids=FAULTY)
def test_the_fault_is_found_and_its_lines_reproduce_it(faulty, cause, monkeypatch):
    largest = LARGEST if faulty.op == "MatMulNBits" else 2**14  # its cases are large as they are
    (failure,) = report_on(faulty, largest=largest, perf_records=RECORDS).failures
    assert cause in str(failure)
    if failure.scenario:
        monkeypatch.setattr(conformance, "Runtime", lambda: runtime_with(faulty, perf_records=RECORDS))
        with pytest.raises(AssertionError, match=failure.kernel):
            exec(failure.reproduction)


@pytest.mark.parametrize("right", [Add(), kernel("Relu", relu), kernel("MatMul", lambda a, b: a @ b)])
def test_a_right_kernel_passes(right):
    report = report_on(right)
    assert not report.failures
    assert report.passed > 10


@pytest.mark.parametrize(
    ("attribute", "tried"),
    [
        (Attribute("int", 8), {1, 2, 3, 4, 8, 16, 32}),
        (Attribute("int", 8, examples=(-5, 100)), {-5, 8, 100}),
        (Attribute("int", 8, choices=(7, 8)), {7, 8}),
        (Attribute("float", 8.0), {4.0, 8.0, 16.0}),
    ],
)
def test_a_plugins_own_operator_is_tried_across_an_attribute_and_with_each_axis_at_one(attribute, tried):
    def shifted(x, *, by):
        return x + np.float32(by)

    def recording(x, *, by):
        seen.append((x.shape, by))
        return shifted(x, by=by)

    define = operator(
        "Shift",
        [Input("X", ("float32",))],
        attributes={"by": attribute},
        cases=lambda: [Case((2, 3))],
        reference=shifted,
    )
    seen = []
    assert not report_on(kernel("Shift", recording), ops=[define(lambda x, by: x)]).failures
    assert {by for _, by in seen} == tried
    assert {(1, 3), (2, 1)} <= {shape for shape, _ in seen}


def test_a_shape_function_may_refuse_a_generated_call_with_an_assertion():
    @operator("Pairs", [Input("X", ("float32",))], cases=lambda: [Case((3, 2))], reference=relu)
    def pairs(x):
        assert x.shape[-1] != 1
        return x

    report = report_on(kernel("Pairs", relu), ops=[pairs])
    assert report.passed and not report.failures


def test_a_gemm_delegate_that_writes_nothing_is_found():
    class Idle(GemmRoutine):
        def add_steps(self, launch, problem, packed, record):
            launch.add(Step(python_step(lambda arguments, task: None)[0], []))

    (failure,) = report_on(delegates=[kernelbay.Delegate("gemm", lambda *_: Idle(), "idle")]).failures
    assert failure.kernel == "faulty/delegate.gemm/cpu/float32/plain/idle:general"
    assert "has nan at" in failure.cause


class ReluOnSlices(kernelbay.Kernel):
    op = "Relu"
    dtypes = ("float32",)
    follows_layout = True
    takes_slices = True

    def __init__(self, spills):
        self._spills = spills

    def run(self, launch, inputs, outputs, context):
        (y,) = outputs
        y[...] = relu(inputs[0])
        has_gaps = y.ndim > 1 and y[0].flags.c_contiguous and not y.flags.c_contiguous
        if self._spills and has_gaps:
            as_strided(y, (y[0].size + 1,), (4,))[-1] = 0


def test_a_kernel_that_takes_slices_must_leave_their_neighbours_alone():
    assert not report_on(ReluOnSlices(spills=False)).failures
    assert "wrote between the rows of output 0" in str(report_on(ReluOnSlices(spills=True)).failures)
