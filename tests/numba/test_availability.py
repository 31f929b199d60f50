"""Where the backend cannot work, it steps aside with the reason, and other backends serve."""

import numpy as np
import pytest

from kernelbay import BackendUnavailable, KernelError, Runtime
from kernelbay_numba.kernels.reduction import REDUCTIONS
from kernelbay_numba.plugin import _REDUCTIONS

BREAKAGES = {
    "a function has gone": "import numba.core.cgutils; del numba.core.cgutils.alloca_once",
    "a class has gone": "import numba.core.typing.templates as t; del t.AbstractTemplate",
    "numba cannot be imported": "sys.modules['numba.core.types'] = None",
    "numba is not installed": "sys.modules['numba'] = None",
    "llvmlite cannot be loaded": "sys.modules['llvmlite.binding'] = None",
}
USES = {
    "operator": "runtime.run('Neg', [x])",
    "model": "runtime.load(MODEL).run({'x': x})['y']",
}
PROGRAM = """
    import json, sys, warnings
    import kernelbay, numpy as np, onnx.parser
    {breakage}
    text = '''<ir_version: 9, opset_import: ["": 20]> g (float[3] x) => (float[3] y)
        {{ a = ReduceMax(x)  b = ReduceSum(a)  c = Mul(x, b)  y = Neg(c) }}'''
    MODEL = onnx.parser.parse_model(text)
    runtime, x = kernelbay.Runtime(), np.ones(3, np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", kernelbay.KernelbayWarning)
        results = [{use}.tolist() for _ in range(3)]
    (backend,) = [backend for backend in runtime.backends if backend.name == "numba"]
    print(json.dumps([results, [str(found.message) for found in caught], backend.status, backend.reason]))
"""


def broken_cases():
    yield "a function has gone", "model"
    for breakage in list(BREAKAGES)[1:]:
        yield pytest.param(breakage, "operator", marks=pytest.mark.slow)


@pytest.mark.parametrize(("breakage", "use"), list(broken_cases()))
def test_with_a_broken_numba_the_reference_serves(python, tmp_path, breakage, use):
    program = PROGRAM.format(breakage=BREAKAGES[breakage], use=USES[use])
    results, warnings, status, reason = python(program, KERNELBAY_CACHE_DIR=tmp_path)
    assert (results, status) == ([[-1] * 3] * 3, "unavailable")
    assert "cannot compile with the installed numba" in reason and "Error: " in reason
    assert warnings == [f"backend 'numba' is unavailable: {reason}"]


@pytest.mark.slow
def test_a_plan_whose_first_kernel_found_its_code_is_made_again_whole(python, tmp_path):
    program = """
        import json, warnings, kernelbay, numpy as np, onnx.parser
        {breakage}
        warnings.simplefilter("ignore", kernelbay.KernelbayWarning)
        text = '<ir_version: 9, opset_import: ["": 20]>'
        text += 'g (float[3] x) => (a, b) {{ a = ReduceMax(x)  {last} }}'
        model = kernelbay.runtime.load(onnx.parser.parse_model(text))
        print(json.dumps([y.item() for y in model.run({{"x": np.float32([1, 2, 3])}}).values()]))
    """
    working = program.format(breakage="", last="b = ReduceMax(x)")
    assert python(working, KERNELBAY_CACHE_DIR=tmp_path) == [3, 3]
    broken = program.format(breakage=BREAKAGES["a function has gone"], last="b = ReduceSum(x)")
    assert python(broken, KERNELBAY_CACHE_DIR=tmp_path) == [3, 6]


@pytest.mark.slow
def test_listing_the_backends_finds_a_broken_numba(python):
    program = f"""
        import json, kernelbay
        {BREAKAGES["a function has gone"]}
        print(json.dumps({{found.name: found.reason for found in kernelbay.runtime.backends}}["numba"]))
    """
    assert "alloca_once" in python(program)


def test_an_unknown_architecture(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    runtime = Runtime()
    assert runtime.run("Neg", [np.ones(1, np.float32)]).tolist() == [-1]
    with pytest.raises(BackendUnavailable, match=r"'numba' is unavailable: .*x86-64 or AArch64.*riscv64"):
        runtime.run("Neg", [np.ones(1, np.float32)], backend="numba")


def test_a_fault_in_one_routine_is_an_error_and_keeps_the_backend(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelbay_numba.routines.elementwise.evaluate", lambda *parameters: 1 / 0)
    monkeypatch.setattr("kernelbay_numba.code.cache._per_process", {})
    runtime = Runtime(cache_dir=tmp_path)
    with pytest.raises(KernelError, match="ZeroDivisionError"):
        runtime.run("Neg", [np.ones(1, np.float32)])
    assert runtime.registry.backend("numba").status == "ready"


def test_a_call_imports_only_its_own_kernels(python):
    program = """
        import json, sys, kernelbay, numpy as np
        kernelbay.runtime.run("Softmax", [np.ones(3, np.float32)], backend="numba")
        modules = [name for name in sys.modules if name.startswith("kernelbay_numba.kernels.")]
        print(json.dumps(sorted(name.rpartition(".")[2] for name in modules)))
    """
    assert python(program) == ["softmax", "widened"]


def test_the_table_of_kernels_lists_every_reduction():
    assert tuple(REDUCTIONS) == _REDUCTIONS
