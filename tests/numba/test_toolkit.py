"""Routines of other packages: the code cache, the micro-kernel, and their authors' mistakes."""

import ast
import subprocess
import sys
import textwrap
from ctypes import CFUNCTYPE, c_int64, c_void_p
from importlib import import_module
from itertools import count

import numpy as np
import pytest

import kernelbay
from kernelbay import KernelError
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay_numba import fingerprint, microkernel, simd, toolkit
from kernelbay_numba.code import cache
from kernelbay_numba.code.host import host_level
from tuning.rivals import plugin

ROUTINE = """\
from typing import NamedTuple
from kernelbay_numba.simd import *
from kernelbay_numba.toolkit import Elements, Word

class Arguments(NamedTuple):
    x: Elements
    n: Word

def build(isa):
    def run_task(arguments, task, scratch):
        x, n = arguments
{}
    return emitted_step(Arguments, "float32", run_task)
"""
_serials = count()


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    """Writes a module, and gives its name."""
    monkeypatch.setattr(fingerprint, "_other_sources", {})

    def write(source, name=None):
        name = name or f"authors_module_{next(_serials)}"
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return name

    yield write
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("if n > 0:  # here\n    x[0] = 1", "use `when` or `select`"),
        ("for i in range(n):  # here\n    x[i] = 1", "use `loop` in place of `range`"),
        ("for element in x:  # here\n    pass", "use `loop` in place of `range`"),
        ("import math\nx[0] = math.exp(x[0])  # here", "the functions of kernelbay_numba.simd"),
        ("x[0] = n / 2  # here", "`/` is for floats"),
        ("x[0] = n * 0.5  # here", "a float would be cut down to int64"),
        ("total = Variable(0)\ntotal.value += x[0]  # here", "a float would be cut down to int64"),
        ("x[0] = x.load(4)  # here", r"got Vector\(float32, 4\) where float32 is needed"),
        ("x.store(x.load(4) + x.load(8))  # here", r"got Vector\(float32, 8\) where Vector\(float32, 4\)"),
        ("with when(x.load(4) > 0):  # here\n    x[0] = 1", "for vectors use `select` or `any_lane`"),
        ("for i in loop(0, n):\n    last = x[i]\nx[0] = last  # here", "from line 13 .* in a `Variable`"),
        ("for i in loop(0, n):  # here\n    break", "left by `break` or `return`"),
        ("with when(n > 0):\n    return 1  # here", "`return` runs while the routine compiles"),
        ("for i in loop(0, n):\n    with when(x[i] > 0):\n        continue  # here", "`continue` runs while"),
        ("for i in range(2):\n    with when(x[i] > 0):\n        break  # here", "`break` runs while"),
        ("with branches(n > 0) as (yes, no):\n    with yes:\n        return  # here", "`return` runs while"),
        ("for i in loop(0, n):\n    x[0] = 1\n    x += 1  # here", "would not see this change to `x`"),
        ("k = 0\nfor s in spans(n, 4):\n    x[k] = 1\n    k = k + 1  # here", "this change to `k`"),
        ("x[0] = Variable(0.5).value  # here", "0.5 would be cut down to int64"),
        ("x.store(x.load(4).to('float16'))  # here", "sees float16 as its bits"),
        ("x[0] = exp(x[0].to('float64'))  # here", "is for float32, and got float64"),
        ("x[0] = log(x[0].to('float64'))  # here", "is for float32, and got float64"),
        ("for s in spans(n, 8):\n    s.store(x, x.load(4))  # here", r"where Vector\(float32, 8\)"),
        ("x[0] = select(n, x[0], x[1])  # here", "LLVM refuses this: select condition must be i1"),
        ("x[0] = across(x.load(6), maximum)  # here", "lanes are a power of two, and got 6"),
        ("x[0] = n.to('uint8') + 256  # here", "256 does not fit in uint8"),
        ("x[0] = n.to('int8') < 200  # here", "200 does not fit in int8"),
        ("x[0] = n.to('uint8') > -1  # here", "-1 does not fit in uint8"),
        ("x[0] = (n > 0) + (n > 1)  # here", "one bit, and not a number"),
        ("x[0] = -(n > 0)  # here", "one bit, and not a number"),
        ("x[0] = (n > 0) * n  # here", "got int64 where a truth value is needed"),
        ("x[0] = n.to('bool')  # here", "compare it with 0"),
        ("x[0] = misspelt  # here", "NameError"),
        ("x[0] = = 1  # here", "SyntaxError"),
    ],
)
def test_a_mistake_is_reported_at_its_authors_line(module_of, tmp_path, body, cause):
    source = ROUTINE.format(textwrap.indent(body, " " * 8))
    name = module_of(source)
    [(number, line)] = [found for found in enumerate(source.splitlines(), 1) if "# here" in found[1]]
    with pytest.raises(KernelError, match=cause) as caught:
        cache.address_of(tmp_path, f"{name}:build", toolkit.isa_at(None))
    assert str(caught.value).startswith(f"{tmp_path / name}.py:{number}: cannot compile {name}:build(isa)")
    assert str(caught.value).endswith(line.strip())


