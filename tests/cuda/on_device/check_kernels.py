"""Every kernel against the reference."""

import ctypes
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernelbay
from cuda_device import PLUGINS, cpu, floats, gpu, simulating, simulator_only
from kernelbay import Op, OutOfRangeError, Runtime
from kernelbay.testing import LARGEST, checks
from kernelbay_cuda.kernels import cublas
from kernelbay_cuda.kernels.tiles import Product, Tiles

SAMPLE = {"largest": 250, "every": 7, "dtypes": ["float32", "bool"]}


@pytest.mark.kernelbay_backend(
    "cuda", runtime=gpu, **SAMPLE if simulating() else {"largest": LARGEST, "every": 23}
)
def test_a_sample_of_the_kit(conformance):
    conformance.run()


@pytest.mark.slow
@pytest.mark.kernelbay_backend("cuda", runtime=gpu, largest=250 if simulating() else LARGEST)
def test_the_whole_kit(conformance):
    if not simulating():
        conformance.run()
        return
    # The simulator takes most of a minute over one product, and a kernel's code is the same for each dtype.
    first, *others = conformance.entries
    replace(conformance, entries=[first]).run()
    if others:
        replace(conformance, entries=others, every=7).run()


def fused(name, **attributes):
    return Op(name, domain="kernelbay", **attributes)


def assert_matches(op, inputs, tolerance=1e-5):
    assert gpu.explain(op, inputs).chosen.backend == "cuda"
    assert_allclose(gpu.run(op, inputs), cpu.run(op, inputs), rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (Op("Gelu"), [(3, 7)]),
        (Op("Less"), [(3, 7), (7,)]),
        (Op("ReduceMean", axes=[0]), [(9, 2)]),
        (Op("LayerNormalization"), [(2, 19), (19,), (19,)]),
        (Op("Conv", pads=[1, 1, 1, 1]), [(1, 2, 3, 3), (3, 2, 3, 3), (3,)]),
        (fused("FusedAttention", scale=0.5), [(3, 9), (9, 5), (5, 9), (5,)]),
    ],
    ids=lambda given: getattr(given, "name", ""),
)
def test_float16_is_stored_and_float32_is_computed(op, shapes):
    assert_matches(op, [floats(*shape).astype(np.float16) for shape in shapes], 1e-2)


def test_float16_sums_do_not_stall():
    ones = np.ones(2100, np.float16)  # in float16, 2048 + 1 is 2048
    assert gpu.run("ReduceSum", [ones]) == 2100
    assert gpu.run("MatMul", [np.float16([2048, *[1] * 8]), ones[:9]]) == 2056


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_float_beyond_int32_becomes_a_byte_of_zero(dtype):
    x = np.float32([np.inf, -np.inf, np.nan, 3e9, -3e9, 300])
    assert gpu.run(Op("Cast", to=dtype), [x]).tolist() == [0, 0, 0, 0, 0, 44]


def test_integers_keep_every_bit():
    big = np.int64([2**62 + 1, -(2**53) - 1])
    for op, inputs in [("Add", [big, big]), ("Max", [big, big - 1]), ("Equal", [big, big - [0, 1]])]:
        assert_array_equal(gpu.run(op, inputs), cpu.run(op, inputs), strict=True)


@pytest.mark.parametrize("tiles", [Tiles(side=8, each=8, depth=2), Tiles(side=4, each=1, depth=8)], ids=str)
@pytest.mark.parametrize("turned", [0, 1])
def test_the_kinds_of_tile_that_a_gpu_uses(monkeypatch, tiles, turned):
    """Runs of four lines to a thread, and several threads to a line."""
    monkeypatch.setattr(Product, "choices", lambda self, device: [tiles])
    size = tiles.side * tiles.each
    a, b = floats(size - 1, 9), floats(9, size + 3)
    a[0, 0], b[-1, -1] = np.nan, np.inf  # the zeros beyond an edge must not meet these
    fresh, op = Runtime([], device="cuda", plugins=PLUGINS), Op("Gemm", transA=turned, transB=turned)
    assert_allclose(fresh.run(op, [a.T, b.T] if turned else [a, b]), cpu.run("MatMul", [a, b]), atol=1e-5)


@pytest.mark.parametrize("zero_nan", [0, 1])
def test_attention_with_rows_masked_in_part_and_in_full(zero_nan):
    mask = np.zeros((3, 5), np.float32)
    mask[0], mask[1, :4] = -np.inf, -np.inf
    assert_matches(
        fused("FusedAttention", zero_nan=zero_nan), [floats(3, 2), floats(2, 5), floats(5, 2), mask]
    )


def test_attention_to_no_keys():
    assert_matches(fused("FusedAttention"), [floats(3, 2), floats(2, 0), floats(0, 2)])


@pytest.mark.parametrize(("shape", "index"), [((4, 3), 4), ((4, 3), -5), ((4, 0), 2**40), ((0, 3), 0)])
def test_an_index_out_of_range_raises_as_on_the_cpu(shape, index):
    messages = []
    for runtime in (cpu, gpu):
        with pytest.raises(OutOfRangeError) as caught:
            runtime.run("Gather", [floats(*shape), [index]])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert_matches("Gather", [floats(4, 3), [-4, 3]])


def sgemm(
    handle, turn_a, turn_b, m, n, k, alpha, a, lda, a_step, b, ldb, b_step, beta, c, ldc, c_step, count
):
    """`cublasSgemmStridedBatched` as NVIDIA documents it."""

    def stored(address, rows, columns, pitch, step):
        assert pitch >= max(rows, 1)
        size = (count - 1) * step.value + (columns - 1) * pitch + rows
        memory = (ctypes.c_float * size).from_address(address.value)
        return np.ndarray((count, rows, columns), np.float32, memory, 0, (4 * step.value, 4, 4 * pitch))

    left = stored(a, k, m, lda, a_step).mT if turn_a else stored(a, m, k, lda, a_step)
    right = stored(b, n, k, ldb, b_step).mT if turn_b else stored(b, k, n, ldb, b_step)
    assert (alpha._obj.value, beta._obj.value) == (1, 0)
    with np.errstate(all="ignore"):
        stored(c, m, n, ldc, c_step)[...] = left @ right


@simulator_only
def test_what_cublas_is_asked(monkeypatch):
    library = SimpleNamespace(cublasSgemmStridedBatched=sgemm)
    monkeypatch.setattr(cublas, "_library", lambda: library)
    monkeypatch.setattr(cublas, "_handle", lambda stream: None)
    kernels = kernelbay.hookimpl(lambda: [cublas.Cublas(op) for op in cublas.OPERATORS])
    runtime = Runtime([], plugins=PLUGINS | {"blas": SimpleNamespace(kernelbay_kernels=kernels)})
    for check in checks("blas", runtime=runtime, largest=250):
        check.run()
