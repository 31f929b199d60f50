"""The conformance kit. Each operator, dtype and layout is compiled apart, so the full sweeps are slow."""

import platform

import numpy as np
import pytest

from kernelbay import Op, Runtime
from kernelbay.testing import checks
from kernelbay_numba.expression import FUNCTIONS
from kernelbay_numba.isa import INSTRUCTION_SETS
from kernelbay_numba.plugin import Plugin

# Between them, these reach every kernel class and every routine.
TYPICAL = [
    *("MatMul", "Gemm", "FusedAttention", "Add", "Elementwise", "Softmax", "LayerNormalization"),
    *("RMSNormalization", "ReduceMean", "ReduceMax", "Transpose", "Slice", "Concat", "Gather"),
    *(
        "Conv",
        "ConvTranspose",
        "AveragePool",
        "Resize",
        "Pad",
        "Tile",
        "DepthToSpace",
        "LRN",
        "LSTM",
        "GRU",
        "MatMulNBits",
    ),
    *("Attention", "CacheAppend", "RotaryEmbedding", "DynamicQuantizeLinear"),
]
INTEGER = ["QLinearConv", "ScaledMatMul", "QuantizedArithmetic"]
SPECIALS = [0.0, -0.0, 1.0, -1.5, 2.5, -7.0, 1e-40, 3e38, np.inf, -np.inf, np.nan]


@pytest.mark.kernelbay_backend("numba", ops=TYPICAL, dtypes=["float32"])
def test_typical_kernels(conformance):
    conformance.run()


@pytest.mark.kernelbay_backend("numba", ops=INTEGER, dtypes=["uint8"])
def test_typical_integer_kernels(conformance):
    conformance.run()


@pytest.mark.kernelbay_backend("numba", ops=["MatMul", "LayerNormalization"], dtypes=["float16"], every=3)
def test_typical_half_precision_kernels(conformance):
    conformance.run()


@pytest.mark.parametrize("op", [op for op in FUNCTIONS if op not in ("Cast", "Pow", "Where")])
def test_each_function_on_special_values(runtime, agree, op):
    values = np.array(SPECIALS).astype(FUNCTIONS[op].dtypes[0])
    inputs = runtime.registry.catalog.find(op).inputs
    grids = np.meshgrid(*[values] * (2 if inputs[0].variadic else min(len(inputs), 2)))
    if op == "Clip":
        grids = grids[0], 1.0
    agree(Op(op), *grids, tolerance=1e-6)


@pytest.mark.slow
@pytest.mark.kernelbay_backend("numba")
def test_every_kernel(conformance):
    conformance.run()


@pytest.mark.slow
@pytest.mark.parametrize("isa", INSTRUCTION_SETS, ids=lambda isa: isa.name)
def test_each_instruction_set(isa):
    runtime = Runtime(threads=3, plugins={"numba": Plugin(isa)})
    for check in checks(
        "numba", runtime=runtime, ops=[*TYPICAL, *INTEGER, "gemm"], dtypes=["float32", "uint8"]
    ):
        check.run()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("name", "features", "isa"), [("haswell", "+avx,+avx2,+fma", "avx2"), ("generic", "", "baseline")]
)
def test_code_for_older_processors(python, name, features, isa):
    script = f"""
        from kernelbay.testing import checks
        from kernelbay_numba.target import host_isa
        assert host_isa().name == {isa!r}
        for check in checks("numba", ops={[*TYPICAL, *INTEGER, "Cast", "Where"]}, dtypes=["float32", "int8"]):
            check.run()
    """
    python(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
