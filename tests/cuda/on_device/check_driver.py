"""The path through the driver: starting it, capturing graphs and keeping compiled code."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import onnx
import pytest
from numpy.testing import assert_allclose

import mock_gpu
from cuda_device import PLUGINS, cpu, device, floats, gpu, gpu_only, mock_only, needs_a_driver
from graph.helpers import assert_close, model_of
from kernelbay import Runtime
from kernelbay_cuda import cublas

pytestmark = needs_a_driver

LAYER = "g (float[batch, rows, 8] x) => (y) { a = MatMul(x, w)  b = Add(a, bias)  y = Mul(b, x) }"
PREAMBLE = """
import os, sys
import numpy as np
import kernelbay, kernelbay_cuda, kernelbay_ref, mock_gpu
if mock_gpu.is_selected():
    mock_gpu.install()
def runtime_on(device, **options):
    plugins = {"cuda": kernelbay_cuda, "ref": kernelbay_ref}
    return kernelbay.Runtime([], device=device, plugins=plugins, **options)
"""


@pytest.fixture(scope="module")
def layer():
    return model_of(LAYER, w=floats(8, 8), bias=floats(8))


def printed_by(program, **variables):
    paths = [str(Path(mock_gpu.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables
    done = subprocess.run(
        [sys.executable, "-c", PREAMBLE + program], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_program_on_the_cpu_leaves_the_gpu_to_its_forked_children():
    gpu.tune("Neg", [floats(3)])  # A stored record makes a runtime ask for the GPU's name.
    program = """
runtime = runtime_on("cpu")
runtime.run("Neg", [np.float32([1])])
print([backend.status for backend in runtime.backends if backend.name == "cuda"], flush=True)
if os.fork() == 0:
    print(runtime_on("cuda").run("Neg", [np.float32([2])]), flush=True)
    os._exit(0)
os.wait()
"""
    assert printed_by(program) == ["['ready']", "[-2.]"]


def test_a_child_of_a_program_on_the_gpu_is_told_why_it_has_none():
    program = """
runtime = runtime_on("cuda")
runtime.run("Neg", [np.float32([1])])
if os.fork() == 0:
    try:
        runtime.run("Neg", [np.float32([1])])
    except kernelbay.KernelbayError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    (message,) = printed_by(program)
    assert "start workers with `spawn`" in message


def test_with_a_driver_but_no_gpu_the_backend_is_unavailable():
    program = """
import warnings
warnings.simplefilter("error")
(backend,) = [backend for backend in runtime_on("cpu").backends if backend.name == "cuda"]
print(backend.status, backend.reason)
try:
    runtime_on("cuda").run("Neg", [np.float32([1])])
except kernelbay.BackendUnavailable as error:
    print("unavailable", error)
"""
    reason = "unavailable no usable GPU (CUDA error 100: no CUDA-capable device is detected)"
    assert printed_by(program, CUDA_VISIBLE_DEVICES="") == [reason, reason]


def test_a_second_process_compiles_nothing_for_any_shape(layer, tmp_path):
    onnx.save(layer, tmp_path / "layer.onnx")
    Runtime([], device="cuda", plugins=PLUGINS, cache_dir=tmp_path).load(layer).run({"x": floats(2, 3, 8)})
    program = f"""
model = runtime_on("cuda", cache_dir={str(tmp_path)!r}).load({str(tmp_path / "layer.onnx")!r})
for shape in [(2, 3, 8), (1, 1, 8), (1, 300, 8), (40, 7, 8)]:
    model.run({{"x": np.ones(shape, np.float32)}})
print("numba" in sys.modules)
"""
    assert printed_by(program) == ["False"]


@mock_only
def test_a_repeated_run_is_one_graph_and_a_spoilt_capture_is_tried_again(layer):
    model, feeds = gpu.load(layer), {"x": floats(2, 3, 8)}
    expected = cpu.load(layer).run(feeds)
    launched = mock_gpu.variable("graphs_launched")
    cublas._handle_for.cache_clear()  # The mock refuses to make a handle within a capture.
    counts = []
    for spoilt in (0, 1000, 2, 0):
        mock_gpu.variable("captures_to_spoil").value = spoilt
        launched.value = 0
        assert_close(model.run(feeds), expected)
        counts.append(launched.value)
    assert counts == [0, 0, 1, 1]
    assert mock_gpu.driver().mock_context_depth() == 0


@mock_only
def test_a_driver_that_is_older_than_the_toolkit_is_named_and_gets_no_stored_code(tmp_path):
    Runtime([], device="cuda", plugins=PLUGINS, cache_dir=tmp_path).run("Neg", [floats(3)])
    program = f"""
mock_gpu.variable("driver_version").value = 11080
try:
    runtime_on("cuda", cache_dir={str(tmp_path)!r}).run("Neg", [np.float32([1])])
except kernelbay.BackendUnavailable as error:
    print(error)
"""
    (message,) = printed_by(program)
    assert "the GPU's driver is for CUDA 11" in message


@mock_only
def test_no_room_for_cublas_or_for_a_graph_is_a_memory_error(layer):
    model, feeds = gpu.load(layer), {"x": floats(2, 3, 8)}
    expected = cpu.load(layer).run(feeds)
    is_full = mock_gpu.variable("is_full")
    cublas._handle_for.cache_clear()
    for _ in ("the run that makes cuBLAS's handle", "the run that makes the graph"):
        is_full.value = 1
        try:
            with pytest.raises(MemoryError):
                model.run(feeds)
        finally:
            is_full.value = 0
        assert_close(model.run(feeds), expected)


@gpu_only
def test_captures_survive_a_thread_that_keeps_waiting_for_the_whole_gpu(layer):
    from kernelbay_cuda import driver

    model, reference = gpu.load(layer), cpu.load(layer)
    is_done = threading.Event()

    def keep_waiting():
        driver.library().cuCtxPushCurrent_v2(device.machine.in_use()._context)
        while not is_done.is_set():
            driver.library().cuCtxSynchronize()

    waiter = threading.Thread(target=keep_waiting)
    waiter.start()
    try:
        for rows in range(2, 30):
            feeds = {"x": floats(2, rows, 8)}
            for _ in range(3):
                assert_close(model.run(feeds), reference.run(feeds))
    finally:
        is_done.set()
        waiter.join()


def test_without_cublas_the_tiled_product_serves(monkeypatch):
    monkeypatch.setattr(cublas, "library", lambda: None)
    runtime = Runtime([], device="cuda", plugins=PLUGINS)
    a, b = floats(9, 7), floats(7, 5)
    assert runtime.explain("MatMul", [a, b]).chosen.id.endswith("/tiled")
    assert_allclose(runtime.run("MatMul", [a, b]), a @ b, atol=1e-5)
