"""Measure the machine's other limit: how fast all the threads together can read from memory."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from harness import THREADS

from kernelbay import Runtime
from kernelbay.native import CACHE_LINE, Address, NativeLaunch, Step, Tape, weight_memory
from kernelbay_numba.pool import replay_on_pool
from kernelbay_numba.simd.bridge import inline, step
from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.memory import pointer_at, prefetch
from kernelbay_numba.simd.values import constant, filled

LANES = CACHE_LINE // 4
PREFETCH_DISTANCE = 16 * 1024  # Without prefetches, the same loop reads a quarter less in a second.


@inline
def read_share(words: Any, task: Any, scratch: Any) -> Any:
    start = words[0] + task * words[1]
    total = Variable(filled(0, "int32", LANES))
    for address in loop(start, start + words[1], CACHE_LINE):
        prefetch(address + PREFETCH_DISTANCE, level=2)
        total.value += pointer_at(address, "int32").load(LANES)
    pointer_at(scratch, "int32").store(total.value)
    return constant(0)


READ_SHARE = step(read_share)


def reader(size: int) -> Callable[[], object]:
    """A function that reads `size` bytes once, from huge pages."""
    share = size // (THREADS * CACHE_LINE) * CACHE_LINE
    launch = NativeLaunch(Step(READ_SHARE.address, [Address.input(0), share], THREADS, CACHE_LINE))
    (tape,) = Tape.of(launch, THREADS, 1, np.array([[(1, 0)]]))
    replay = replay_on_pool(Runtime(threads=THREADS).dispatcher.context("cpu"), tape)
    memory = np.empty(tape.memory_size, np.uint8)
    data = weight_memory((size,), np.dtype(np.uint8))
    data[:] = 1
    return lambda: replay(memory, data)


if __name__ == "__main__":
    SIZE = 512 * 2**20
    read = reader(SIZE)
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        read()
        seconds.append(time.perf_counter() - start)
    print(f"{SIZE / median(seconds) / 1e9:.1f} GB/s")
