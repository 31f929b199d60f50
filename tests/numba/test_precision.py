"""Half precision, narrow weights and integers."""

import platform

import ml_dtypes
import numpy as np
import pytest

from graph.helpers import assert_close, assert_matches_reference, model_of, ops_of
from kernelbay import ArgumentError, Op, Runtime
from kernelbay_numba.isa import AVX2, AVX2_VNNI, BASELINE
from kernelbay_numba.plugin import Plugin
from onnx_helpers import floats

HALVES = [np.float16, ml_dtypes.bfloat16]
LAYER = "g (int64[n] ids) => (y) { x = Gather(table, ids)  a = MatMul(x, w)  b = Add(a, bias)  y = Relu(b) }"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
CONVERSIONS = """
    import ml_dtypes, numpy as np
    from kernelbay import Op, runtime
    for dtype in (np.float16, ml_dtypes.bfloat16):
        every = np.arange(2**16, dtype=np.uint16).view(dtype)
        with np.errstate(all="ignore"):
            wide = every.astype(np.float32)
            ties = (wide[:-1].astype(np.float64) / 2 + wide[1:].astype(np.float64) / 2).astype(np.float32)
            edges = np.float32([65519.99, 65520, 1e5, 3.4e38, 1e-45])
            near = np.concatenate([wide, edges, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
            widened = runtime.run(Op("Cast", to="float32"), [every], backend="numba")
            np.testing.assert_array_equal(widened, wide)
            narrow = runtime.run(Op("Cast", to=dtype), [near], backend="numba")
            np.testing.assert_array_equal(narrow.astype(np.float32), near.astype(dtype).astype(np.float32))
"""


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this", "generic"])
def test_conversions_round_to_nearest_even(python, processor):
    assert python(CONVERSIONS, **processor) is None


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_sums_do_not_stall(runtime, dtype):
    ones = np.ones((2, 8192), dtype)
    assert runtime.run("MatMul", [ones, ones.T], backend="numba").tolist() == [[8192] * 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("before", ["a = Add(x, x)", "b = Mul(x, x)  a = Mul(b, x)"])
def test_arithmetic_before_a_float32_kernel_does_not_overflow_float16(runtime, before):
    source = model_of(
        f"g (float16[1,4] x) => (y) {{ {before}  y = LayerNormalization(a, g) }}", g=np.ones(4, np.float16)
    )
    y = runtime.load(source).run({"x": np.float16([[6e4, 0, -6e4, 0]])})["y"]
    np.testing.assert_allclose(y, [[2**0.5, 0, -(2**0.5), 0]], atol=1e-3)


def routine_of(model, feeds):
    return next(step.routine for step in model.explain(feeds).steps if "MatMul" in step.choice.call.name)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_half_precision_model_is_fused_and_keeps_its_weights_narrow(runtime, dtype):
    weights = {"table": floats(9, 200), "w": floats(200, 170), "bias": floats(170)}
    model = runtime.load(model_of(LAYER, **{name: x.astype(dtype) for name, x in weights.items()}))
    for ids in ([3], [1, 2, 8] * 5):
        assert_matches_reference(model, feeds := {"ids": np.array(ids)}, 0.02)
        assert routine_of(model, feeds).startswith(f"gemm_{np.dtype(dtype).name}_")
    assert ops_of(model, feeds) == ["Gather", "Cast", "FusedMatMul", "Cast"]


def test_a_comparison_sees_rounded_values(runtime):
    source = model_of(
        "g (float16[1, 2] x, float16[1, 1] sum) => (y) { a = MatMul(x, w)  y = Equal(a, sum) }",
        w=np.ones((2, 1), np.float16),
    )
    assert runtime.load(source).run({"x": [[2048.0, 1.0]], "sum": [[2048.0]]})["y"].item()


@pytest.mark.parametrize(
    ("weights", "error"), [("float32", 1e-6), ("float16", 1e-3), ("bfloat16", 8e-3), ("int8", 2e-2)]
)
def test_weights_are_narrow_only_on_request(weights, error):
    given = {"table": floats(200, 200), "w": floats(200, 170), "bias": floats(170)}
    model = Runtime(threads=2, weights=weights).load(model_of(LAYER, **given))
    for ids in ([3], [1, 2, 8] * 5):
        expected = np.maximum(given["table"][ids] @ given["w"] + given["bias"], 0)
        assert_close(model.run(feeds := {"ids": np.array(ids)}), {"y": expected}, error)
        assert routine_of(model, feeds).startswith(f"gemm_{weights}_")


def test_weights_that_overflow_float16_stay_in_float32():
    w = floats(200, 170)
    w[5, 5] = 7e4
    model = Runtime(threads=2, weights="float16").load(
        model_of(LAYER, table=floats(9, 200), w=w, bias=floats(170))
    )
    assert_matches_reference(model, feeds := {"ids": np.array([1, 2])}, 1e-6)
    assert routine_of(model, feeds).startswith("gemm_float32_")
    with pytest.raises(ArgumentError, match="`weights` takes one of"):
        Runtime(weights="int4")


@pytest.mark.parametrize(
    ("isa", "largest", "zero", "routine"),
    [
        (AVX2, 127, 3, "int16"),
        (AVX2, 64, 3, "int8"),
        (AVX2, 127, 0, "int8"),
        (AVX2_VNNI, 127, 3, "int8"),
        (BASELINE, 64, 0, "int16"),
    ],
    ids=["pairs", "small quads", "split quads", "quads", "baseline"],
)
def test_every_kind_of_word_is_exact_at_the_extremes(isa, largest, zero, routine):
    runtime, random = Runtime(threads=2, plugins={"numba": Plugin(isa)}), np.random.default_rng(0)
    a = random.choice(np.uint8([0, 1, 127, 128, 129, 255]), (53, 403))
    b = random.choice([-largest - (largest == 127), -1, largest], (403, 37)).astype(np.int8)
    a[0], b[:, 0], b[:, 1] = 255, b.min(), b.max()
    model = runtime.load(
        model_of("g (uint8[m, 403] a) => (y) { y = MatMulInteger(a, b, zero) }", b=b, zero=np.uint8(zero))
    )
    np.testing.assert_array_equal(model.run({"a": a})["y"], (a.astype(int) - zero) @ b.astype(int))
    assert routine_of(model, {"a": a}).startswith(f"gemm_{routine}_")


@on_x86
@pytest.mark.parametrize(
    ("name", "features", "isa", "words", "instruction"),
    [
        ("haswell", "+avx,+avx2,+fma", "AVX2", "pairs", "vpmaddwd"),
        ("alderlake", "+avx,+avx2,+fma,+avxvnni", "AVX2_VNNI", "quads", "vpdpbusd"),
        ("cascadelake", "+avx2,+avx512f,+avx512bw,+avx512vl,+avx512vnni", "AVX512_VNNI", "quads", "vpdpbusd"),
    ],
)
def test_the_integer_micro_kernels_inner_loop(python, name, features, isa, words, instruction):
    script = f"""
        import json, re
        from kernelbay_numba.code.compiler import assembly
        from kernelbay_numba.isa import {isa} as isa
        text = assembly("microkernel.multiply", isa, "int32", isa.tiles[0], "packed", {words!r})
        loop = max(re.split(r"\\n\\.LBB", text), key=lambda block: block.count({instruction!r}))
        print(json.dumps(re.findall(r"\\t(v\\w+)", loop) + [isa.unroll * isa.tiles[0].vectors * 6]))
    """
    *instructions, products = python(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert instructions.count(instruction) == products and "vpmaddubsw" not in instructions
    assert len(instructions) < (3 if words == "pairs" else 2) * products  # the sums stay in registers


def test_dynamic_quantisation_of_zeros_gives_zeros(runtime):
    y, scale, zero = runtime.run(
        Op("DynamicQuantizeLinear"), [np.zeros((3, 40), np.float32)], backend="numba"
    )
    assert not y.any() and (scale, zero) == (1, 0)
