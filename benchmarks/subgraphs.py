"""Models that were tuned with the package kernelbay-onnxruntime, against ONNX Runtime alone.

After a tuning, none may take more than 5% longer. The two take short turns in one process, since two
processes of the same code differ by more than that. It needs the `tabular` extra.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import tabular_models
import zoo
from architectures import ARCHITECTURES
from engines import ORT, load
from harness import THREADS, command_line, median_seconds, print_heading, print_row, selected
from workloads import WORKLOADS, Feeds, floats

import kernelbay_onnxruntime
import tabular
from kernelbay import Model, Runtime

_LIMIT = 1.05
_TURNS = 5  # in each round
_PAUSE_SECONDS = 0.06  # Long enough for the other engine's threads to stop spinning.


class Work(NamedTuple):
    source: Callable[[], Path | bytes]
    feeds: Callable[[], Feeds]


def parsed(text: str) -> Callable[[], bytes]:
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    return onnx.parser.parse_model(f"{header} {text}").SerializeToString


def addresses() -> Feeds:
    return {"x": np.array([f"user{number}@example.org" for number in range(2000)], object)}


WORKS = {
    "products around com.microsoft.Inverse": Work(
        parsed("""g (float[n, 64, 64] x) => (y) {
            t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  e = Exp(x)  d = Add(s, e)
            i = com.microsoft.Inverse(d)  y = MatMul(i, x)
        }"""),
        partial(floats, "x", 16, 64, 64),
    ),
    "RegexFullMatch of 2,000 texts": Work(
        parsed('g (string[n] x) => (y) { y = RegexFullMatch<pattern = "[a-z]+[0-9]*@.*">(x) }'), addresses
    ),
    "Det of 100 matrices": Work(
        parsed("g (float[n, 4, 4] x) => (y) { y = Det(x) }"), partial(floats, "x", 100, 4, 4)
    ),
}
for name, table in tabular.WORKS.items():
    WORKS[name] = Work(
        partial(tabular_models.fetch, table.model, table.has_zipmap),
        partial(tabular_models.MODELS[table.model].feeds, table.rows, 5),
    )
for name, workload in (WORKLOADS | ARCHITECTURES).items():
    if workload.feeds is not None:
        WORKS[name] = Work(partial(zoo.fetch, workload.model), workload.feeds)


def in_turns(
    runtime: Runtime, source: Path | bytes, feeds: Feeds, rounds: int, seconds: float
) -> list[float]:
    """The two times of the turn whose ratio is the median, since the machine's speed drifts."""
    samples = []
    for _ in range(rounds):  # Both are loaded afresh, so that a lucky placement in memory does not count.
        runs = [runtime.load(source).run, load(ORT, source)]
        for _ in range(_TURNS):
            times = []
            for run in runs:
                time.sleep(_PAUSE_SECONDS)
                times.append(median_seconds(partial(run, feeds), seconds))
            samples.append(times)
    return sorted(samples, key=lambda times: times[0] / times[1])[len(samples) // 2]


def where_it_runs(model: Model, feeds: Feeds) -> str:
    steps = model.explain(feeds).steps
    there = sum(len(step.nodes) for step in steps if step.choice.chosen.backend == "onnxruntime")
    if there == 0:
        return "Kernelbay"
    return "ONNX Runtime" if len(steps) == 1 else f"both: {there} of its nodes there"


def main() -> None:
    parser = command_line(__doc__, seconds=0.15)
    parser.add_argument("--budget", type=float, help="the seconds for each model's tuning")
    given = parser.parse_args()
    ratios = []
    print_heading("Model, ms", "tuned", "ONNX Runtime", "ratio", "runs on")
    with tempfile.TemporaryDirectory() as folder:
        runtime = Runtime(threads=THREADS, cache_dir=folder, plugins={"onnxruntime": kernelbay_onnxruntime})
        for name in selected(WORKS, given):
            source, feeds = WORKS[name].source(), WORKS[name].feeds()
            model = runtime.load(source)
            model.tune(feeds, budget=given.budget)
            ours, theirs = in_turns(runtime, source, feeds, given.rounds, given.seconds)
            ratios.append(ours / theirs)
            times = [f"{seconds * 1e3:.4g}" for seconds in (ours, theirs)]
            print_row(name, *times, f"{ratios[-1]:.2f}", where_it_runs(model, feeds))
    if max(ratios) > _LIMIT:
        sys.exit(f"the worst ratio is {max(ratios):.2f}, which is over {_LIMIT}")


if __name__ == "__main__":
    main()
