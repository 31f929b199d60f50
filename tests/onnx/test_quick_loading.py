"""What makes a model start quickly: few imports, and weights that are copied and packed on other threads."""

import errno
import gc
import os
import subprocess
import sys
import threading
from importlib import import_module
from pkgutil import iter_modules
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import kernelbay
import kernelbay_ref
from kernelbay import Kernel, KernelError, ModelError, Runtime
from kernelbay.forks import delaying_forks
from kernelbay.graph.weights import Room
from kernelbay.loading import protos
from kernelbay.loading.values import ValueReader
from kernelbay.native import compiling
from kernelbay.ops.definition import qualified
from kernelbay_ref.families import FAMILY_OF
from onnx_helpers import parse

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux copies in the background")

SIDE = 601  # A weight is then over 1 MiB, and no multiple of the store's alignment.
WEIGHTS = np.random.default_rng(0).integers(-1, 2, (4, SIDE, SIDE)).astype(np.float32)
X = np.eye(2, SIDE, dtype=np.float32)
Y = X @ WEIGHTS[0] @ WEIGHTS[1] @ WEIGHTS[2] @ WEIGHTS[3]


def saved(folder, **options):
    nodes = "a = MatMul(x, w0)  b = MatMul(a, w1)  c = MatMul(b, w2)  y = MatMul(c, w3)"
    proto = parse(f"g (float[2,{SIDE}] x) => (y) {{ {nodes} }}")
    proto.graph.initializer.extend(numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(WEIGHTS))
    onnx.save(proto, folder / "m.onnx", **options)
    return folder / "m.onnx"


LOAD_TWICE = """
import sys, kernelbay
runtime = kernelbay.Runtime(backends=["ref"])
runtime.load(sys.argv[1])
print("onnx" in sys.modules)
import onnx
print(len(runtime.load(onnx.load(sys.argv[1])).graph.nodes))
"""


def test_a_plain_model_loads_without_the_onnx_package(tmp_path):
    done = subprocess.run([sys.executable, "-c", LOAD_TWICE, saved(tmp_path)], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "4"], done.stderr


def test_the_installed_onnx_knows_the_opset_that_is_taken_on_trust():
    assert onnx.defs.onnx_opset_version() >= protos._OPSET_OF_OLDEST_ONNX


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "name", ["FLOAT", "DOUBLE", "INT32", "INT64", "BOOL", "FLOAT16", "BFLOAT16", "UINT8"]
)
def test_tensors_are_read_as_onnx_reads_them(name, raw):
    number = getattr(TensorProto, name)
    values = np.array([[0, 1, 3], [7, 100, 1]]).astype(helper.tensor_dtype_to_np_dtype(number))
    tensor = helper.make_tensor("t", number, values.shape, values.tobytes() if raw else values, raw=raw)
    found, expected = ValueReader().array(tensor), numpy_helper.to_array(tensor)
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("one_file", [None, True, False], ids=["inside", "external", "a file each"])
def test_large_weights_are_whole_and_private_once_loading_ends(ref, tmp_path, one_file):
    path = saved(tmp_path, save_as_external_data=one_file is not None, all_tensors_to_one_file=one_file)
    threads = threading.active_count()
    model = ref.load(path)
    assert threading.active_count() == threads
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    np.testing.assert_array_equal([model.graph.constants[f"w{n}"] for n in range(4)], WEIGHTS)


@linux
def test_a_copy_that_fails_in_the_background_is_made_again(ref, tmp_path, monkeypatch):
    attempts = []

    def full_disk(*arguments):
        attempts.append(arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "sendfile", full_disk)
    np.testing.assert_array_equal(ref.load(saved(tmp_path)).run({"x": X})["y"], Y)
    assert attempts


@linux
@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_is_cut_short_during_the_copy(ref, tmp_path, monkeypatch, external):
    path = saved(tmp_path, save_as_external_data=external, location="m.data")
    fill_from = Room.fill_from

    def interrupted(room, descriptor, offset):
        os.truncate(tmp_path / "m.data" if external else path, 10)
        fill_from(room, descriptor, offset)

    monkeypatch.setattr(Room, "fill_from", interrupted)
    with pytest.raises(ModelError, match=r"changed while it was being read|is truncated"):
        ref.load(path)


class Packer(Kernel):
    """A product whose packing waits until `threads` threads are packing."""

    op = "MatMul"
    priority = 1000

    def __init__(self, threads, fails=False):
        self.together = threading.Barrier(threads, timeout=60)
        self.packed_on = []
        self.fails = fails

    def prepare(self, call, record, context):
        if self.fails:
            raise ValueError("no pack today")
        self.together.wait()
        self.packed_on.append(threading.get_ident())
        return call.inputs[1].value.copy()

    def reshape(self, call, prepared, record, context):
        return prepared

    def run(self, launch, inputs, outputs, context):
        np.matmul(inputs[0], launch, out=outputs[0])

    @kernelbay.hookimpl
    def kernelbay_kernels(self):
        return [self]


