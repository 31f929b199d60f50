"""Runtimes, models and caches that are used elsewhere than where they were made."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernelbay
from onnx_helpers import parse
from tuning.rivals import RIVALS

X = np.arange(12, dtype=np.float32)


def test_a_used_runtime_is_pickled_as_its_arguments(tmp_path):
    runtime = kernelbay.Runtime(["ref"], threads=3, tune=True, cache_dir=tmp_path, fallback="warn")
    runtime.run("Neg", [X], backend="ref")
    copy = pickle.loads(pickle.dumps(runtime))
    assert (copy.threads, copy.tunes, copy.cache_dir, copy.fallback) == (3, True, tmp_path, "warn")
    assert copy.explain("Add", [X, X]).chosen.backend == "ref"


def test_defaults_are_those_of_the_process_that_unpickles(tmp_path, monkeypatch):
    runtime = kernelbay.Runtime()
    assert runtime.cache_dir != tmp_path
    monkeypatch.setenv("KERNELBAY_CACHE_DIR", str(tmp_path))
    assert pickle.loads(pickle.dumps(runtime)).cache_dir == tmp_path


@pytest.fixture
def model(tmp_path):
    """Already run, with a weight large enough to be mapped from a file, and that file gone."""
    proto = parse("""
        g (float[n, 12] x, bool c) => (float[n, 2048] y, float[2] k) {
            y = MatMul(x, w)
            k = If(c) <then_branch = a () => (float[2] one) <float[2] one = {1, 1}> {},
                       else_branch = b () => (float[2] two) <float[2] two = {2, 2}> {}>
        }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((12, 2048), np.float32), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    pins = {"y": "ref/MatMul/cpu/float32/plain/numpy"}
    model = kernelbay.runtime.load(tmp_path / "m.onnx", disable=["views"], pins=pins)
    model.run({"x": X[None], "c": True})
    for path in tmp_path.iterdir():
        path.unlink()
    return model


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_pickled_model_keeps_its_pins_and_guards_its_constants(model, protocol):
    copy = pickle.loads(pickle.dumps(model, protocol))
    feeds = {"x": X[None], "c": True}
    copy.run(feeds)["k"][:] = 9
    assert copy.run(feeds)["k"].tolist() == [1, 1]
    assert copy.explain(feeds).as_json() == model.explain(feeds).as_json()


def test_a_pickled_model_runs_in_another_process(model):
    code = "import pickle, sys; m, feeds = pickle.load(sys.stdin.buffer); print(m.run(feeds)['y'].mean())"
    message = pickle.dumps((model, {"x": X[None], "c": False}))
    done = subprocess.run([sys.executable, "-c", code], input=message, stdout=subprocess.PIPE, check=True)
    assert float(done.stdout) == X.sum()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.filterwarnings("error")
def test_a_read_only_store_is_read_and_left_as_it_is(start):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        user = os.geteuid()
        start(**RIVALS, cache_dir=folder).tune("Add", [X, X])
        (store,) = folder.iterdir()
        before = store.read_bytes()
        later = start(**RIVALS, cache_dir=folder)
        assert later.backends  # found while the checkout can still be read
        store.chmod(0o444)
        folder.chmod(0o555)
        os.seteuid(user or 65534)  # root becomes nobody, as in a container
        try:
            assert later.explain("Add", [X, X]).is_stored
            with pytest.raises(kernelbay.StoreError, match="readonly"):
                later.tune("Add", [X[:3], X[:3]])
        finally:
            os.seteuid(user)
        choices = [later.explain("Add", [x, x]) for x in (X, X[:3])]
        assert [(found.chosen.backend, found.source) for found in choices] == [("b", "stored record")] * 2
        assert store.read_bytes() == before
