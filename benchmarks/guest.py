"""Kernelbay as a guest in a process: threads, idleness, busy neighbours and memory. It needs Linux."""

import argparse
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
from harness import THREADS, options, print_heading, print_row, selected
from onnx import TensorProto, helper, numpy_helper

from kernelbay import Model, Runtime
from kernelbay_numba.code.cache import compilations

WIDTH = 384
HIDDEN = 1536
Rows = Iterator[tuple[str, str]]
"""Each measure with its result. Every part of the benchmark takes the command line and yields these."""


def feed_forward_model(*, threads: int = THREADS, subnormal: bool = False, layers: int = 6) -> Model:
    """A small transformer's feed-forward blocks. With `subnormal`, half of the weights are subnormal."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for n in range(layers):
        for name, shape in ((f"up{n}", (WIDTH, HIDDEN)), (f"down{n}", (HIDDEN, WIDTH))):
            weight = random.standard_normal(shape, np.float32) / 32
            if subnormal:
                weight[::2] *= 1e-38
            weights.append(numpy_helper.from_array(weight, name))
        nodes += [
            helper.make_node("MatMul", [f"x{n}", f"up{n}"], [f"wide{n}"]),
            helper.make_node("Gelu", [f"wide{n}"], [f"gated{n}"]),
            helper.make_node("MatMul", [f"gated{n}", f"down{n}"], [f"change{n}"]),
            helper.make_node("Add", [f"x{n}", f"change{n}"], [f"x{n + 1}"]),
        ]
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["tokens", WIDTH])
    y = helper.make_tensor_value_info(f"x{layers}", TensorProto.FLOAT, ["tokens", WIDTH])
    graph = helper.make_graph(nodes, "feed-forward", [x], [y], weights)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    return Runtime(threads=threads).load(proto)


def warm_run(model: Model, tokens: int = 128) -> Callable[[], Any]:
    """A function that runs the model, which has been planned and compiled already."""
    run = partial(model.run, {"x0": np.random.default_rng(1).standard_normal((tokens, WIDTH), np.float32)})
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


def time_ratio(first: Callable[[], float], second: Callable[[], float], rounds: int) -> str:
    return f"{statistics.median(first() / second() for _ in range(rounds)):.2f}×"


def timer(work: Callable[[], Any], given: argparse.Namespace, callers: int = 1) -> Callable[[], float]:
    return partial(mean_seconds, work, given.seconds, callers)


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def code_cache(given: argparse.Namespace) -> Rows:
    data = np.ones(40 * 40, np.float32)

    def short_lived_threads() -> None:
        threads = [Thread(target=runtime.run, args=["Tanh", [data]]) for _ in range(200)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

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
            before = compilations.copy()
            memory = []
            for _ in range(3):
                work()
                memory.append(resident_mib())
            new = compilations - before
            yield f"{name}: compilations", f"{new.total()} of {len(new)} routines"
            yield f"{name}: MiB after each pass", ", ".join(f"{size:.1f}" for size in memory)


def idle(given: argparse.Namespace) -> Rows:
    run = warm_run(feed_forward_model())
    run()
    start = time.process_time()
    time.sleep(1)
    yield "CPU time in the second after a run", f"{(time.process_time() - start) * 1e3:.1f} ms"


def callers(given: argparse.Namespace) -> Rows:
    for tokens in (16, 128):
        run = warm_run(feed_forward_model(), tokens)
        ratio = time_ratio(timer(run, given, callers=8), timer(run, given), given.rounds)
        yield f"{tokens} tokens: time per run, eight callers against one", ratio


def turns(given: argparse.Namespace) -> Rows:
    runs = [warm_run(feed_forward_model()) for _ in range(3)]

    def all_in_turn() -> None:
        for run in runs:
            run()

    def sum_of_times() -> float:
        return sum(mean_seconds(run, given.seconds) for run in runs)

    ratio = time_ratio(timer(all_in_turn, given), sum_of_times, given.rounds)
    yield "three models in turn against the sum of their times", ratio


def shapes(given: argparse.Namespace) -> Rows:
    model = feed_forward_model(layers=1)
    inputs = np.ones((500, WIDTH), np.float32)
    memory = []
    for turn in range(10_000):
        tokens = 1 + turn * 7 % 500  # 7 and 500 have no common factor, so every length comes up.
        model.run({"x0": inputs[:tokens]})
        if (turn + 1) % 2000 == 0:
            memory.append(resident_mib())
    yield "10,000 runs over 500 shapes: MiB after each 2,000", ", ".join(f"{size:.1f}" for size in memory)


def crowding(given: argparse.Namespace) -> Rows:
    for tokens in (16, 128):
        one = timer(warm_run(feed_forward_model(threads=1), tokens), given)
        usual = timer(warm_run(feed_forward_model(threads=THREADS), tokens), given)
        too_many = timer(warm_run(feed_forward_model(threads=4 * THREADS), tokens), given)
        yield f"{tokens} tokens: {4 * THREADS} threads against one", time_ratio(too_many, one, given.rounds)
        spin = "import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nwhile True: pass"
        with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
            try:
                ratio = time_ratio(usual, one, given.rounds)
            finally:
                neighbour.kill()
        yield f"{tokens} tokens: {THREADS} threads against one, beside a busy process", ratio


def subnormals(given: argparse.Namespace) -> Rows:
    subnormal = timer(warm_run(feed_forward_model(subnormal=True)), given)
    ordinary = timer(warm_run(feed_forward_model()), given)
    yield "subnormal weights against ordinary ones", time_ratio(subnormal, ordinary, given.rounds)


def main() -> None:
    given = options(__doc__)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    parts = {part.__name__: part for part in (code_cache, idle, callers, turns, shapes, crowding, subnormals)}
    print_heading("measure", "result")
    for name in selected(parts, given):
        for measure, result in parts[name](given):
            print_row(measure, result)


if __name__ == "__main__":
    main()
