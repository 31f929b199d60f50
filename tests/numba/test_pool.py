"""The thread pool as a guest in somebody else's process. `benchmarks/guest.py` has the timings."""

import ctypes
import os
import platform
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernelbay import Runtime
from kernelbay.devices.host import allowed_cores, usable_cores
from kernelbay.native import NativeLaunch, Step, Tape, python_step
from kernelbay_numba.pool import replay_on_pool

A = np.random.default_rng(0).standard_normal((200, 200), np.float32)
PRELUDE = """
    import multiprocessing, os, threading, time
    import kernelbay, numpy as np
    runtime = kernelbay.Runtime(backends=["numba"], threads=2)
    a = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    expected = runtime.run("MatMul", [a, a])

    def is_right():
        return all(np.array_equal(runtime.run("MatMul", [a, a]), expected) for _ in range(20))

    def keep_busy():
        while is_right():
            pass
        os._exit(1)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals or /proc")
x86_linux = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses MXCSR")
two_cores = pytest.mark.skipif(allowed_cores() < 2, reason="needs two cores")


@pytest.fixture(scope="module", autouse=True)
def expected(runtime):
    """It also leaves the code on disk, for the tests' own processes."""
    return runtime.run("MatMul", [A, A])


def replay(steps, runtime, workspace=0):
    launch, context = NativeLaunch(*steps), runtime.dispatcher.context("cpu")
    launch.reserve(workspace)
    (tape,) = Tape.of(launch, runtime.threads, 0, np.zeros((1, 0, 2), int))
    return replay_on_pool(context, tape)(context.workspace.peek(tape.memory_size))


def calling(function, tasks, *arguments):
    return Step(python_step(function)[0], arguments, tasks)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_task_runs_once_and_after_the_step_before(threads):
    counts, log = [0, 1, 2, 3, 50, 1, 17] * 20, []
    steps = [calling(lambda words, task: log.append((words[0], task)), n, i) for i, n in enumerate(counts)]
    assert replay(steps, Runtime(threads=threads)) == 0
    assert sorted(log) == [(step, task) for step, count in enumerate(counts) for task in range(count)]
    assert log == sorted(log, key=lambda entry: entry[0])


@two_cores
def test_a_worker_takes_part(runtime):
    threads = set()

    def visit(*_):
        threads.add(threading.get_ident())
        time.sleep(0.01 if len(threads) < 2 else 0)

    replay([calling(visit, 10)] * 100, runtime)
    assert len(threads) == 2


def test_eight_callers_get_the_answers_of_one(runtime):
    inputs = [A * number for number in range(8)]
    alone = [runtime.run("MatMul", [x, A]) for x in inputs]

    def call(number):
        return all(
            np.array_equal(runtime.run("MatMul", [inputs[number], A]), alone[number]) for _ in range(200)
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(call, range(8)))


@linux
def test_fork_while_another_thread_runs(python):
    script = f"""{PRELUDE}
    threading.Thread(target=keep_busy, daemon=True).start()
    for _ in range(20):
        if os.fork() == 0:
            os._exit(not is_right() or len(os.listdir("/proc/self/task")) != {min(2, allowed_cores())})
        assert os.wait()[1] == 0 and is_right()
    """
    python(script)


def test_spawn(python):
    script = f"""{PRELUDE}
    import functools
    work = functools.partial(eval, "__import__('kernelbay').Runtime(threads=2).run('MatMul', [a, a])")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert np.array_equal(pool.apply(work, [dict(a=a)]), expected) and is_right()
    """
    python(script)


def test_exit_while_threads_run_and_from_an_exit_handler(python):
    script = f"""{PRELUDE}
    import atexit
    atexit.register(lambda: print(int(is_right())))
    for _ in range(3):
        threading.Thread(target=keep_busy, daemon=True).start()
    assert is_right()
    """
    assert python(script) == 1


@linux
def test_idle_workers_sleep(python):
    script = f"""{PRELUDE}
    def awake():
        others = set(os.listdir("/proc/self/task")) - {{str(os.getpid())}}
        return any("(sleeping)" not in open(f"/proc/self/task/{{task}}/status").read() for task in others)

    assert is_right()
    while awake():
        time.sleep(0.01)
    """
    python(script)


