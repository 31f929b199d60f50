"""The routines compile as a GPU would compile them, which needs no GPU."""

from functools import cache

import numpy as np
import pytest

import kernelbay_cuda
from kernelbay import Op, Runtime, Spec
from kernelbay.dispatch.choice import Candidate
from kernelbay.ops.fused import CHAINABLE
from kernelbay.testing.samples import Samples
from kernelbay_cuda.kernels import elementwise
from kernelbay_cuda.launch import Step

language = pytest.importorskip("kernelbay_cuda.routines.language", reason="numba-cuda is not installed")
ARCHITECTURES = {"sm_80": (8, 0), "sm_90": (9, 0)}
# NVIDIA's own sine and cosine reduce a huge angle in float64, by this constant: π/2 times 2⁻⁶⁴.
REDUCES_HUGE_ANGLES = "0d3BF921FB54442D19"


@pytest.fixture(scope="module")
def runtime():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernelbay_cuda, "gpu_name", lambda: "A GPU that is never started")
        found = Runtime([], plugins={"cuda": kernelbay_cuda})
        assert found.registry.backend("cuda")
    return found


def steps_of(runtime, call, entry, record):
    context = runtime.dispatcher.context("cuda")
    launch = runtime.dispatcher.launch(call, Candidate(entry, None, record), context, None)
    return [step for step in launch.steps if isinstance(step, Step)]


@cache
def ptx_of(routine, signature, threads, target):
    ptx, _ = language.cuda.compile_ptx(routine, signature, cc=ARCHITECTURES[target], launch_bounds=threads)
    assert f".target {target}" in ptx and ".visible .entry" in ptx
    return ptx


def compiled(step, target):
    ptx = ptx_of(step.routine, language.signature_of(step.arguments), step.grid.threads, target)
    assert ".f64" not in ptx or step.routine.__name__ == "reduce" or REDUCES_HUGE_ANGLES in ptx
    return ptx


def machine_code(ptx, target):
    from cuda.bindings import nvjitlink

    linker, text = nvjitlink.create(1, [f"-arch={target}"]), ptx.encode() + b"\0"
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "routine")
    nvjitlink.complete(linker)
    size = nvjitlink.get_linked_cubin_size(linker)
    nvjitlink.destroy(linker)
    return size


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


@pytest.mark.parametrize("name", ROUTINES)
def test_each_routine_becomes_machine_code(runtime, name):
    op, inputs = ROUTINES[name]
    operation = runtime.registry.catalog.resolve(op)
    call = operation.bind(operation.arrange(inputs))
    chosen = runtime.dispatcher.choose(call, "cuda").chosen
    steps = steps_of(runtime, call, chosen.entry, chosen.record)
    assert steps
    for step in steps:
        ptx = compiled(step, "sm_80")
        assert all(machine_code(ptx, target) for target in ARCHITECTURES)
        if name == "product":  # between its barriers, 8 × 8 sums stay in registers
            loop = ptx.split("bar.sync")[1]
            assert loop.count("fma.rn.f32") >= 64 and ".local" not in loop


@pytest.mark.slow
@pytest.mark.parametrize("target", ARCHITECTURES)
def test_every_kernel_compiles_in_every_dtype(runtime, monkeypatch, target):
    monkeypatch.setattr("kernelbay_cuda.kernels.cublas._library", lambda: True)
    for entry in (entry for entry in runtime.registry if entry.backend == "cuda"):
        samples = Samples(runtime.registry.catalog.find(entry.op), entry.place.dtype)
        calls = (samples.call(case, {}) for case in range(len(samples.cases)))
        usable = [
            call for call in calls if call.dtype == entry.place.dtype and not entry.kernel.declines(call)
        ]
        for call in usable if entry.op == "Cast" else [max(usable, key=lambda call: call.work)]:
            for record in runtime.dispatcher.configs(call, entry):
                assert all(compiled(step, target) for step in steps_of(runtime, call, entry, record)), (
                    entry.id
                )
