"""What a tuning costs, and calls served by its records against untuned ones."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import operators
from harness import OURS, THREADS, compare, options, report, selected, serve

from kernelbay import Runtime

UNTUNED = "untuned"
WORKS = operators.MATMULS + operators.PREPARED + operators.ROWWISE + operators.OVERHEAD


def build(engine: str, work: str) -> Callable[[], Any]:
    """The engines differ only in their cache folders."""
    os.environ["KERNELBAY_CACHE_DIR"] = str(Path(os.environ["BENCHMARK_CACHES"], engine))
    return operators.build(OURS, work)


def tune(runtime: Runtime, work: str, times: int) -> str:
    """A table row. The first tuning compiles, and is not counted."""
    op, size = work.split()
    inputs, seconds = operators.inputs_for(op, size), []
    for _ in range(1 + times):
        start = time.perf_counter()
        choice = runtime.tune("MatMul", inputs, [1]) if op == "prepared" else runtime.tune(op, inputs)
        seconds.append(time.perf_counter() - start)
    tried = sum(len(candidate.trials) for candidate in choice.candidates)
    kept = choice.chosen.backend == "numba" and choice.chosen.measurement.default
    winner = "the default" if kept else f"{choice.chosen.backend} {choice.chosen.record}"
    return f"| {work} | {tried} | {statistics.median(seconds[1:]):.2f} | {winner} |"


def main() -> None:
    given = options(__doc__)
    if given.serve:
        return serve(build, given)
    with tempfile.TemporaryDirectory() as caches:
        os.environ["BENCHMARK_CACHES"] = caches
        runtime = Runtime(threads=THREADS, cache_dir=Path(caches, OURS))
        print("| tuning | candidates | seconds | winner |\n|---|---|---|---|")
        for work in selected(WORKS, given):
            print(tune(runtime, work, times=min(given.rounds, 3)), flush=True)
        report("tuned against untuned, ms", compare({OURS: WORKS, UNTUNED: WORKS}, given))


if __name__ == "__main__":
    main()
