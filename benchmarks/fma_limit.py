"""Measure the processor's limit: float32 multiply-adds on registers alone, on all threads at once."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from harness import THREADS

from kernelbay import Runtime
from kernelbay.native import Address, NativeLaunch, Step, Tape
from kernelbay_numba.pool import replay_on_pool
from kernelbay_numba.simd.bridge import inline, step
from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.memory import pointer_at
from kernelbay_numba.simd.values import fma
from kernelbay_numba.target import host_isa

SUMS = 12  # enough independent sums to fill two FMA units
ROUNDS = 1_000_000
LANES = host_isa().lanes("float32")


@inline
def spin(address: Any, scratch: Any) -> None:
    data = pointer_at(address, "float32")
    sums = [Variable((data + n * LANES).load(LANES)) for n in range(SUMS)]
    a, b = (data + 1).load(LANES), (data + 2).load(LANES)
    for _ in loop(0, ROUNDS):
        for total in sums:
            total.value = fma(a, b, total.value)
    for n, total in enumerate(sums):
        (pointer_at(scratch, "float32") + n * LANES).store(total.value)


@step
def spin_task(words: Any, _task: int, scratch: Any) -> int:
    spin(words[0], scratch)
    return 0


def share_of_limit(work: Callable[[], object], operations: float, rounds: int = 100) -> tuple[float, float]:
    """The work's and the limit's GFLOP/s. They take turns, so both meet the same clock speed."""
    launch = NativeLaunch(Step(spin_task.address, [Address.input(0)], THREADS, 4 * SUMS * LANES))
    (tape,) = Tape.of(launch, THREADS, 1, np.array([[(1, 0)]]))
    replay = replay_on_pool(Runtime(threads=THREADS).dispatcher.context("cpu"), tape)
    memory = np.empty(tape.memory_size, np.uint8)
    data = np.random.default_rng(0).standard_normal(SUMS * LANES, np.float32)
    work_times, limit_times = [], []
    for _ in range(rounds):
        work_times.append(_seconds(work))
        limit_times.append(_seconds(lambda: replay(memory, data)))
    limit_operations = 2 * THREADS * ROUNDS * SUMS * LANES  # An FMA counts as two.
    return operations / median(work_times) / 1e9, limit_operations / median(limit_times) / 1e9


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
