"""What a tuning costs, and calls served by its records against untuned ones.

Both run in one process, in short turns: two processes of the same code differ by more than is at stake here.
"""

import statistics
import tempfile
import time
from pathlib import Path

from harness import OURS, THREADS, median_seconds, options, print_heading, print_row, report, selected
from operators import MATMULS, OVERHEAD, PREPARED, ROWWISE, build_ours, inputs_for

from kernelbay import Runtime
from kernelbay.records.codec import describe

_TURNS = 10  # in each round


def tune(runtime: Runtime, work: str) -> None:
    """Tune the work, and print a row about it."""
    op, size = work.split()
    inputs = inputs_for(op, size)
    constants = []
    if op == "prepared":
        op, constants = "MatMul", [1]
    runtime.tune(op, inputs, constants)  # The first tuning compiles, and is not counted.
    start = time.perf_counter()
    choice = runtime.tune(op, inputs, constants)
    seconds = time.perf_counter() - start
    tried = sum(len(candidate.trials) for candidate in choice.candidates)
    best = choice.chosen.trials[0]
    settings = "its default" if best.default else describe(best.record)
    print_row(work, tried, f"{seconds:.2f}", f"{choice.chosen.backend}: {settings}")


def in_turns(caches: dict[str, Path], work: str, rounds: int, seconds: float) -> dict[str, float]:
    """The work's median time with each of the cache folders."""
    op, size = work.split()
    samples: dict[str, list[float]] = {engine: [] for engine in caches}
    for _ in range(rounds):  # built afresh, so that a lucky placement in memory does not count
        runs = {
            engine: build_ours(op, inputs_for(op, size), cache_dir=cache) for engine, cache in caches.items()
        }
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
        print_heading("tuning", "candidates", "seconds", "winner")
        for work in works:
            tune(runtime, work)
        times = {work: in_turns(caches, work, given.rounds, given.seconds) for work in works}
    report("tuned against untuned, ms", times)


if __name__ == "__main__":
    main()
