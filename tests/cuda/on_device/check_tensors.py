"""The device: its memory, and tensors that come from other libraries and go to them."""

import copy
import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuda_device import cpu, device, floats, gpu, gpu_only, simulator_only
from kernelbay import DTypeError, KernelbayError, NoKernelError, Op
from kernelbay_cuda import dlpack


def test_host_arrays_of_any_layout_go_there_and_come_back():
    x = floats(3, 3)
    for odd in (x.T, x[::-1], np.broadcast_to(x[0], (3, 3)), x.astype(">f4"), x[0, 0], x[:0, None]):
        assert_array_equal(gpu.run("Add", [odd, x]), odd + x, strict=True)


def test_tensors_on_the_device_stay_there():
    x = floats(4, 4)
    there = device.upload(x)
    assert_array_equal(device.download(cpu.run("Add", [there[::-2], 1])), x[::-2] + 1)
    assert cpu.explain("Add", [x, x]).chosen.backend != "cuda"
    with pytest.raises(TypeError, match="A is on cuda, B is on cpu"):
        cpu.run("Add", [there, x])


@pytest.mark.parametrize("take", [pickle.dumps, copy.deepcopy, np.asarray])
def test_a_tensor_is_not_taken_for_its_fields(take):
    with pytest.raises(TypeError, match="is on the GPU"):
        take(device.upload(floats(3)))


def test_each_call_on_a_tensor_that_was_lent_waits_for_other_streams(monkeypatch):
    there = device.upload(floats(3))
    result = gpu.run("Add", [there, there])
    waits = []
    monkeypatch.setattr(device.machine, "finish_every_stream", lambda: waits.append(None))
    assert there.__cuda_array_interface__
    for _ in range(2):
        waits.clear()
        result = gpu.run("Add", [there, result])
        assert waits


def test_out_may_overlap_an_input():
    x = floats(3, 3)
    there, here = device.upload(x), x.copy()
    assert cpu.run("Add", [there[::-1], there], out=there) is there
    assert gpu.run("Add", [here[::-1], here], out=here) is here
    assert_array_equal([device.download(there), here], [x[::-1] + x] * 2)


def test_prepare():
    x, w = floats(2, 3), floats(3, 2)
    linear = gpu.prepare("MatMul", [x, w], constants=[1])
    assert_allclose(linear(x[:1]), x[:1] @ w, atol=1e-5)
    assert_allclose(device.download(linear(device.upload(x))), x @ w, atol=1e-5)


def test_tuning_stores_the_tiles():
    x = floats(3, 3)
    assert gpu.tune("MatMul", [x, x]).chosen.seconds > 0
    tiled = gpu.explain("MatMul", [x, x], kernel="cuda/MatMul/cuda/float32/plain/tiled").chosen
    assert tiled.seconds > 0 and type(tiled.record) is gpu.registry.record_types["cuda.tiles"]


def test_one_operator_is_not_moved_to_the_cpu_unasked():
    with pytest.raises(NoKernelError, match="the tensors are on cuda"):
        gpu.run("Det", [floats(2, 2)])
    with pytest.raises(DTypeError, match="cannot hold strings"):
        gpu.run("Identity", [np.array(["a"])])


def test_memory_is_used_again_only_when_nothing_refers_to_it():
    first = device.upload(floats(12345))
    address, window = first.address, first[5:]
    del first
    assert device.upload(floats(12345)).address != address
    del window
    assert device.upload(floats(12345)).address == address


def test_running_out_of_memory_leaves_the_runtime_usable():
    with pytest.raises(MemoryError, match="no room") as caught:
        [gpu.run("Expand", [device.upload(floats(1)), [2**33]]) for _ in range(64)]  # 32 GiB each
    assert isinstance(caught.value, KernelbayError)
    assert gpu.run("Add", [np.float32([1]), 2]) == 3


@simulator_only
def test_spare_memory_is_given_up_for_a_tensor_that_needs_it():
    for megabytes in (600, 700, 800):  # the simulator has 1,024
        assert device.empty((megabytes << 20,), np.dtype(np.uint8)).size


class Interface:
    """Another library's tensor. On the simulator, the GPU's memory is the host's."""

    def __init__(self, array, **more):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__ | more


class Exporter:
    def __init__(self, array, number=0):
        self.array, self.place, self.streams = array, (2, number), []

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        dlpack.labels_of(capsule).device = self.place
        return capsule


