"""The conformance kit. Each operator, dtype and layout is compiled apart, so the full sweeps are slow."""

import platform

import numpy as np
import pytest

from kernelbay import Op
from kernelbay_numba.code.machine import processor
from kernelbay_numba.expression import FUNCTIONS
from kernelbay_numba.isa import INSTRUCTION_SETS, NEON
from kernelbay_numba.target import host_isa

# Between them, these reach every kernel class and every routine.
PRODUCTS = ["FusedMatMul", "FusedConv", "FusedAttention", "MatMulNBits", "LSTM", "GRU"]
OTHERS = [
    *("Add", "Elementwise", "Softmax", "LayerNormalization", "RMSNormalization", "ReduceMean", "ReduceMax"),
    *("Transpose", "Slice", "Concat", "Gather", "Pad", "Tile", "DepthToSpace", "AveragePool", "Resize"),
    *("LRN", "Attention", "CacheAppend", "RotaryCacheAppend", "RotaryEmbedding", "DynamicQuantizeLinear"),
]
SELECTING = ["GridSample", "RoiAlign", "TopK", "ArgMax", "NonMaxSuppression", "LogSoftmax"]
MATHS = ["Sin", "Mod", "STFT"]
INTEGER = ["QLinearConv", "ScaledMatMul", "QuantizedArithmetic"]
TABULAR = ["TreeEnsembleClassifier", "LinearRegressor", "SVMRegressor", "Scaler", "Normalizer"]
SPECIALS = [0.0, -0.0, 1.0, -1.5, 2.5, -7.0, 1e-40, 3e38, np.inf, -np.inf, np.nan]


@pytest.mark.kernelbay_backend("numba", ops=OTHERS, dtypes=["float32"], precision="highest")
def test_typical_kernels(conformance):
    conformance.run()


@pytest.mark.kernelbay_backend(
    "numba",
    ops=[*PRODUCTS, "MatMul", "Gemm", "Conv", "ConvTranspose"],
    dtypes=["float32"],
    every=3,
    precision="highest",
)
def test_a_sample_for_the_products(conformance):
    conformance.run()


@pytest.mark.kernelbay_backend("numba", ops=INTEGER, dtypes=["uint8"])
def test_typical_integer_kernels(conformance):
    conformance.run()


@pytest.mark.kernelbay_backend("numba", ops=["MatMul", "LayerNormalization"], dtypes=["float16"], every=3)
def test_typical_half_precision_kernels(conformance):
    conformance.run()


def functions_of_special_values():
    """Bits have no special values. The rarer functions, which lack half precision of their own, are slow."""
    for op, function in FUNCTIONS.items():
        if op not in ("Cast", "Pow", "Where") and not op.startswith("Bit"):
            is_rare = "float32" in function.dtypes and "float16" not in function.dtypes
            yield pytest.param(op, marks=[pytest.mark.slow] if is_rare else [])


@pytest.mark.parametrize("op", list(functions_of_special_values()))
def test_each_function_on_special_values(runtime, agree, op):
    values = np.array(SPECIALS).astype(FUNCTIONS[op].dtypes[0])
    inputs = runtime.registry.catalog.find(op).inputs
    grids = np.meshgrid(*[values] * (2 if inputs[0].variadic else min(len(inputs), 2)))
    if op == "Clip":
        grids = grids[0], 1.0
    agree(Op(op), *grids, tolerance=1e-6)


@pytest.mark.slow
@pytest.mark.kernelbay_backend("numba", precision="highest")
def test_every_kernel(conformance):
    conformance.run()


@pytest.mark.slow
@pytest.mark.kernelbay_backend("numba", precision="high", every=3)
def test_every_kernel_in_int16(conformance):
    """`test_int16.py` has what they promise beyond this, and tries them with AVX2's tiles too."""
    conformance.run()


def other_instruction_sets():
    """Each row of the table but this machine's, with the operators for which its code differs."""
    for isa in INSTRUCTION_SETS:
        if isa == host_isa():
            continue
        yield pytest.param(isa, INTEGER, ["uint8"], id=f"{isa.name}-integers")
        # A row with VNNI differs from the one without only in its integers.
        if not isa.has_vnni and isa.tiles != host_isa().tiles:
            yield pytest.param(isa, [*PRODUCTS, "gemm"], ["float32"], id=f"{isa.name}-products")
        # Only the width of a vector matters to the other kernels, and the baseline's is NEON's.
        if not isa.has_vnni and isa.vector_bytes != host_isa().vector_bytes and isa != NEON:
            yield pytest.param(
                isa, [*OTHERS, *TABULAR, "Cast", "Where"], ["float32"], id=f"{isa.name}-others"
            )
            yield pytest.param(isa, SELECTING, ["float32"], id=f"{isa.name}-selecting")
            yield pytest.param(isa, MATHS, ["float32"], id=f"{isa.name}-maths")


def oldest_processor_with(isa):
    """numba's variables for code that uses no more than the row's features, if this machine can run such.

    Otherwise there are none, and LLVM makes the row's vectors and tiles of this machine's instructions.
    """
    if platform.machine() != "x86_64" or not processor().enabled.issuperset(isa.features):
        return {}
    if not isa.features:
        return {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    features = ",".join(f"+{feature}" for feature in ("avx2", "fma", "f16c", *isa.features))
    level = "x86-64-v4" if "avx512f" in isa.features else "x86-64-v3"
    return {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": features}


@pytest.mark.slow
@pytest.mark.parametrize(("isa", "ops", "dtypes"), list(other_instruction_sets()))
def test_each_other_instruction_set(python, isa, ops, dtypes):
    environment = oldest_processor_with(isa)
    script = f"""
        from kernelbay import Runtime
        from kernelbay.testing import checks
        from kernelbay_numba.isa import INSTRUCTION_SETS
        from kernelbay_numba.plugin import Plugin
        from kernelbay_numba.target import host_isa

        isa = INSTRUCTION_SETS[{INSTRUCTION_SETS.index(isa)}]
        runtime = Runtime(threads=3, plugins={{"numba": Plugin(isa)}})
        for check in checks("numba", runtime=runtime, ops={ops}, dtypes={dtypes}, precision="highest"):
            check.run()
        print(f'"{{host_isa().name}}"')
    """
    detected = python(script, **environment)
    assert detected == (isa.name if environment else host_isa().name)
