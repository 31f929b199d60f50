"""Time engines against each other: one process each, in alternating rounds, with outputs compared.

A benchmark script defines `build(engine, work)`, which returns a function that does the work once and
gives its result. `compare` runs the script again as each engine's process, where it calls `serve`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

THREADS = 2
OURS = "kernelbay"
_SHORTEST_SAMPLE = 200e-6  # seconds
_FEWEST_SAMPLES = 5
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS=str(THREADS),
    OPENBLAS_NUM_THREADS=str(THREADS),
    MKL_NUM_THREADS=str(THREADS),
)

Build = Callable[[str, str], Callable[[], Any]]
Times = dict[str, dict[str, float]]
"""Median seconds, by work and then by engine."""


class Once(partial[Any]):
    """Work whose first time is the point, so each process times one call."""


def median_seconds(work: Callable[[], Any], duration: float) -> float:
    """Warm up for a third of `duration`, and then time `work` for about `duration`.

    Very short calls are timed in batches, so that reading the clock does not count.
    """
    warm_up_calls = 0
    start = time.perf_counter()
    while time.perf_counter() < start + duration / 3:
        work()
        warm_up_calls += 1
    calls_per_second = warm_up_calls / (time.perf_counter() - start)
    batch = max(1, int(_SHORTEST_SAMPLE * calls_per_second))
    samples: list[float] = []
    until = time.perf_counter() + duration
    while len(samples) < _FEWEST_SAMPLES or time.perf_counter() < until:
        start = time.perf_counter()
        for _ in range(batch):
            work()
        samples.append((time.perf_counter() - start) / batch)
    return statistics.median(samples)


def command_line(description: str | None, seconds: float = 0.3) -> argparse.ArgumentParser:
    """The options that every benchmark takes, for one that adds its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", help="run only the work whose name contains one of these")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=seconds, help="timed, per work, engine and round")
    parser.add_argument("--serve", nargs="+", help=argparse.SUPPRESS)
    return parser


def options(description: str | None, seconds: float = 0.3) -> argparse.Namespace:
    """Parse the command line of a benchmark that has no options of its own."""
    return command_line(description, seconds).parse_args()


def serve(build: Build, given: argparse.Namespace) -> None:
    """Be one engine's process for one round: save each work's result, and print the times as JSON."""
    engine, folder, *works = given.serve
    times = {}
    for number, name in enumerate(works):
        work = build(engine, name)
        start = time.perf_counter()
        result = work()
        times[name] = time.perf_counter() - start
        np.save(_result_file(folder, engine, number), np.asarray(result))
        if not isinstance(work, Once):
            times[name] = median_seconds(work, given.seconds)
        del work  # The next model is built without this one in memory.
    print(json.dumps(times))


def _result_file(folder: str, engine: str, number: int) -> Path:
    return Path(folder, f"{engine} {number}.npy")


def run_python(*arguments: str, **environment: str) -> str:
    """The last line that another Python process prints."""
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | environment
    )
    return done.stdout.strip().rpartition("\n")[2]


def selected(works: Iterable[str], given: argparse.Namespace) -> list[str]:
    """The works that the command line asks for."""
    return [work for work in works if not given.only or any(part in work for part in given.only)]


def compare(
    engines: Mapping[str, Sequence[str]],
    given: argparse.Namespace,
    tolerance: float = 1e-4,
    expected: Callable[[str], Any] | None = None,
) -> Times:
    """Time each engine on its list of work. Our output must match `expected(work)`, or the first peer's."""
    chosen = {engine: selected(works, given) for engine, works in engines.items()}
    chosen = {engine: works for engine, works in chosen.items() if works}
    samples: dict[str, dict[str, list[float]]] = {work: {} for work in chosen.get(OURS, ())}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(given.rounds):
            for engine, works in chosen.items():
                printed = run_python(
                    sys.argv[0], f"--seconds={given.seconds}", "--serve", engine, folder, *works
                )
                for work, seconds in json.loads(printed).items():
                    samples[work].setdefault(engine, []).append(seconds)
        for work, by_engine in samples.items():
            ours = np.load(_result_file(folder, OURS, chosen[OURS].index(work)))
            if expected is None:
                peer = next(engine for engine in by_engine if engine != OURS)
                theirs = np.load(_result_file(folder, peer, chosen[peer].index(work)))
            else:
                theirs = expected(work)
            allowed = tolerance * np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, err_msg=work)
    return {
        work: {engine: statistics.median(times) for engine, times in by_engine.items()}
        for work, by_engine in samples.items()
    }


def ratio(times: Mapping[str, float]) -> float:
    """Our time against the fastest peer's."""
    return times[OURS] / min(seconds for engine, seconds in times.items() if engine != OURS)


def report(title: str, times: Times) -> None:
    """Print a Markdown table, in milliseconds."""
    if not times:
        return
    engines = list(dict.fromkeys(engine for by_engine in times.values() for engine in by_engine))
    print()
    print_heading(title, *engines, "ratio")
    for work, by_engine in times.items():
        cells = [f"{by_engine[engine] * 1e3:.4g}" if engine in by_engine else "" for engine in engines]
        print_row(work, *cells, f"{ratio(by_engine):.2f}")
    if len(times) > 1:
        mean = statistics.geometric_mean(map(ratio, times.values()))
        blanks = [""] * len(engines)
        print_row("geometric mean", *blanks, f"{mean:.2f}")


def print_heading(*columns: str) -> None:
    """Begin a Markdown table."""
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