HARMLESS_JUMPS_AND_NAMES = """\
with when(n > 0):
    def twice(value):
        return value + value
    for i in loop(0, n):
        terms = [k * x[i] for k in (1, 2)]
        total = x[i]
        for k in range(3):
            if k == 2:
                break
            total += terms[k]
        for k in range(2):
            best = maximum(best, total) if k else total
        x[i] = twice(best)"""
ELEMENTARY_FUNCTIONS = "x[0] = nearest(exp(x[0]) + log(x[1]) + erf(x[0]) + tanh(x[0]) + 2 * sigmoid(x[0]))"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (HARMLESS_JUMPS_AND_NAMES, [0, 8, 16, 24, 32]),
        ("for i in loop(n - 1, 0, -1):\n    x[i] = x[i - 1]", [0, 0, 1, 2, 3]),
        ("for span in spans(n, 4):\n    span.store(x, 7)", [7] * 5),
        ("for span in spans(n, 4):\n    span.store(x, n)", [5] * 5),
        ("for span in spans(5, 4):\n    span.store(x, maximum(span.load(x), 2))", [2, 2, 2, 3, 4]),
        ("x.store(gather(x - 200, (lane_numbers(4) + 201).to('uint8')))", [1, 2, 3, 4, 4]),
        ("x[0] = n.to('int8') & 0xFC\nx[1] = ((n > 0) & ~(n > 9)).to('bool')", [4, 1, 2, 3, 4]),
        (ELEMENTARY_FUNCTIONS, [2, 1, 2, 3, 4]),
        ("x[0] = (n * 40).to('uint8') >> 4\nx[1] = -n >> 1", [12, -3, 2, 3, 4]),
        ("x[0] = Variable(constant(0.5, 'float32')).value", [0.5, 1, 2, 3, 4]),
    ],
)
def test_a_routine_does_what_it_seems_to(module_of, tmp_path, body, expected):
    name = module_of(ROUTINE.format(textwrap.indent(body, " " * 8)))
    address = cache.address_of(tmp_path, f"{name}:build", toolkit.isa_at(None))
    x = np.arange(5, dtype=np.float32)
    words = np.array([x.ctypes.data, x.size], np.int64)
    assert CFUNCTYPE(c_int64, c_void_p, c_int64, c_void_p)(address)(words.ctypes.data, 0, None) == 0
    assert x.tolist() == expected


@pytest.mark.parametrize(
    ("routine", "parameters", "message"),
    [
        ("{}:build", (), r"\.py:2: .* must return what `emitted_step` gives"),
        ("{}:build", (1,), r"\.py:2: .* takes 1 positional argument"),
        ("{}:bild", (), "has no function 'bild'"),
        ("{}x:build", (), "cannot find the source"),
        ("{}:build", (print,), "parameters are integers, strings"),
    ],
)
def test_a_routine_that_is_wrongly_asked_for(module_of, tmp_path, routine, parameters, message):
    name = routine.format(module_of("\ndef build(isa):\n    pass\n"))
    with pytest.raises(KernelError, match=message):
        cache.address_of(tmp_path, name, toolkit.isa_at(None), *parameters)