@pytest.mark.parametrize("threads", [1, 2])
def test_each_weight_is_packed_once_on_the_runtimes_threads(tmp_path, threads):
    packer = Packer(threads)
    model = Runtime(backends=["packer"], threads=threads, plugins={"packer": packer}).load(saved(tmp_path))
    np.testing.assert_array_equal(model.run({"x": X})["y"], Y)
    assert (len(packer.packed_on), len(set(packer.packed_on))) == (4, threads)


def test_a_pack_that_fails_on_another_thread_is_blamed_on_its_node(tmp_path):
    runtime = Runtime(backends=["packer"], threads=2, plugins={"packer": Packer(2, fails=True)})
    with pytest.raises(KernelError, match=r"MatMul \(node .*no pack today"):
        runtime.load(saved(tmp_path)).run({"x": X})


class Compiler(Kernel):
    """A kernel whose first `reshape` compiles, and lasts until the others have begun theirs."""

    priority = 1000
    compiles_in_reshape = True

    def __init__(self, op, together):
        self.op = op
        self.together = together
        self.is_compiled = False

    def reshape(self, call, prepared, record, context):
        if not self.is_compiled:
            self.is_compiled = True
            with compiling(self.op):
                self.together.wait()

    def run(self, launch, inputs, outputs, context):
        getattr(np, self.op.lower())(inputs[0], out=outputs[0])


def test_while_a_plan_compiles_one_kernel_the_later_ones_begin():
    together = threading.Barrier(3, timeout=60)
    kernels = [Compiler(op, together) for op in ("Abs", "Sqrt", "Floor")]
    plugin = SimpleNamespace(kernelbay_kernels=kernelbay.hookimpl(lambda: kernels))
    runtime = Runtime(backends=["slow"], threads=2, plugins={"slow": plugin})
    model = runtime.load(parse("g (float[1] x) => (y) { a = Abs(x)  b = Sqrt(a)  y = Floor(b) }"))
    threads = threading.active_count()
    assert model.run({"x": np.float32([-10])})["y"].tolist() == [3]
    assert not together.broken and threading.active_count() == threads


def test_the_collectors_threshold_is_restored_after_an_import():
    usual = gc.get_threshold()
    with delaying_forks(), delaying_forks():
        assert gc.get_threshold() > usual
    assert gc.get_threshold() == usual
    with delaying_forks():
        gc.set_threshold(1234)
    chosen = gc.get_threshold()[0]
    gc.set_threshold(*usual)
    assert chosen == 1234


def test_what_an_import_makes_skips_the_young_collections(tmp_path, monkeypatch):
    if gc.get_freeze_count():
        pytest.skip("this Python starts with frozen objects")
    (tmp_path / "many_lists.py").write_text("LISTS = [[] for _ in range(5000)]")
    monkeypatch.syspath_prepend(tmp_path)
    with delaying_forks():
        lists = import_module("many_lists").LISTS
    del sys.modules["many_lists"]
    assert any(found is lists for found in gc.get_objects(generation=2))
    assert gc.get_freeze_count() == 0


def test_an_import_leaves_the_programs_frozen_objects_frozen(tmp_path):
    (tmp_path / "many_lists.py").write_text("LISTS = [[] for _ in range(5000)]")
    program = """
import gc
from kernelbay.forks import delaying_forks
gc.freeze()
with delaying_forks():
    import many_lists
assert gc.get_freeze_count() > 1000
assert any(found is many_lists.LISTS for found in gc.get_objects())
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_references_table_finds_every_kernel_in_its_package():
    names = [found.name for found in iter_modules(kernelbay_ref.__path__)]
    values = [value for name in names for value in vars(import_module(f"kernelbay_ref.{name}")).values()]
    defined = {value for value in values if isinstance(value, Kernel)}
    offered = Runtime(backends=["ref"]).registry.backend("ref").offer.kernels
    assert {kernel.op for kernel in defined - set(offered)} == set(), "add them to kernelbay_ref/families.py"
    assert len(offered) == len(defined)
    assert {qualified(kernel.domain, kernel.op) for kernel in offered} == set(FAMILY_OF)


def test_rare_operators_are_imported_only_when_asked_for():
    program = """
import sys, numpy as np, kernelbay
runtime = kernelbay.Runtime(["ref"])
rare = {"kernelbay.ops.standard.signal", "kernelbay_ref.signal"}
assert runtime.run("Neg", [np.ones(1)]).tolist() == [-1]
assert not rare & set(sys.modules)
assert np.allclose(runtime.run("HannWindow", [np.array(2)]), [0, 1])
assert rare <= set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_plain_model_starts_without_the_code_for_other_kinds(tmp_path):
    program = """
import sys, numpy as np, kernelbay
unneeded = {"zipp", "kernelbay.ops.ml.forest", "kernelbay.execution.device_executor"} - set(sys.modules)
model = kernelbay.Runtime(["ref"]).load("model.onnx")
assert model.run({"x": np.float32([1])})["y"].tolist() == [-1]
assert not unneeded & set(sys.modules), unneeded & set(sys.modules)
"""
    (tmp_path / "model.onnx").write_bytes(parse("g (float[1] x) => (y) { y = Neg(x) }").SerializeToString())
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
