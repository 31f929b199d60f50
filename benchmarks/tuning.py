"""What a tuning costs, and calls served by its records against untuned ones.

Both run in one process, in short turns: two processes of the same code differ by more than is at stake here.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from harness import OURS, THREADS, median_seconds, options, report, selected
from operators import MATMULS, OVERHEAD, PREPARED, ROWWISE, inputs_for

from kernelbay import Runtime
from kernelbay.records.codec import describe

_TURNS = 10  # in each round


def tune(runtime: Runtime, work: str) -> str:
    """A table row. The first tuning compiles, and is not counted."""
    op, size = work.split()
    call = ("MatMul", inputs_for(op, size), [1]) if op == "prepared" else (op, inputs_for(op, size))
    runtime.tune(*call)
    start = time.perf_counter()
    choice = runtime.tune(*call)
    seconds, chosen = time.perf_counter() - start, choice.chosen
    tried = sum(len(candidate.trials) for candidate in choice.candidates)
    best = chosen.trials[0]
    settings = "its default" if best.default else describe(best.record)
    return f"| {work} | {tried} | {seconds:.2f} | {chosen.backend}: {settings} |"


def build(cache_dir: Path, work: str) -> Callable[[], Any]:
    op, size = work.split()
    runtime, inputs = Runtime(threads=THREADS, cache_dir=cache_dir), inputs_for(op, size)
    if op == "prepared":
        return partial(runtime.prepare("MatMul", inputs, constants=[1]), inputs[0])
    return partial(runtime.run, op, inputs)


def in_turns(caches: dict[str, Path], work: str, rounds: int, seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {engine: [] for engine in caches}
    for _ in range(rounds):  # built afresh, so that a lucky placement in memory does not count
        runs = {engine: build(cache_dir, work) for engine, cache_dir in caches.items()}
        for _ in range(_TURNS):
            for engine, run in runs.items():
                samples[engine].append(median_seconds(run, seconds / _TURNS))
    return {engine: statistics.median(found) for engine, found in samples.items()}


def main() -> None:
    given = options(__doc__)
    works = selected(MATMULS + PREPARED + ROWWISE + OVERHEAD, given)
    with tempfile.TemporaryDirectory() as folder:
        caches = {engine: Path(folder, engine) for engine in (OURS, "untuned")}
        runtime = Runtime(threads=THREADS, cache_dir=caches[OURS])
        print("| tuning | candidates | seconds | winner |\n|---|---|---|---|")
        for work in works:
            print(tune(runtime, work), flush=True)
        times = {work: in_turns(caches, work, given.rounds, given.seconds) for work in works}
    report("tuned against untuned, ms", times)


if __name__ == "__main__":
    main()
