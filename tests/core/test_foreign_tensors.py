"""Tensors of other libraries, through `__array__` and DLPack."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelbay import DTypeError, Op, kernel

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class ArrayLike:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array.copy()


class Exporter:
    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class Bfloat16Exporter(Exporter):
    """As PyTorch's tensors: `__array__` refuses bfloat16, and DLPack carries it."""

    def __array__(self, dtype=None, copy=None):
        raise TypeError("unsupported type")

    def __dlpack__(self, **options):
        capsule = self.array.view(np.uint16).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
        pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents.code = 4
        return capsule


@pytest.mark.parametrize("wrap", [ArrayLike, Exporter, OldExporter, lambda x: x.view(np.recarray)])
def test_foreign_inputs_give_numpy_results(ref, wrap):
    result = ref.run("MatMul", [wrap(X), wrap(X.T)])
    assert type(result) is np.ndarray
    assert_array_equal(result, X @ X.T, strict=True)


def test_dlpack_is_not_copied(runtime_with):
    runtime = runtime_with(kernel("Neg")(lambda x: np.full_like(x, np.shares_memory(x, X))))
    assert runtime.run("Neg", [Exporter(X)]).all()


def test_a_foreign_tensor_given_by_name_is_read_at_each_call(ref):
    shape = np.int64([3, 2])
    reshape = Op("Reshape", shape=Exporter(shape))
    for shape[:] in ([3, 2], [1, 6]):
        assert ref.run(reshape, [X]).shape == tuple(shape)


def test_bfloat16_through_dlpack(ref):
    x = X.astype(ml_dtypes.bfloat16).T
    assert_array_equal(ref.run("Add", [Bfloat16Exporter(x), x]), x + x, strict=True)


def test_out_through_dlpack(ref):
    target = Exporter(np.zeros_like(X))
    assert ref.run("Add", [X, X], out=target) is target
    assert_array_equal(target.array, 2 * X)


def test_a_view_whose_negation_is_pending_is_refused(ref):
    negated = Exporter(X.copy())
    negated.is_neg = lambda: True
    with pytest.raises(DTypeError, match="resolve_neg"):
        ref.run("Neg", [X], out=negated)


def test_out_that_only_gives_a_copy_is_refused(ref):
    with pytest.raises(DTypeError, match=r"`out` is a ArrayLike .* can be written"):
        ref.run("Add", [X, X], out=ArrayLike(X))


def test_a_mask_behind_dunder_array_is_not_dropped(ref):
    with pytest.raises(DTypeError, match="masked"):
        ref.run("Add", [X, ArrayLike(np.ma.masked_less(X, 2))])


def test_memory_of_an_absent_device_is_refused(ref):
    for given in (Exporter(X, device=2), type("OnGpu", (ArrayLike,), {"__cuda_array_interface__": {}})(X)):
        with pytest.raises(DTypeError, match="device that no working backend provides"):
            ref.run("Add", [X, given])


def test_what_the_other_library_says_is_passed_on(ref):
    class NeedsGradient(Exporter):
        def __dlpack__(self, **options):
            raise BufferError("use detach()")

    with pytest.raises(DTypeError, match=r"Add: B is a NeedsGradient .* detach"):
        ref.run("Add", [X, NeedsGradient(X)])
    with pytest.raises(DTypeError, match=r"Add: `out` is a NeedsGradient .* detach"):
        ref.run("Add", [X, X], out=NeedsGradient(X))
