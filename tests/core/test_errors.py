"""A wrong call gets an error that names the operator, what came and what would do."""

import pickle

import numpy as np
import pytest

import kernelbay
from kernelbay import KernelbayError, Op, Runtime, runtime

A, B = np.ones((2, 3), np.float32), np.ones((3, 4), np.float32)

BAD_CALLS = {
    "misspelt operator": (lambda: runtime.run("matmul", [A, B]), ValueError, ["'matmul'", "mean 'MatMul'"]),
    "operator of another type": (lambda: runtime.run(["Add"], [A, A]), TypeError, ["list", "Op"]),
    "name of another type": (lambda: Op(3), TypeError, ["strings", "3"]),
    "unknown domain": (
        lambda: runtime.run(Op("Add", domain="x"), [A, A]),
        ValueError,
        ["x.Add", "domain=''"],
    ),
    "inner sizes": (lambda: runtime.run("MatMul", [A, A]), ValueError, ["MatMul:", "A is float32[2,3]"]),
    "broadcast": (lambda: runtime.run("Add", [A, B]), ValueError, ["Add:", "float32[3,4]", "equal, or 1"]),
    "dtype": (lambda: runtime.run("MatMul", [A > 0, B > 0]), TypeError, ["bool[2,3]", "takes float32"]),
    "mixed dtypes": (lambda: runtime.run("Add", [A, A.astype("f8")]), TypeError, [".astype('float32')"]),
    "NumPy scalar": (lambda: runtime.run("Add", [A, np.float64(1)]), TypeError, [".astype('float32')"]),
    "too few": (lambda: runtime.run("MatMul", [A]), ValueError, ["MatMul:", "2 inputs (A, B), got 1"]),
    "too many": (lambda: runtime.run("Gemm", [A, B, A, A]), ValueError, ["2 to 3 inputs", "got 4"]),
    "None for a required input": (lambda: runtime.run("MatMul", [A, None]), ValueError, ["'B' is missing"]),
    "bare array": (lambda: runtime.run("Add", A), TypeError, ["Add:", "list", "bare ndarray"]),
    "bare array, prepared": (lambda: runtime.prepare("Add", A, [1]), TypeError, ["bare ndarray"]),
    "masked array": (lambda: runtime.run("Add", [A, np.ma.array(A)]), TypeError, ["masked", ".filled"]),
    "masked array in a list": (lambda: runtime.run("Add", [A, [np.ma.array(A[0])]]), TypeError, ["masked"]),
    "dtype of no size": (lambda: runtime.run("Neg", [np.zeros(2, "V0")]), TypeError, ["Neg:", "V0"]),
    "absurd size": (lambda: runtime.run("Expand", [A, [2**62, 2, 3]]), ValueError, ["Expand:"]),
    "backends with None": (lambda: Runtime(backends=[None]), TypeError, ["got [None]"]),
    "device as a number": (lambda: Runtime(device=0), TypeError, ["a name", "got 0"]),
    "not an array": (lambda: runtime.run("Add", [A, {1: 2}]), TypeError, ["B is a dict", "pass an array"]),
    "misspelt attribute": (lambda: runtime.run(Op("Gemm", alfa=1), [A, B]), TypeError, ["mean 'alpha'"]),
    "attribute type": (lambda: runtime.run(Op("Gemm", alpha="2"), [A, B]), TypeError, ["a number, got '2'"]),
    "attribute size": (lambda: runtime.run(Op("Gemm", alpha=10**400), [A, B]), ValueError, ["a number"]),
    "attribute choice": (lambda: runtime.run(Op("Gemm", transA=2), [A, B]), ValueError, ["0, 1, got 2"]),
    "unordered attribute": (lambda: runtime.run(Op("Transpose", perm={1, 0}), [A]), TypeError, ["a list"]),
    "missing attribute": (lambda: runtime.run("Concat", [A, A]), TypeError, ["'axis' is required"]),
    "input twice": (lambda: runtime.run(Op("Gemm", C=1.0), [A, B, B[0]]), ValueError, ["name and by pos"]),
    "outputs": (lambda: runtime.run(Op("Add", outputs=2), [A, A]), ValueError, ["has 1 outputs, 2 were"]),
    "outputs as names": (lambda: Op("Add", outputs=["y"]), TypeError, ["Add:", "positive integer"]),
    "opset": (lambda: Op("Add", opset=0), ValueError, ["`opset`", "got 0"]),
    "backend": (lambda: runtime.run("Add", [A, A], backend="rfe"), ValueError, ["mean 'ref'"]),
    "backend as a list": (lambda: runtime.run("Add", [A, A], backend=["ref"]), TypeError, ["a string"]),
    "kernel id": (lambda: runtime.run("Add", [A, A], kernel="fast"), ValueError, ["backend/operator/"]),
    "constants as a number": (lambda: runtime.prepare("Add", [A, A], 1), TypeError, ["list of positions"]),
    "constants out of range": (lambda: runtime.prepare("Add", [A, A], [2]), ValueError, ["2 inputs, got 2"]),
    "named constant": (lambda: runtime.prepare(Op("Gemm", C=1.0), [A, B], [2]), ValueError, ["positions"]),
    "backends as a string": (lambda: Runtime(backends="ref"), TypeError, ["['ref']"]),
    "unknown in backends": (lambda: Runtime(["nmba"]).run("Add", [A, A]), ValueError, ["mean 'numba'"]),
    "threads": (lambda: Runtime(threads=0), ValueError, ["from 1 to", "got 0"]),
    "tune": (lambda: Runtime(tune="no"), TypeError, ["True or False", "got 'no'"]),
    "cache_dir": (lambda: Runtime(cache_dir=3), TypeError, ["a path", "got 3"]),
    "device": (lambda: Runtime(device="tpu").run("Add", [A, A]), RuntimeError, ["'tpu'", "cpu"]),
}


@pytest.mark.parametrize(("call", "builtin", "phrases"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_call(call, builtin, phrases):
    with pytest.raises(KernelbayError) as raised:
        call()
    assert isinstance(raised.value, builtin)
    assert [phrase for phrase in phrases if phrase not in str(raised.value)] == [], raised.value


def test_every_public_error_also_derives_from_a_builtin():
    public = [getattr(kernelbay, name) for name in kernelbay.__all__]
    errors = [kind for kind in public if isinstance(kind, type) and KernelbayError in kind.__mro__[1:]]
    builtins = ValueError | TypeError | IndexError | RuntimeError | OSError | MemoryError
    assert errors
    assert all(issubclass(kind, builtins) for kind in errors)


def test_a_valid_call_does_not_let_a_similar_wrong_one_through(ref):
    ref.run(Op("Gemm", transA=0), [A, B])
    with pytest.raises(TypeError, match="an integer"):
        ref.run(Op("Gemm", transA=0.0), [A, B])


def test_an_op_is_a_value():
    perm = [1, 0]
    op = Op("Transpose", perm=perm, opset=np.int64(13))
    perm.reverse()
    assert op == Op("Transpose", perm=(1, 0), opset=13) == pickle.loads(pickle.dumps(op))
    assert Op("Clip", min=0.0) != Op("Clip", min=-0.0)
    assert repr(op) == "Op('Transpose', opset=13, perm=(1, 0))"
