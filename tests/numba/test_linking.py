"""Generating and linking code: distant constants, numba's settings, other threads and forks."""

import os
import platform
import re
import sys

import pytest

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

ACTIVATE = """
    import ctypes, json, os, sys, threading
    import kernelbay, numpy as np
    from kernelbay_numba.code.cache import address_of
    from kernelbay_numba.isa import BASELINE

    def activate(function, value):
        x = np.array([value], np.float32)
        routine = ("epilogue.activation", BASELINE, "float32", function)
        address = address_of(kernelbay.runtime.cache_dir, *routine)
        ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(address)(x.ctypes.data, 0, 1, 1)
        return x.item()
"""

INTEGER_PRODUCT = """
    import kernelbay, numpy as np
    a, b = np.full((20, 70), 200, np.uint8), np.full((70, 70), -50, np.int8)
    multiply = kernelbay.runtime.prepare("MatMulInteger", [a, b], [1], backend="numba")
    assert (multiply(a) == 70 * 200 * -50).all()
    halves = kernelbay.runtime.run("Neg", [np.ones(40, np.float16)], backend="numba")
    assert (halves == -1).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
@pytest.mark.parametrize("has_jit_link", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_code_finds_its_constants_beside_a_large_array(python, tmp_path, has_jit_link):
    folder = {} if has_jit_link else {"KERNELBAY_CACHE_DIR": tmp_path}
    script = f"""{ACTIVATE}
    import mmap
    from kernelbay_numba.code import cache, elf, linker, machine
    elf.link = lambda machine_code, entry: None  # Ours puts an object in one mapping, so LLVM's is tested.
    machine.HAS_JIT_LINK = {has_jit_link}
    assert activate("HardSwish", -4) == 0  # Its code and its constants each fit in a page.
    (loaded,) = cache._per_process.values()

    def reserve(size):
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)

    # Fill the gaps above a large mapping, and then make holes of one page in it, 3 GiB apart.
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = libc.mmap(None, ctypes.c_size_t(24 * 2**30), 0, flags, -1, ctypes.c_long(0))
    fillers = [reserve(size) for size in [2**20] * 512 + [mmap.PAGESIZE] * 8192]
    for hole in range(1, 8):
        libc.munmap(ctypes.c_void_p(start + hole * 3 * 2**30), ctypes.c_size_t(mmap.PAGESIZE))
    for _ in range(8):
        x = np.array([4], np.float32)
        ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(linker.link(loaded.machine_code))(x.ctypes.data, 0, 1, 1)
        assert x.item() == 4
    """
    python(script, **folder)


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"NUMBA_ENABLE_AVX": 0},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_CPU_NAME": "nehalem"},
        {"NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+avxvnni,-avx"},
    ],
    ids=str,
)
def test_numbas_settings_for_the_processor(python, tmp_path, settings):
    python(INTEGER_PRODUCT, KERNELBAY_CACHE_DIR=tmp_path, **settings)


@on_x86
@pytest.mark.slow
def test_numba_configured_by_other_means(python, tmp_path):
    script = "\n    import numba\n    numba.config.ENABLE_AVX = 0" + INTEGER_PRODUCT
    python(script, KERNELBAY_CACHE_DIR=tmp_path)


@on_x86
def test_avx_is_not_used_when_it_is_switched_off(python):
    script = "from kernelbay_numba.target import host_isa; assert host_isa().name == 'baseline'"
    python(script, NUMBA_ENABLE_AVX=0)


@on_x86
def test_a_feature_that_the_processor_lacks_is_an_error(python):
    script = f"""{ACTIVATE}
    try:
        activate("Relu", 1)
    except kernelbay.KernelError as error:
        print(json.dumps(str(error)))
    """
    # XOP went out with AMD's Excavator, and SHA came in after it.
    message = python(script, NUMBA_CPU_FEATURES="+xop,+sha")
    assert re.search(r"NUMBA_CPU_FEATURES asks for .*(sha|xop)", message)


@pytest.mark.slow
def test_stored_code_does_not_wait_for_a_compilation(python, tmp_path):
    python(f"{ACTIVATE}\n    activate('Relu', 1)", KERNELBAY_CACHE_DIR=tmp_path)
    script = f"""{ACTIVATE}
    is_compiling, may_go_on = threading.Event(), threading.Event()

    def stall(event, arguments):
        if event == "import" and arguments[0] == "kernelbay_numba.simd.bridge":
            is_compiling.set()
            assert may_go_on.wait(60)

    sys.addaudithook(stall)
    usual_interval = sys.getswitchinterval()
    results = []
    other = threading.Thread(target=lambda: results.append(activate("Sigmoid", 0)))
    other.start()
    is_compiling.wait()
    results.append(activate("Relu", -1))
    may_go_on.set()
    other.join()
    assert sys.getswitchinterval() == usual_interval
    print(json.dumps(results))
    """
    assert python(script, KERNELBAY_CACHE_DIR=tmp_path) == [0, 0.5]


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize(
    "module", ["llvmlite.binding.ffi", "numba.core.typing", "kernelbay_numba.simd.bridge"]
)
def test_a_fork_during_another_threads_first_call(python, tmp_path, module):
    script = f"""
    import os, signal, sys, threading, time
    import kernelbay, numpy as np
    is_importing = threading.Event()

    def stall(event, arguments):
        if event == "import" and arguments[0] == {module!r} and not is_importing.is_set():
            is_importing.set()
            time.sleep(0.5)

    def negate():
        return kernelbay.runtime.run("Neg", [np.ones(2**18, np.float32)], backend="numba").sum()

    sys.addaudithook(stall)
    threading.Thread(target=negate).start()
    is_importing.wait()
    if os.fork() == 0:
        signal.alarm(300)
        os._exit(int(negate() != -(2**18)))
    assert os.wait()[1] == 0
    """
    python(script, KERNELBAY_CACHE_DIR=tmp_path)


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize("lock", ["numba.core.compiler_lock.global_compiler_lock", "binding.ffi.lib._lock"])
def test_a_fork_while_other_code_holds_a_librarys_lock(python, tmp_path, lock):
    script = f"""{ACTIVATE}
    import signal, time
    import numba
    from llvmlite import binding
    activate("Relu", 1)
    is_held = threading.Event()

    def hold():
        with {lock}:
            is_held.set()
            time.sleep(0.5)

    threading.Thread(target=hold).start()
    is_held.wait()
    if os.fork() == 0:
        signal.alarm(300)
        os._exit(int(activate("Sigmoid", 0) != 0.5))
    assert os.wait()[1] == 0
    """
    python(script, KERNELBAY_CACHE_DIR=tmp_path)
