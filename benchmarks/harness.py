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
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(THREADS)),
)

Build = Callable[[str, str], Callable[[], Any]]
Times = dict[str, dict[str, float]]
"""Median seconds, by work and then by engine."""


class Once(partial[Any]):
    """Work whose first time is the point, so each process times one call."""


def median_seconds(work: Callable[[], Any], duration: float) -> float:
    """Very short calls are timed in batches, so that reading the clock does not count."""
    calls, start = 0, time.perf_counter()
    while time.perf_counter() < start + duration / 3:
        work()
        calls += 1
    batch = max(1, int(2e-4 * calls / (time.perf_counter() - start)))
    samples: list[float] = []
    until = time.perf_counter() + duration
    while len(samples) < 5 or time.perf_counter() < until:
        start = time.perf_counter()
        for _ in range(batch):
            work()
        samples.append((time.perf_counter() - start) / batch)
    return statistics.median(samples)


def options(description: str | None, seconds: float = 0.3) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", help="run only the work whose name contains one of these")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=seconds, help="timed, per work, engine and round")
    parser.add_argument("--serve", nargs="+", help=argparse.SUPPRESS)
    return parser.parse_args()


def serve(build: Build, given: argparse.Namespace) -> None:
    """Be one engine's process for one round."""
    engine, folder, *works = given.serve
    times = {}
    for number, name in enumerate(works):
        work = build(engine, name)
        start = time.perf_counter()
        result = work()
        times[name] = time.perf_counter() - start
        np.save(Path(folder, f"{engine} {number}.npy"), np.asarray(result))
        if not isinstance(work, Once):
            times[name] = median_seconds(work, given.seconds)
        del work
    print(json.dumps(times))


def run_python(*arguments: str, **environment: str) -> str:
    """The last line that another Python process prints."""
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | environment
    )
    return done.stdout.strip().rpartition("\n")[2]


def selected(works: Iterable[str], given: argparse.Namespace) -> list[str]:
    return [work for work in works if not given.only or any(part in work for part in given.only)]


def compare(
    engines: Mapping[str, Sequence[str]], given: argparse.Namespace, tolerance: float = 1e-4
) -> Times:
    """Time each engine on its list of work. Our output must match the first peer's."""
    engines = {engine: chosen for engine, works in engines.items() if (chosen := selected(works, given))}
    samples: dict[str, dict[str, list[float]]] = {work: {} for work in engines.get(OURS, ())}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(given.rounds):
            for engine, works in engines.items():
                report = run_python(
                    sys.argv[0], f"--seconds={given.seconds}", "--serve", engine, folder, *works
                )
                for work, seconds in json.loads(report).items():
                    samples[work].setdefault(engine, []).append(seconds)
        for work, by_engine in samples.items():
            first_peer = next(engine for engine in by_engine if engine != OURS)
            ours, theirs = (
                np.load(Path(folder, f"{e} {engines[e].index(work)}.npy")) for e in (OURS, first_peer)
            )
            np.testing.assert_allclose(
                ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), err_msg=work
            )
    return {
        work: {e: statistics.median(found) for e, found in times.items()} for work, times in samples.items()
    }


def ratio(times: Mapping[str, float]) -> float:
    """Our time against the fastest peer's."""
    return times[OURS] / min(seconds for engine, seconds in times.items() if engine != OURS)


def report(title: str, times: Times) -> None:
    """Print a Markdown table, in milliseconds."""
    if not times:
        return
    engines = list(dict.fromkeys(engine for by_engine in times.values() for engine in by_engine))
    print(f"\n| {title} | {' | '.join(engines)} | ratio |\n|{'---|' * (len(engines) + 2)}")
    for work, by_engine in times.items():
        cells = (f"{by_engine[engine] * 1e3:.4g}" if engine in by_engine else "" for engine in engines)
        print(f"| {work} | {' | '.join(cells)} | {ratio(by_engine):.2f} |")
    if len(times) > 1:
        mean = statistics.geometric_mean(map(ratio, times.values()))
        print(f"| geometric mean |{' |' * len(engines)} {mean:.2f} |", flush=True)