@simulator_only
def test_foreign_tensors_are_not_copied_and_their_streams_are_waited_for(monkeypatch):
    waits = []
    monkeypatch.setattr(device.machine, "finish", lambda stream=None: waits.append(stream))
    x, out = floats(2, 3), np.zeros((3, 2), np.float32)
    exporter = Exporter(x[::-1])
    cpu.run("Add", [Interface(x, stream=77), exporter], out=Interface(out.T))
    assert_array_equal(out.T, x + x[::-1])
    assert (waits[:3], exporter.streams) == ([77, 1, 1], [1])


@simulator_only
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (Interface(np.ndarray(2, np.float32, bytearray(32), offset=1)), "aligned"),
        (Interface(floats(2), mask=Interface(floats(2))), "mask"),
        (Interface(floats(2).astype(">f4")), "cannot hold >f4"),
        (Exporter(floats(2), number=1), "on GPU 1"),
    ],
)
def test_foreign_tensors_that_are_refused(given, cause):
    with pytest.raises(DTypeError, match=f"Add: A is a .*{cause}"):
        cpu.run("Add", [given, 1])


@simulator_only
def test_a_read_only_tensor_is_not_written():
    x = floats(2)
    x.flags.writeable = False
    with pytest.raises(KernelbayError, match="read-only"):
        cpu.run("Neg", [Interface(x)], out=Interface(x))


class Wrapped:
    """One of our own tensors, as another library would offer it."""

    def __init__(self, tensor):
        self._tensor = weakref.ref(tensor)

    def __dlpack_device__(self):
        return self._tensor().__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self._tensor().__dlpack__(stream=stream)


def test_bfloat16_leaves_and_comes_through_dlpack():
    x = floats(3, 4).astype(ml_dtypes.bfloat16)
    result = cpu.run("Transpose", [device.upload(x)])
    capsule = result.__dlpack__()
    assert (dlpack.labels_of(capsule).kind, dlpack.labels_of(capsule).bits) == (4, 16)
    assert_array_equal(device.download(cpu.run("Transpose", [Wrapped(result)])), x, strict=True)


def test_a_repeated_call_skips_its_checks_only_for_the_same_layout(monkeypatch):
    x = floats(4, 4)
    there = device.upload(x)
    cpu.run("Neg", [there])
    with monkeypatch.context() as patch:
        patch.setattr(cpu.runner, "request", None)
        assert_array_equal(device.download(cpu.run("Neg", [device.upload(2 * x)])), -2 * x)
    assert_array_equal(device.download(cpu.run("Neg", [there[::-1]])), -x[::-1])


def test_a_result_is_lent_until_its_borrower_lets_go(monkeypatch):
    x = floats(777, 3)
    result = device.upload(x)[::-1]
    assert result.__dlpack_device__() == (2, 0)
    assert result.__cuda_array_interface__["strides"] == (-12, 4)
    borrowed, alive = device.adopt(Wrapped(result)), weakref.ref(result)
    del result
    assert alive() and np.array_equal(device.download(borrowed), x[::-1])
    waits = []
    monkeypatch.setattr(device.machine, "finish_every_stream", lambda: waits.append(1))
    del borrowed
    gc.collect()
    device.upload(x), device.upload(x)
    assert not alive() and waits == [1]


@gpu_only
def test_pytorch_and_numba_tensors():
    import torch
    from numba import cuda

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(4096, 4096, device="cuda")
        for _ in range(3):  # still running when it is handed over
            x = x @ x / 4096
        result = cpu.run(Op("ReduceSum", axes=[0]), [x.T])
        taken = torch.from_dlpack(result)
        assert taken.data_ptr() == result.address and bool((taken == 4096).all())
    halves = torch.randn(3, 5, device="cuda").bfloat16()
    assert torch.equal(torch.from_dlpack(cpu.run("Transpose", [halves])), halves.T)
    doubled = cpu.run("Add", [cuda.to_device(np.float32([1, 2]))] * 2)
    assert cuda.as_cuda_array(doubled).copy_to_host().tolist() == [2, 4]


def test_repeated_calls_from_the_host_read_each_array_afresh():
    for _ in range(3):
        x, y = floats(2, 4), floats(4, 2).T
        assert_array_equal(gpu.run("Add", [x, y]), x + y)
        assert_array_equal(gpu.run("Add", [x, y.astype(">f4")]), x + y)
        assert_array_equal(gpu.run(Op("Split", num_outputs=2), [x])[1], x[1:])
