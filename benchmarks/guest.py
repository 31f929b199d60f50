"""Kernelbay as a guest in a process: threads, idleness, busy neighbours and memory. It needs Linux."""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
from harness import THREADS, options, selected
from onnx import TensorProto, helper, numpy_helper

from kernelbay import Runtime
from kernelbay_numba.code.cache import compilations

WIDTH, HIDDEN, LAYERS = 384, 1536, 6
Rows = Iterator[tuple[str, str]]


def feed_forward(
    threads: int = THREADS, tokens: int = 128, subnormal: bool = False, layers: int = LAYERS
) -> partial[Any]:
    """A run of a small transformer's feed-forward blocks. With `subnormal`, half of the weights are so."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for n in range(layers):
        for name, shape in ((f"up{n}", (WIDTH, HIDDEN)), (f"down{n}", (HIDDEN, WIDTH))):
            weight = random.standard_normal(shape, np.float32) / 32
            weight[::2] *= 1e-38 if subnormal else 1
            weights.append(numpy_helper.from_array(weight, name))
        nodes += [
            helper.make_node("MatMul", [f"x{n}", f"up{n}"], [f"wide{n}"]),
            helper.make_node("Gelu", [f"wide{n}"], [f"gated{n}"]),
            helper.make_node("MatMul", [f"gated{n}", f"down{n}"], [f"change{n}"]),
            helper.make_node("Add", [f"x{n}", f"change{n}"], [f"x{n + 1}"]),
        ]
    x, y = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["tokens", WIDTH]) for n in (0, layers))
    graph = helper.make_graph(nodes, "feed-forward", [x], [y], weights)
    model = Runtime(threads=threads).load(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    )
    run = partial(model.run, {"x0": random.standard_normal((tokens, WIDTH), np.float32)})
    run()
    return run


def mean_seconds(work: Callable[[], Any], duration: float, callers: int = 1) -> float:
    """The mean, since a run that stalls counts as much as any other."""
    start = time.perf_counter()

    def calls(_: int) -> int:
        count = 0
        while time.perf_counter() < start + duration:
            work()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        total = sum(pool.map(calls, range(callers)))
    return (time.perf_counter() - start) / total


def time_ratio(first: Callable[[], float], second: Callable[[], float]) -> str:
    return f"{statistics.median(first() / second() for _ in range(GIVEN.rounds)):.2f}×"


def timer(work: Callable[[], Any], callers: int = 1) -> Callable[[], float]:
    return partial(mean_seconds, work, GIVEN.seconds, callers)


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def code_cache() -> Rows:
    data = np.ones(40 * 40, np.float32)

    def short_lived_threads() -> None:
        threads = [Thread(target=runtime.run, args=["Tanh", [data]]) for _ in range(200)]
        for action in (Thread.start, Thread.join):
            for thread in threads:
                action(thread)

    def sizes() -> None:
        for shape in np.ndindex(10, 10, 20):
            m, k, n = (size + 2 for size in shape)
            runtime.run("MatMul", [data[: m * k].reshape(m, k), data[: k * n].reshape(k, n)])

    with tempfile.TemporaryDirectory() as cache:
        runtime = Runtime(threads=THREADS, cache_dir=cache)
        for name, work in (
            ("200 short-lived threads", short_lived_threads),
            ("2,000 sizes of MatMul", sizes),
        ):
            before, memory = compilations.copy(), []
            for _ in range(3):
                work()
                memory.append(resident_mib())
            new = compilations - before
            yield f"{name}: compilations", f"{new.total()} of {len(new)} routines"
            yield f"{name}: MiB after each pass", ", ".join(f"{size:.1f}" for size in memory)


def idle() -> Rows:
    feed_forward()()
    start = time.process_time()
    time.sleep(1)
    yield "CPU time in the second after a run", f"{(time.process_time() - start) * 1e3:.1f} ms"


def callers() -> Rows:
    for tokens in (16, 128):
        run = feed_forward(tokens=tokens)
        yield (
            f"{tokens} tokens: time per run, eight callers against one",
            time_ratio(timer(run, 8), timer(run)),
        )


def turns() -> Rows:
    runs = [feed_forward() for _ in range(3)]
    together = timer(lambda: [run() for run in runs])
    yield (
        "three models in turn against the sum of their times",
        time_ratio(together, lambda: sum(timer(run)() for run in runs)),
    )


def shapes() -> Rows:
    model = feed_forward(layers=1).func
    inputs, memory = np.ones((500, WIDTH), np.float32), []
    for turn in range(10_000):
        model({"x0": inputs[: 1 + turn * 7 % 500]})
        memory += [resident_mib()] if turn % 2000 == 1999 else []
    yield "10,000 runs over 500 shapes: MiB after each 2,000", ", ".join(f"{size:.1f}" for size in memory)


def crowding() -> Rows:
    for tokens in (16, 128):
        one, two, many = (timer(feed_forward(threads, tokens)) for threads in (1, THREADS, 4 * THREADS))
        yield f"{tokens} tokens: {4 * THREADS} threads against one", time_ratio(many, one)
        spin = "import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nwhile True: pass"
        with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
            try:
                ratio = time_ratio(two, one)
            finally:
                neighbour.kill()
        yield f"{tokens} tokens: {THREADS} threads against one, beside a busy process", ratio


def subnormals() -> Rows:
    tiny, plain = (timer(feed_forward(subnormal=subnormal)) for subnormal in (True, False))
    yield "subnormal weights against ordinary ones", time_ratio(tiny, plain)


if __name__ == "__main__":
    GIVEN = options(__doc__)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    parts = {part.__name__: part for part in (code_cache, idle, callers, turns, shapes, crowding, subnormals)}
    print("| measure | result |\n|---|---|")
    for name in selected(parts, GIVEN):
        for measure, result in parts[name]():
            print(f"| {measure} | {result} |", flush=True)
