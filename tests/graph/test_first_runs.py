"""A first run, which plans and may compile, holds up neither other models nor a forked child."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import kernelbay
from graph.helpers import model_of, plugin
from kernelbay import Runtime

NEGATE = model_of("g (float[n] x) => (y) { y = Neg(x) }")
X = np.arange(3, dtype=np.float32)
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")


class SlowToPrepare(kernelbay.Kernel):
    """Its first `prepare` waits until it is let go, as if it were compiling."""

    op = "Neg"

    def __init__(self):
        self.has_begun = threading.Event()
        self.may_finish = threading.Event()

    def prepare(self, call, record, context):
        if not self.has_begun.is_set():
            self.has_begun.set()
            assert self.may_finish.wait(120)

    def run(self, launch, inputs, outputs, context):
        np.negative(inputs[0], out=outputs[0])


@contextmanager
def in_first_run():
    """A runtime and a model, while another thread is stuck in that model's first run."""
    kernel = SlowToPrepare()
    runtime = Runtime([], plugins={"mine": plugin(kernel)})
    model = runtime.load(NEGATE)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(model.run, {"x": X})
        assert kernel.has_begun.wait(120)
        try:
            yield runtime, model
            assert not first.done()
        finally:
            kernel.may_finish.set()
        np.testing.assert_array_equal(first.result()["y"], -X)


def test_one_models_first_run_does_not_hold_up_another():
    with in_first_run() as (runtime, _):
        other = runtime.load(NEGATE)
        for length in (3, 2):
            np.testing.assert_array_equal(other.run({"x": X[:length]})["y"], -X[:length])


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_first_run_can_run_the_same_model():
    with in_first_run() as (_, model):
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_array_equal(model.run({"x": X})["y"], -X), daemon=True
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0


FORK_DURING_SETUP = """
import os, signal, sys, threading, time
import numpy as np
from kernelbay import Runtime

runtime = Runtime(["ref"])

def first_use():
    assert runtime.run("Neg", [np.ones(2)])[0] == -1
    assert runtime.load(sys.argv[1]).run({"x": np.ones(2, np.float32)})["y"][0] == -1

thread = threading.Thread(target=first_use)
thread.start()
for module in ("importlib_metadata", "kernelbay_ref", "google.protobuf"):
    while module not in sys.modules:  # The other thread is then in the middle of importing it.
        time.sleep(0.0005)
    if (child := os.fork()) == 0:
        signal.alarm(100)
        first_use()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, module
thread.join()
"""


@needs_fork
def test_a_child_forked_while_another_thread_sets_the_runtime_up_works(tmp_path):
    (tmp_path / "model.onnx").write_bytes(NEGATE.SerializeToString())
    command = [sys.executable, "-W", "ignore", "-c", FORK_DURING_SETUP, tmp_path / "model.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert (done.returncode, done.stderr) == (0, "")


FORK_THAT_WAITS = """
import os, threading, time
from kernelbay.forks import delaying_forks

def slow_import():
    with delaying_forks():
        has_begun.set()
        time.sleep(0.2)
        import logging

has_begun = threading.Event()
threading.Thread(target=slow_import).start()
has_begun.wait()
if os.fork() == 0:
    os._exit(0)
"""


@needs_fork
def test_a_fork_that_waits_for_imports_does_not_upset_loggings_lock():
    command = [sys.executable, "-W", "ignore", "-c", FORK_THAT_WAITS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert (done.returncode, done.stderr) == (0, "")
