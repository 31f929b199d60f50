"""The code cache: what it compiles once, what it survives, and what it refuses."""

import ast
import gc
import os
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, Thread

import numpy as np
import pytest

import kernelbay_numba
from kernelbay import KernelbayWarning, Runtime
from kernelbay_numba import fingerprint
from kernelbay_numba.code import disk
from kernelbay_numba.code.cache import compilations
from kernelbay_numba.isa import BASELINE

PROBE = """
    import ctypes, json, sys
    import kernelbay, numpy as np
    from kernelbay_numba.code.cache import address_of, compilations
    from kernelbay_numba.isa import BASELINE

    def probe():
        "The Relu of -1, by the smallest routine there is, and the number of compilations so far."
        x = np.array([-1], np.float32)
        routine = ("epilogue.activation", BASELINE, "float32", "Relu")
        address = address_of(kernelbay.runtime.cache_dir, *routine)
        ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(address)(x.ctypes.data, 0, 1, 1)
        return [x.item(), compilations.total()]
"""
REPORT = PROBE + "    print(json.dumps(probe()))"
LOADED, COMPILED = [0, 0], [0, 1]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")


@pytest.fixture(scope="module")
def filled(tmp_path_factory, python):
    """A cache that four cold processes wrote at once."""
    folder = tmp_path_factory.mktemp("filled") / "cache"
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: python(REPORT, KERNELBAY_CACHE_DIR=folder), range(4)))
    assert COMPILED in reports and all(report in (LOADED, COMPILED) for report in reports)
    return folder


@pytest.fixture
def warm(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "copy")


def test_racing_processes_leave_one_good_file(warm, python):
    assert len(list((warm / "code").iterdir())) == 1
    assert python(REPORT + "; assert 'numba' not in sys.modules", KERNELBAY_CACHE_DIR=warm) == LOADED


def test_short_lived_threads_compile_a_kernel_once(runtime):
    x, results, before = np.arange(40, dtype=np.int32), [], compilations.copy()

    def work(size):
        results.append(runtime.run("Neg", [x[:size]], backend="numba").sum() + x[:size].sum())

    threads = [Thread(target=work, args=[2 + number % 30]) for number in range(200)]
    for action in (Thread.start, Thread.join):
        for thread in threads:
            action(thread)
    assert results == [0] * 200
    assert set((compilations - before).values()) <= {1} and max(compilations.values(), default=1) == 1


def test_sizes_multiply_neither_code_nor_memory():
    runtime, data = Runtime(backends=["numba"], threads=2), np.ones(2500, np.float32)

    def sweep(first):
        for m, k, n in np.ndindex(10, 10, 20):
            a, b = data[: (m + first) * (k + 2)], data[: (k + 2) * (n + 2)]
            assert runtime.run("MatMul", [a.reshape(-1, k + 2), b.reshape(k + 2, -1)])[-1, -1] == k + 2
        gc.collect()
        return compilations.total(), sys.getallocatedblocks()

    (compiled, blocks), (compiled_later, blocks_later) = sweep(2), sweep(12)
    assert compiled_later == compiled
    assert blocks_later - blocks < 30_000  # the table of calls is between three quarters full and full


def test_an_edited_helper_is_compiled_anew(warm, python, tmp_path):
    package = shutil.copytree(Path(kernelbay_numba.__file__).parent, tmp_path / "site" / "kernelbay_numba")
    helper = package / "simd" / "values.py"
    helper.write_text(helper.read_text("utf-8").replace("select(bound > x,", "select(bound < x,"), "utf-8")
    path = os.pathsep.join([str(package.parent), os.environ.get("PYTHONPATH", "")])
    assert python(REPORT, KERNELBAY_CACHE_DIR=warm, PYTHONPATH=path) == [-1, 1]


def test_an_edit_to_another_routine_keeps_the_code(warm, python, tmp_path):
    package = shutil.copytree(Path(kernelbay_numba.__file__).parent, tmp_path / "site" / "kernelbay_numba")
    for file in ("plugin.py", "routines/softmax.py"):
        with (package / file).open("a") as source:
            source.write("# edited\n")
    path = os.pathsep.join([str(package.parent), os.environ.get("PYTHONPATH", "")])
    assert python(REPORT, KERNELBAY_CACHE_DIR=warm, PYTHONPATH=path) == LOADED


def test_the_digest_finds_every_import_that_python_does():
    sources = fingerprint._sources()
    for module, source in sources.items():
        imported = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        assert imported & sources.keys() <= fingerprint.with_imports([module]), module


def test_another_processor_compiles_its_own(warm, python):
    assert python(REPORT, KERNELBAY_CACHE_DIR=warm, NUMBA_CPU_NAME="generic") == COMPILED


def test_a_damaged_file_is_replaced(warm, python):
    (file,) = (warm / "code").iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert [python(REPORT, KERNELBAY_CACHE_DIR=warm) for _ in range(2)] == [COMPILED, LOADED]


def test_a_home_that_cannot_be_written(python, tmp_path):
    (tmp_path / "home").touch()  # unlike permissions, a file in the way stops root too
    assert python(REPORT, HOME=tmp_path / "home", XDG_CACHE_HOME="", KERNELBAY_CACHE_DIR="") == COMPILED


@pytest.mark.parametrize("setting", ["NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK", "NUMBA_DEBUGINFO"])
@pytest.mark.slow
def test_numbas_debugging_settings(python, tmp_path, setting):
    script = """
        import kernelbay, numpy as np
        from kernelbay_numba.simd.bridge import step
        assert step(lambda words, task, scratch: words[task]).address  # Only such a one goes through numba.
        x = np.ones((3, 3), "f4")
        print(kernelbay.runtime.run("MatMul", [x, x], backend="numba")[0, 0])
    """
    assert python(script, KERNELBAY_CACHE_DIR=tmp_path, **{setting: 1}) == 3


