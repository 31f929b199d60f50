"""The routines compile as a GPU would compile them, which needs no GPU."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import kernelbay
import kernelbay_cuda
from kernelbay import Op, Runtime, Spec
from kernelbay.ops.fused import CHAINABLE
from kernelbay_cuda.device import shared_device
from kernelbay_cuda.kernels import elementwise
from kernelbay_cuda.launch import Step

compiler = pytest.importorskip("kernelbay_cuda.compiler", reason="numba-cuda is not installed")
CAPABILITIES = [(8, 0), (9, 0)]


@pytest.fixture(scope="module")
def runtime():
    """Its device is never started."""
    plugin = SimpleNamespace(
        kernelbay_devices=kernelbay.hookimpl(lambda: [shared_device()]),
        kernelbay_kernels=kernelbay_cuda.kernelbay_kernels,
    )
    return Runtime([], plugins={"cuda": plugin})


@pytest.fixture(autouse=True)
def without_cublas(monkeypatch):
    monkeypatch.setattr("kernelbay_cuda.cublas.library", lambda: None)


def fused(name, **attributes):
    return Op(name, domain="kernelbay", **attributes)


def specs(*shapes, dtype="float32"):
    return [Spec(shape, np.dtype(dtype)) for shape in shapes]


# Sin and Cos reduce huge angles in float64, which would hide a stray float64 in the other formulas.
LINKS = sorted({kernel.op for kernel in elementwise.kernels()} & set(CHAINABLE) - {"Sin", "Cos"})
EVERY_FORMULA = tuple((name, (number + 1, 0, 1)[: CHAINABLE[name]], ()) for number, name in enumerate(LINKS))
ROUTINES = {
    "chain": (fused("Elementwise", program=EVERY_FORMULA), specs((5, 9), (9,), dtype="float16")),
    "integers": (Op("Where"), specs((9,), dtype="bool") + specs((9,), (), dtype="int64")),
    "transposition": (Op("Transpose"), specs((99, 99))),
    "gather": (Op("Gather"), specs((9, 9)) + specs((3,), dtype="int32")),
    "softmax": (Op("Softmax"), specs((9, 99))),
    "normalization": (Op("LayerNormalization"), specs((9, 99), (99,), (99,))),
    "reduction": (Op("GlobalAveragePool"), specs((1, 9, 7, 7))),
    "pooling": (Op("MaxPool", kernel_shape=[3, 3]), specs((1, 9, 7, 7))),
    "depthwise": (
        fused("FusedConv", group=8, activation="LeakyRelu", parameters=[0.1]),
        specs((1, 8, 9, 9), (8, 1, 3, 3), (8,)),
    ),
    "convolution": (
        fused("FusedConv", activation="Clip", parameters=[0, 6]),
        specs((1, 64, 58, 58), (64, 64, 3, 3), (64,), dtype="float16"),
    ),
    "product": (fused("FusedMatMul", activation="Gelu"), specs((4096, 4096), (4096, 4096), (4096,))),
    "attention": (fused("FusedAttention"), specs((2, 9, 32), (2, 32, 9), (2, 9, 32), (9,))),
}


def test_a_chain_with_an_operator_that_has_no_formula_is_taken_apart(runtime):
    operation = runtime.registry.catalog.resolve(fused("Elementwise", program=(("Asinh", (0,), ()),)))
    call = operation.bind(operation.arrange(specs((9,))))
    assert runtime.dispatcher.choose(call, "cuda").chosen.entry.kernel.name == "decomposed"


def test_an_assembler_that_is_older_than_the_compiler_says_so():
    from_the_future = compiler.Assembly(ptx=".version 99.9\n.target sm_80\n", entry="", parameters=[])
    with pytest.raises(kernelbay.KernelError, match=r"Unsupported \.version 99\.9"):
        compiler.machine_code(from_the_future, CAPABILITIES[0])


def steps_of(runtime, op, inputs):
    operation = runtime.registry.catalog.resolve(op)
    call = operation.bind(operation.arrange(inputs))
    chosen = runtime.dispatcher.choose(call, "cuda").chosen
    return chosen.entry.kernel.make_launch(call, chosen.record, shared_device()).steps


def bits_of_each(argument):
    if isinstance(argument, tuple):
        return [bits for item in argument for bits in bits_of_each(item)]
    return ["32" if isinstance(argument, float) else "64"]


@pytest.mark.slow
def test_a_chain_leaves_the_assembler_no_sum_to_fuse_with_a_product(runtime):
    """The mock never fuses, so only the assembly can show this. A sum that names its rounding stays apart."""
    program = (("Mul", (0, 0), ()), ("Sub", (1, 2), ()), ("Mul", (3, 0), ()), ("Add", (4, 1), ()))
    (step,) = steps_of(runtime, fused("Elementwise", program=program), specs((9,), (9,)))
    ptx = compiler.assembly_of(step, CAPABILITIES[0]).ptx
    sums = re.findall(r"\b(?:add|sub|fma)(\S*)\.f32", ptx)
    assert set(sums) == {".rn"} and "fma." not in ptx


@pytest.mark.slow
@pytest.mark.parametrize("name", ROUTINES)
def test_each_routine_becomes_machine_code_without_float64(runtime, name):
    steps = steps_of(runtime, *ROUTINES[name])
    assert steps and all(isinstance(step, Step) for step in steps)
    for step in steps:
        assembly = compiler.assembly_of(step, CAPABILITIES[0])
        assert all(compiler.machine_code(assembly, capability) for capability in CAPABILITIES)
        in_order = tuple(step.arguments[parameter] for parameter in assembly.parameters)
        assert re.findall(r"^\s*\.param \.[a-z](\d+)", assembly.ptx, re.MULTILINE) == bits_of_each(in_order)
        assert ".f64" not in assembly.ptx or name == "reduction"
        # A thread's arrays must stay in registers. The largest tile's may leave them for its epilogue.
        hot_part = assembly.ptx.split("bar.sync")[1] if name == "product" else assembly.ptx
        assert ".local" not in hot_part
