"""The files that earlier releases stored open whole. `released/0.1.0` was written by that release."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernelbay
from kernelbay.devices.device import HOST
from kernelbay.records.codec import decode
from kernelbay.records.exchange import from_document, to_document
from kernelbay.records.signature import KERNELS, signature
from kernelbay.records.store import Store
from tuning.rivals import plugin

pytestmark = pytest.mark.filterwarnings("error::kernelbay.KernelbayWarning")

RELEASED = Path(__file__).parent / "released" / "0.1.0"
EXPORT = (RELEASED / "records.json").read_bytes()


@pytest.fixture
def store(tmp_path):
    shutil.copyfile(RELEASED / "records.sqlite", tmp_path / "records.sqlite")
    return Store(tmp_path / "records.sqlite")


def test_the_store_and_the_export_hold_the_same_15_records(store):
    results, unreadable = store.contents()
    assert (len(results), unreadable) == (15, [])
    assert results == from_document(EXPORT)
    assert json.loads(to_document(results)) == json.loads(EXPORT)


def test_the_export_imports_once(store, tmp_path):
    assert store.merge(from_document(EXPORT)) == 0
    with_sorted_keys = json.dumps(json.loads(EXPORT), sort_keys=True).encode()
    assert store.merge(from_document(with_sorted_keys)) == 0
    empty = Store(tmp_path / "new.sqlite")
    assert empty.merge(from_document(EXPORT)) == 15
    assert empty.read() == store.read()


def test_the_stored_ids_settings_and_signatures_still_mean_the_same(store):
    runtime = kernelbay.Runtime()
    for result in store.read():
        for measurement in result.measurements:
            if result.topic == KERNELS and measurement.fault is None:
                assert runtime.registry.entry(measurement.subject).op == result.operator
                assert decode(measurement.record, runtime.registry.record_types) is not None
    x, w = np.ones((64, 100), np.float32), np.ones((100, 128), np.float32)
    assert signature(runtime.request("MatMul", [x, w], [1]).call) == store.read()[0].call


def test_the_faulty_kernel_stays_excluded_and_a_new_tuning_loses_nothing(store, monkeypatch):
    before = store.read()
    monkeypatch.setattr(HOST, "describe", lambda: before[0].hardware)
    wrong = kernelbay.kernel("Tanh", name="wrong", dtypes=["float32"], priority=999)(lambda x: x + 1)
    runtime = kernelbay.Runtime([], cache_dir=store.path.parent, plugins={"faulty": plugin(wrong)})
    x = np.linspace(-1, 1, 5, dtype=np.float32)
    [faulty] = [found for found in runtime.explain("Tanh", [x]).candidates if found.backend == "faulty"]
    assert faulty.reason.startswith("known to be wrong: output 0 has 6.880775")
    np.testing.assert_allclose(runtime.run("Tanh", [x]), np.tanh(x), rtol=1e-6)

    runtime.tune("Neg", [x], budget=0.01)
    assert len(store.read()) == 16
    assert all(result in store.read() for result in before)


def test_the_pins_resolve_and_hold(tmp_path):
    proto = onnx.parser.parse_model((RELEASED / "pinned.onnxtxt").read_text())
    model = kernelbay.Runtime().load(proto, pins=RELEASED / "pins.json")
    x = np.linspace(-0.2, 0.2, 32, dtype=np.float32).reshape(1, 2, 4, 4)
    model.save_pins(tmp_path / "pins.json", {"x": x})
    released = json.loads((RELEASED / "pins.json").read_text())
    assert json.loads((tmp_path / "pins.json").read_text()) == {**released, "release": kernelbay.__version__}

    rectified = np.maximum(np.einsum("oi,nihw->nohw", [[1, 2], [3, 4]], x), 0)
    exponentials = np.exp(rectified @ np.arange(1, 9).reshape(4, 2) + [1, -1])
    expected = np.sin(exponentials / exponentials.sum(axis=-1, keepdims=True))
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, rtol=1e-4)