@posix
def test_ctrl_c_and_fork_during_a_compilation(python, tmp_path):
    script = f"""{PROBE}
    import os, signal, threading
    interrupted = threading.Event()

    def interrupt(event, arguments):
        if event == "import" and arguments[0] == "numba.core.typing" and not interrupted.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert interrupted.wait(60)

    sys.addaudithook(interrupt)
    try:
        probe()
    except KeyboardInterrupt:
        interrupted.set()
    assert interrupted.is_set()
    if os.fork() == 0:
        os._exit(probe() != [0, 1])
    assert os.wait()[1] == 0
    print(json.dumps(probe()))
    """
    assert python(script, KERNELBAY_CACHE_DIR=tmp_path) == COMPILED


@pytest.fixture
def stored(tmp_path):
    """The file that holds b"code" under "key"."""
    disk.write(tmp_path, "key", b"code")
    assert disk.read(tmp_path, "key") == b"code"
    return next((tmp_path / "code").iterdir())


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_damage_is_noticed(stored, tmp_path, damage):
    stored.write_bytes(damage(stored.read_bytes()))
    assert disk.read(tmp_path, "key") is None


def test_another_routines_file_is_noticed(stored, tmp_path):
    disk.write(tmp_path, "other", b"other code")
    next(file for file in stored.parent.iterdir() if file != stored).replace(stored)
    assert disk.read(tmp_path, "key") is None


@pytest.mark.parametrize("library", ["llvmlite", "numba"])
def test_an_upgrade_hides_old_code(stored, tmp_path, monkeypatch, library):
    monkeypatch.setattr(disk, "_toolchain", disk._toolchain.__wrapped__)
    if library == "llvmlite":
        monkeypatch.setattr("llvmlite.__version__", "99")
    else:
        (tmp_path / "numba").mkdir()
        for name in ("__init__.py", "_version.py"):
            (tmp_path / "numba" / name).write_text("version = '99'")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "numba", raising=False)
    assert disk.read(tmp_path, "key") is None


def test_nothing_is_stored_once_the_source_has_changed(stored, tmp_path, monkeypatch):
    fingerprint.source_digest()
    monkeypatch.setattr(fingerprint, "_read_sources", dict)
    disk.write(tmp_path, "other", b"code")
    assert disk.read(tmp_path, "other") is None


def test_the_least_used_code_makes_room(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelbay.code_files.MOST_BYTES", 3500)
    foreign = stored.with_name("thesis.o")
    foreign.write_bytes(bytes(5000))
    for number in range(6):
        for file in stored.parent.iterdir():
            os.utime(file, (file.stat().st_mtime - 10,) * 2)
        disk.write(tmp_path, str(number), bytes(1000))
    assert [number for number in range(6) if disk.read(tmp_path, str(number))] == [3, 4, 5]
    assert foreign.exists()


@posix
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
@pytest.mark.parametrize("level", [0, 1])
def test_a_folder_that_others_can_write_is_not_used(stored, tmp_path, level, mode):
    stored.parents[level].chmod(mode)
    with pytest.warns(KernelbayWarning, match="other users can write"):
        assert disk.read(tmp_path, "key") is None
    disk.write(tmp_path, "other", b"code")
    assert list(stored.parent.iterdir()) == [stored]


@posix
def test_a_file_that_others_can_write_is_not_used(stored, tmp_path):
    stored.chmod(0o666)
    assert disk.read(tmp_path, "key") is None


@posix
def test_a_generous_umask_still_gives_a_cache(tmp_path):
    previous = os.umask(0)
    try:
        disk.write(tmp_path / "new", "key", b"code")
    finally:
        os.umask(previous)
    assert disk.read(tmp_path / "new", "key") == b"code"


@posix
def test_a_read_only_cache_is_read():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder, user = Path(name), os.geteuid()
        disk.write(folder, "key", b"code")
        for path in (folder, folder / "code"):
            path.chmod(0o555)
        os.seteuid(user or 65534)  # root becomes nobody, as in a container
        try:
            disk.write(folder, "other", b"code")
            found = [disk.read(folder, key) for key in ("key", "other")]
        finally:
            os.seteuid(user)
    assert found == [b"code", None]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_is_not_used(stored, tmp_path):
    os.chown(stored, 65534, -1)
    assert disk.read(tmp_path, "key") is None


def test_two_routines_are_compiled_at_once_and_each_only_once(tmp_path, monkeypatch):
    from kernelbay_numba.code import cache, compiler, locks

    both_are_in_llvm = Barrier(2, timeout=60)
    generate = compiler.generate
    generated = []

    def generate_together(*arguments, **options):
        generated.append(both_are_in_llvm.wait())
        return generate(*arguments, **options)

    monkeypatch.setattr(compiler, "generate", generate_together)
    monkeypatch.setattr(locks, "allowed_cores", lambda: 2)
    monkeypatch.setattr(cache, "_per_process", {})
    monkeypatch.setattr(cache, "compilations", Counter())

    def address(function):
        return cache.address_of(tmp_path, "epilogue.activation", BASELINE, "float32", function)

    with ThreadPoolExecutor(6) as pool:
        addresses = list(pool.map(address, ["Relu", "Neg"] * 3))
    assert len(generated) == len(set(addresses)) == 2
