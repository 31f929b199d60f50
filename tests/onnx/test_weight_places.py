"""Weights where the temporary folder is missing, full or in memory, and the model's own files change."""

import errno
import gc
import os
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from kernelbay import ModelError, Runtime
from kernelbay.graph import weights
from kernelbay.graph.weights import WeightStore, release
from kernelbay.loading.files import FileRange
from kernelbay.loading.loader import read_model, runnable
from onnx_helpers import parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings")

W = np.random.default_rng(0).integers(-3, 4, (129, 257)).astype(np.float32)
X = np.ones((2, 129), np.float32)
PRODUCT = "y = MatMul(x, w)"


def model_of(w=W, nodes=PRODUCT):
    proto = parse(f"g (float[rows,129] x) => (y) {{ {nodes} }}")
    proto.graph.initializer.append(numpy_helper.from_array(w, "w"))
    return proto


def saved(folder, external=False, **options):
    """The model's path, and that of the file that holds its weight."""
    (folder / "m.data").unlink(missing_ok=True)
    onnx.save(model_of(**options), folder / "m.onnx", save_as_external_data=external, location="m.data")
    return folder / "m.onnx", folder / ("m.data" if external else "m.onnx")


def file_behind(array):
    """The name of the file that the array is mapped from, or nothing for ordinary memory."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *fields = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        if start <= array.ctypes.data < end:
            return fields[4] if fields[4:] and fields[4].startswith("/") else ""
    raise AssertionError


@pytest.fixture
def folders(monkeypatch):
    """Sets the temporary folder, and the one that is tried after it."""

    def use(first, second):
        monkeypatch.setattr(tempfile, "tempdir", str(first))
        monkeypatch.setattr(weights, "_DISK_TEMPORARY_FOLDER", str(second))

    return use


@pytest.fixture
def no_disk(tmp_path, folders):
    folders(tmp_path / "absent", "/proc")


@pytest.fixture
def without_gc():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def on_disk(tmp_path):
    if weights._is_in_memory(str(tmp_path)):
        pytest.skip("the tests' own folder is in memory")
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


def loaded(runtime, kind, folder, **options):
    if kind in ("path", "external"):
        return runtime.load(saved(folder, kind == "external", **options)[0])
    proto = model_of(**options)
    if kind == "replaced":
        return runtime.load(model_of(w=-W, **options), initializers={"w": W})
    model = runtime.load(proto.SerializeToString() if kind == "bytes" else proto)
    return pickle.loads(pickle.dumps(model)) if kind == "pickle" else model


KINDS = ["path", "external", "bytes", "proto", "pickle", "replaced"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "nodes", [PRODUCT, "v = Neg(w)  n = Neg(x)  y = MatMul(n, v)"], ids=["plain", "folded"]
)
def test_no_folder_can_be_written(ref, tmp_path, no_disk, kind, nodes):
    model = loaded(ref, kind, tmp_path, nodes=nodes)
    for rows in (2, 1):
        np.testing.assert_array_equal(model.run({"x": X[:rows]})["y"], X[:rows] @ W)


@pytest.mark.slow
def test_python_finds_no_temporary_folder_and_the_cache_cannot_be_written(tmp_path, no_disk, monkeypatch):
    def gettempdir():
        raise FileNotFoundError(errno.ENOENT, "No usable temporary directory found")

    monkeypatch.setattr(tempfile, "gettempdir", gettempdir)
    model = Runtime(cache_dir="/proc/kernelbay").load(saved(tmp_path)[0])
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ W)


@pytest.mark.parametrize("kind", KINDS)
def test_a_temporary_folder_in_memory_is_passed_over(ref, tmp_path, folders, on_disk, kind):
    if not weights._is_in_memory("/dev/shm"):
        pytest.skip("there is no tmpfs")
    folders("/dev/shm", on_disk)
    model = loaded(ref, kind, tmp_path)
    assert file_behind(model.graph.constants["w"]).startswith(str(on_disk))
    assert not list(on_disk.iterdir())
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ W)


def test_a_disk_that_fills_up_in_the_middle_of_a_weight(folders, on_disk):
    (on_disk / "second").mkdir()
    folders(on_disk, on_disk / "second")
    store, attempts = WeightStore(), []

    def read_chunks():
        attempts.append(None)
        yield W[:64].tobytes()
        if len(attempts) == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        yield W[64:].tobytes()

    earlier, later = store.keep(-W), store.write(W.shape, W.dtype, read_chunks)
    assert file_behind(later).startswith(str(on_disk / "second"))
    np.testing.assert_array_equal([earlier, later], [-W, W])


CHANGES = {
    "deleted": lambda path: path.unlink(),
    "renamed": lambda path: path.rename(path.with_name("other")),
    "replaced": lambda path: (path.with_name("new").write_bytes(b"new"), path.with_name("new").replace(path)),
    "touched": lambda path: os.utime(path, (1, 1)),
    "written again": lambda path: path.write_bytes(path.read_bytes()),
    "truncated": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(path.read_bytes().replace(W.tobytes(), (-W).tobytes())),
}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_with_no_disk_a_weight_is_private_until_it_is_released(ref, tmp_path, no_disk, external, change):
    path, data = saved(tmp_path, external)
    model = ref.load(path)
    CHANGES[change](data)
    release(model.graph.constants["w"])
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ W)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_with_no_disk_a_released_weight_is_right_or_refused(ref, tmp_path, no_disk, external, change):
    path, data = saved(tmp_path, external)
    model = ref.load(path)
    release(model.graph.constants["w"].T)
    assert file_behind(model.graph.constants["w"]) == str(data)
    CHANGES[change](data)
    uses = [
        lambda: model,
        lambda: pickle.loads(pickle.dumps(model)),
        lambda: model.verify({"x": X}) and model,
    ]
    for use in uses:
        if change in ("truncated", "overwritten"):
            with pytest.raises(ModelError, match=f"{data.name}' was overwritten"):
                use().run({"x": X})
        else:
            np.testing.assert_array_equal(use().run({"x": X})["y"], X @ W)


def test_with_no_disk_a_weight_that_a_run_still_reads_stays_private(ref, tmp_path, no_disk):
    path, _ = saved(
        tmp_path, nodes="i = ArgMax<keepdims=0, axis=1>(x)  e = Gather(w, i)  p = MatMul(x, w)  y = Add(e, p)"
    )
    model = ref.load(path)
    release(model.graph.constants["w"])
    path.write_bytes(b"")
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ W + W[0])


@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_changes_while_it_is_read(ref, tmp_path, monkeypatch, external):
    path, data = saved(tmp_path, external)
    os.utime(data, (1, 1))
    chunks = FileRange.chunks

    def interrupted(self):
        CHANGES["overwritten"](data)
        return chunks(self)

    monkeypatch.setattr(FileRange, "chunks", interrupted)
    with pytest.raises(ModelError, match="changed while it was being read"):
        ref.load(path)


@pytest.mark.parametrize("disk", [True, False])
def test_a_dropped_graph_leaves_no_open_file(ref, tmp_path, folders, disk, without_gc):
    if not disk:
        folders("/proc", "/proc")
    path, _ = saved(tmp_path, external=True)
    catalog = ref.registry.catalog
    before = len(os.listdir("/proc/self/fd"))
    graph = runnable(read_model(path, lambda: catalog)[0], catalog)
    assert len(os.listdir("/proc/self/fd")) <= before + 1
    del graph
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.slow
@pytest.mark.parametrize("padding", range(4))
def test_with_no_disk_native_kernels_pack_weights_at_any_offset_in_the_file(tmp_path, no_disk, padding):
    proto = model_of()
    proto.doc_string = " " * (1 + padding)
    onnx.save(proto, path := tmp_path / "m.onnx")
    model, x = Runtime().load(path), np.ones((40, 129), np.float32)
    for rows in (40, 1, 7):
        np.testing.assert_array_equal(model.run({"x": x[:rows]})["y"], x[:rows] @ W)
        assert file_behind(model.graph.constants["w"]) == str(path)
