"""The numba backend as AArch64 code. `make arm-check` runs these under an emulator, which is slow."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernelbay import Op, Runtime
from kernelbay_numba.code.host import host_level

pytestmark = pytest.mark.skipif(platform.machine() not in ("aarch64", "arm64"), reason="needs AArch64")

runtime = Runtime(["numba"], threads=2, fallback="raise")
reference = Runtime(["ref"])
rng = np.random.default_rng(0)

NETWORK = """<ir_version: 10, opset_import: ["": 21]>
g (float[n, 5, 9, 9] x) => (float[n, 7] y) {
    a = Conv(x, filters)  b = Relu(a)  c = GlobalAveragePool(b)  d = Flatten(c)
    e = MatMul(d, weights)  y = Softmax(e)
}"""


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def test_the_level_follows_the_processor():
    has_dot_products = os.environ.get("QEMU_CPU") != "cortex-a72"
    assert host_level().name == ("aarch64-dotprod" if has_dot_products else "aarch64")


@pytest.mark.parametrize("rows", [1, 23])
def test_products_of_bytes_are_exact(rows):
    a = rng.integers(0, 256, (rows, 301), np.uint8)
    b = rng.integers(-128, 128, (301, 39), np.int8)
    a[0], b[:, 0], b[:, 1] = 255, -128, 127
    multiply = runtime.prepare("MatMulInteger", [a, b], constants=[1])
    assert_array_equal(multiply(a), a.astype(np.int32) @ b.astype(np.int32), strict=True)


@pytest.mark.parametrize("bits", [4, 8])
def test_packed_weights_times_activations_in_int8(bits):
    op = Op("MatMulNBits", domain="com.microsoft", K=64, N=11, bits=bits, block_size=32, accuracy_level=4)
    inputs = [floats(1, 64), rng.integers(0, 256, (11, 2, 4 * bits), np.uint8), floats(11, 2) / 2**bits]
    multiply = runtime.prepare(op, inputs, constants=[1, 2])
    assert_allclose(multiply(inputs[0]), reference.run(op, inputs), atol=1e-4)


def test_high_precision_in_int16():
    a, b = floats(7, 130), floats(130, 37)
    kernel = "numba/MatMul/cpu/float32/plain/int16"
    result = runtime.prepare("MatMul", [a, b], constants=[1], kernel=kernel, precision="high")(a)
    exact = a.astype(np.float64) @ b
    assert 1e-6 < np.linalg.norm(result - exact) / np.linalg.norm(exact) < 1e-3


@pytest.mark.parametrize("size", [1, 2, 3, 5, 18])
def test_the_end_of_a_row_touches_nothing_beyond_it(size):
    x, out = floats(size), np.full(size + 4, 7, np.float32)
    runtime.run("Add", [x, x], out=out[:size])
    assert_array_equal(out, [*(x + x), 7, 7, 7, 7])


def test_threads_share_the_pool():
    x = floats(400_000)
    with ThreadPoolExecutor(3) as callers:
        sums = list(callers.map(lambda _: runtime.run("Add", [x, x]), range(6)))
    assert_array_equal(sums, [x + x] * 6)


def test_a_model_runs_and_a_second_process_compiles_nothing(tmp_path):
    source = onnx.parser.parse_model(NETWORK)
    for name, shape in {"filters": (6, 5, 3, 3), "weights": (6, 7)}.items():
        source.graph.initializer.append(onnx.numpy_helper.from_array(floats(*shape), name))
    onnx.save(source, tmp_path / "network.onnx")
    feeds = {"x": np.ones((2, 5, 9, 9), np.float32)}
    model = runtime.load(source)
    expected = reference.load(source).run(feeds)["y"]
    assert_allclose(model.run(feeds)["y"], expected, atol=1e-5)
    model.save(tmp_path / "network.kbay", feeds)

    program = """
import sys, numpy as np, kernelbay
runtime = kernelbay.Runtime(["numba"], threads=2)
feeds = {"x": np.ones((2, 5, 9, 9), np.float32)}
results = [runtime.load_saved("network.kbay").run(feeds)["y"], runtime.load("network.onnx").run(feeds)["y"]]
np.save("results.npy", results)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "results.npy"), [expected] * 2, atol=1e-5)


@pytest.mark.slow
@pytest.mark.kernelbay_backend("numba", runtime=runtime, largest=3000, every=13, dtypes=["float32", "uint8"])
def test_a_sample_of_the_kit(conformance):
    conformance.run()
