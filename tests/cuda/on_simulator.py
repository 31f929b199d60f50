"""The CUDA backend's results. `test_cuda.py` runs this file in a process that has numba's simulator on."""

import ctypes

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

from kernelbay import NoKernelError, Runtime, runtime
from kernelbay_cuda.kernels import MatMul, TileRecord

gpu = Runtime(device="cuda")
rng = np.random.default_rng(0)


def random(shape, dtype="float32"):
    return np.array(9 * rng.standard_normal(shape), dtype)


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((257,), (257,), "float32"),
        ((2, 1, 3), (4, 1), "float64"),
        ((), (2, 3), "int32"),
        ((), (), "int64"),
        ((0, 3), (3,), "float32"),
    ],
)
def test_add(left, right, dtype):
    a, b = random(left, dtype), random(right, dtype)
    assert gpu.explain("Add", [a, b]).chosen.id == f"cuda/Add/cuda/{dtype}/plain/broadcast"
    result = gpu.run("Add", [a, b])
    assert type(result) is np.ndarray
    assert_array_equal(result, np.asarray(a + b), strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 9), (9, 3)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 2, 3), (2, 3, 1)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
    ],
)
def test_matmul(left, right):
    a, b = random(left, "float64"), random(right, "float64")
    assert_allclose(gpu.run("MatMul", [a, b]), np.asarray(a @ b), atol=1e-10, strict=True)


@pytest.mark.parametrize(("tile", "m", "k", "n"), [(2, 5, 7, 3), (2, 4, 4, 4), (3, 2, 7, 7), (16, 3, 17, 2)])
def test_every_edge_of_a_tile(tile, m, k, n):
    a, b = random((m, k)), random((k, n))
    a[0, 0], b[-1, -1] = np.nan, np.inf  # the zeros beyond an edge must not meet these
    c = cuda.to_device(np.full((m, n), 12345, np.float32))
    call, context = gpu.request("MatMul", [a, b]).call, gpu.dispatcher.context("cuda")
    MatMul().reshape(call, None, TileRecord(tile), context)(cuda.to_device(a), cuda.to_device(b), c)
    assert_allclose(c.copy_to_host(), a @ b, atol=1e-3)


def test_the_tile_is_a_registered_record():
    x = random((100, 100))
    assert gpu.explain("MatMul", [x, x]).chosen.record == gpu.registry.record_types["cuda.tile"](tile=16)


def test_odd_host_arrays():
    x = random((3, 3))
    for odd in (x.T, x[::-1], np.broadcast_to(x[0], (3, 3)), x.astype(">f4")):
        assert_array_equal(gpu.run("Add", [odd, x]), odd + x)


def test_device_tensors_stay_on_the_device():
    x = random((4, 4))
    on_device = cuda.to_device(x)
    assert_array_equal(runtime.run("Add", [on_device[::-1, ::2], 1]).copy_to_host(), x[::-1, ::2] + 1)
    assert_allclose(runtime.run("MatMul", [on_device.T, on_device]).copy_to_host(), x.T @ x, atol=1e-3)
    assert runtime.explain("Add", [x, x]).chosen.backend != "cuda"
    with pytest.raises(TypeError, match="A is on cuda, B is on cpu"):
        runtime.run("Add", [on_device, x])


def test_out():
    x = random((3, 3))
    on_device, on_host = cuda.to_device(x), x.copy()
    assert runtime.run("Add", [on_device.T, on_device], out=on_device) is on_device
    assert gpu.run("Add", [on_host.T, on_host], out=on_host) is on_host
    assert_array_equal([on_device.copy_to_host(), on_host], [x.T + x] * 2)


def test_prepare():
    x, w = random((2, 3)), random((3, 2))
    linear = gpu.prepare("MatMul", [x, w], constants=[1])
    assert_allclose(linear(x[:1]), x[:1] @ w, atol=1e-3)
    assert_allclose(linear(cuda.to_device(x)).copy_to_host(), x @ w, atol=1e-3)


class Foreign:
    """Another library's tensor. On the simulator, device memory is host memory."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__


def test_cuda_array_interface(monkeypatch):
    # The simulator lacks `as_cuda_array`, but has the class of what it would return.
    def as_cuda_array(given):
        return cuda.devicearray.FakeCUDAArray(given.array)

    monkeypatch.setattr(cuda, "as_cuda_array", as_cuda_array, raising=False)
    x, out = random((2, 3)), np.zeros((2, 3), np.float32)
    runtime.run("Add", [Foreign(x), Foreign(x[::-1])], out=Foreign(out))
    assert_array_equal(out, x + x[::-1])
    unaligned = np.ndarray(2, np.float32, ctypes.create_string_buffer(32), offset=1)
    with pytest.raises(TypeError, match=r"Add: A is a Foreign .* aligned"):
        runtime.run("Add", [Foreign(unaligned), 1])


def test_an_operator_without_a_kernel_is_not_moved_to_the_cpu_unasked():
    with pytest.raises(NoKernelError, match="the tensors are on cuda"):
        gpu.run("Cos", [random((2, 2))])