def test_code_is_stored_under_its_own_source_and_its_helpers(module_of):
    def name_in_a_new_process():
        fingerprint._other_sources.clear()
        return cache.stored_name((f"{routines}:build", ()), host_level())

    helper = module_of("FACTOR = 2")
    routines = module_of(f"import numpy\nfrom {helper} import FACTOR")
    first = name_in_a_new_process()
    module_of("UNRELATED = 1")
    assert name_in_a_new_process() == first
    assert fingerprint.source_is_unchanged()
    module_of("FACTOR = 3", helper)
    assert not fingerprint.source_is_unchanged()
    second = name_in_a_new_process()
    module_of(f"from {helper} import FACTOR", routines)
    assert len({first, second, name_in_a_new_process()}) == 3


PRODUCT = """
from typing import NamedTuple
from kernelbay_numba.microkernel import multiply_panel
from kernelbay_numba.simd import at_most, emitted_step
from kernelbay_numba.toolkit import Elements, Word

class Arguments(NamedTuple):
    microkernel: Word
    a: Elements
    b: Elements
    c: Elements
    m: Word
    n: Word
    k: Word

def build(isa):
    width = isa.panel_width("float32")

    def run_task(arguments, task, scratch):
        microkernel, a, b, c, m, n, k = arguments
        start = task * width
        multiply_panel(
            microkernel, a=a, a_stride=k, b=b + start, b_stride=n, c=c + start, c_stride=n,
            rows=m, columns=at_most(n - start, width), depth=k,
        )

    return emitted_step(Arguments, "float32", run_task)
"""


def test_a_routine_calls_the_microkernel_on_our_threads(module_of, tmp_path):
    name = module_of(PRODUCT)

    class Product(toolkit.SimdKernel):
        op = "MatMul"

        def reshape(self, call, prepared, record, context):
            target = self.target(context)
            (m, k), (_, n) = call.input(0).shape, call.input(1).shape
            arguments = [target.microkernel("float32"), Address.input(0), Address.input(1), Address.output()]
            panels = -(-n // target.isa.panel_width("float32"))
            return NativeLaunch(Step(target.routine(f"{name}:build"), [*arguments, m, n, k], tasks=panels))

    a, b = (np.random.default_rng(0).integers(-5, 5, shape).astype(np.float32) for shape in [(7, 9), (9, 80)])
    plugins = {"mine": plugin(Product())}
    runtime = kernelbay.Runtime(["numba"], threads=2, plugins=plugins, cache_dir=tmp_path / "cache")
    np.testing.assert_array_equal(runtime.run("MatMul", [a, b], backend="mine"), a @ b)
    assert f"{name}:build" in toolkit.compiled_routines()


def test_a_routine_that_cannot_be_found_names_its_kernel():
    class Lost(toolkit.SimdKernel):
        op = "Neg"

        def reshape(self, call, prepared, record, context):
            self.target(context).routine("nowhere:build")

    with pytest.raises(KernelError, match=r"kernel mine/Neg/.*cannot find the source of 'nowhere'"):
        kernelbay.Runtime([], plugins={"mine": plugin(Lost())}).run("Neg", [[1.0]], backend="mine")


def our_sources(*folders):
    prefixes = tuple(f"kernelbay_numba.{folder}." for folder in folders)
    return {module: text for module, text in fingerprint._sources().items() if module.startswith(prefixes)}


def test_our_own_kernels_take_public_names_from_the_public_modules():
    homes = {name: public for public in (toolkit, simd, microkernel) for name in public.__all__}
    for module, source in our_sources("kernels", "routines").items():
        for node in ast.parse(source).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kernelbay_numba"):
                origin = import_module(node.module)
                for name in homes.keys() & {alias.name for alias in node.names}:
                    is_namesake = getattr(origin, name) is not getattr(homes[name], name)
                    assert origin is homes[name] or is_namesake, f"{module} takes {name} from {node.module}"


@pytest.mark.parametrize("public", [toolkit, simd])
def test_a_routines_digest_covers_the_modules_behind_the_public_names(public):
    defining = {getattr(getattr(public, name), "__module__", "") for name in public.__all__}
    behind = defining & fingerprint._sources().keys()
    assert len(behind) > 1 and behind <= fingerprint.with_imports(["kernelbay_numba.routines.softmax"])


def test_no_kernel_imports_numba():
    script = f"import sys, {', '.join(our_sources('kernels'))}; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