@pytest.fixture(scope="module")
def interrupting():
    """A step whose first task sends Ctrl-C, and whose tasks sleep for a millisecond and leave a mark."""
    from kernelbay_numba.simd.bridge import call, caster, step

    libc, process, marks_at = ctypes.CDLL(None), os.getpid(), caster("int64")
    kill, sleep = (ctypes.cast(function, ctypes.c_void_p).value for function in (libc.kill, libc.usleep))

    signal_number = signal.SIGINT.value

    @step
    def interrupt(words, task, _scratch):
        if words[1] + task == 0:
            call(kill, process, signal_number)
        call(sleep, 1000)
        marks_at(words[0])[words[1] + task] = 1
        return 0

    return interrupt


@linux
@pytest.mark.parametrize(("steps", "tasks"), [(20_000, 1), (1, 20_000), (5000, 4)])
def test_ctrl_c_stops_a_replay(runtime, expected, interrupting, steps, tasks):
    marks = np.zeros(steps * tasks, np.int64)
    with pytest.raises(KeyboardInterrupt):
        replay([Step(interrupting.address, [marks, n * tasks], tasks) for n in range(steps)], runtime)
    assert 0 < marks.sum() < marks.size
    assert np.array_equal(runtime.run("MatMul", [A, A]), expected)


@linux
def test_a_handler_that_returns_lets_the_replay_go_on(runtime, expected, interrupting):
    marks, seen = np.zeros(1500, np.int64), []

    def handler(*_):
        seen.append((marks.all(), np.array_equal(runtime.run("MatMul", [A, A]), expected)))

    workspace = runtime.dispatcher.context("cpu").workspace.peek(2**21)[: 2**20]
    workspace[:] = 7
    previous = signal.signal(signal.SIGINT, handler)
    try:
        replay([Step(interrupting.address, [marks, 0], marks.size)], runtime, workspace.size)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert seen == [(False, True)] and marks.all() and (workspace == 7).all()


FLOAT_MODE = """
    import ctypes
    libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()

    def mode():
        libm.fegetenv(environment)
        return environment[7] & ~0x3F  # MXCSR, less the flags that record exceptions
"""


@x86_linux
def test_the_callers_float_mode_is_neither_used_nor_changed(python):
    script = f"""{PRELUDE}{FLOAT_MODE}
    tiny = np.full(100_000, 1e-40, np.float32)
    doubled = (tiny + tiny).tobytes()
    odd = environment[7] = mode() | 0xE040  # flush subnormals, and round towards zero
    libm.fesetenv(environment)
    if os.fork():  # so that the worker starts in that mode too
        os._exit(os.wait()[1] != 0)
    assert is_right() and runtime.run("Add", [tiny, tiny]).tobytes() == doubled and mode() == odd
    """
    python(script)


@x86_linux
def test_where_subnormals_are_slow_only_products_flush_them(python):
    script = f"""
    import kernelbay, numpy as np{FLOAT_MODE}
    tiny, before = np.full((8, 8), 1e-40, np.float32), mode()
    assert not kernelbay.runtime.run("MatMul", [tiny, np.ones(8, np.float32)], backend="numba").any()
    assert kernelbay.runtime.run("Add", [tiny, tiny], backend="numba").all() and mode() == before
    """
    python(script, NUMBA_CPU_NAME="generic")


@linux
def test_affinity_limits_the_threads(python):
    script = f"""
    import os
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]){PRELUDE}
    assert kernelbay.Runtime().threads == 1 and is_right() and len(os.listdir("/proc/self/task")) == 1
    """
    python(script)


V1 = "cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/only/on/the/host", {"cpu.max": "20000 100000"}, 1),
        ("3:cpuset:/\n2:cpu,cpuacct:/pod:1", {f"{V1}quota_us": "400000", f"{V1}period_us": "100000"}, 4),
        ("2:cpu,cpuacct:/", {f"{V1}quota_us": "-1", f"{V1}period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_cgroup_quotas_limit_the_default_threads(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr("kernelbay.devices.host.allowed_cores", lambda: 64)
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    assert usable_cores(tmp_path) == cores
