"""Models' start-up time and peak memory against ONNX Runtime's, and time at a large size. It needs Linux."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from engines import ORT, load
from harness import OURS, median_seconds, options, print_heading, print_row, run_python
from workloads import pictures
from zoo import fetch

RUN = """
import sys
sys.path.insert(0, {folder!r})
import numpy as np
from engines import load
run = load({engine!r}, {path!r})
for _ in range({runs}):
    run({feeds})
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
TOKENS = 'dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), np.ones((1, 128), np.int64))'
PICTURE = '{"pixels": np.ones((1, 3, 224, 224), np.float32)}'


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def process(engine: str, model: str, feeds: str, *, runs: int, cache: str) -> Cost:
    """What it costs a new process to load the model and run it. `feeds` is Python source."""
    script = RUN.format(
        folder=str(Path(__file__).parent), engine=engine, path=str(fetch(model)), feeds=feeds, runs=runs
    )
    start = time.perf_counter()
    peak = run_python("-c", script, KERNELBAY_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE="")
    return Cost(seconds=time.perf_counter() - start, peak_mib=int(peak) / 1024)


def row(name: str, ours: float, theirs: float) -> None:
    print_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


def start_up(rounds: int, cache: str) -> None:
    cold = process(OURS, "minilm", TOKENS, runs=1, cache=cache).seconds
    times: dict[str, list[float]] = {OURS: [], ORT: []}
    for _ in range(rounds):
        for engine, samples in times.items():
            samples.append(process(engine, "minilm", TOKENS, runs=1, cache=cache).seconds)
    theirs = statistics.median(times[ORT])
    row("MiniLM, process start to first result, s", statistics.median(times[OURS]), theirs)
    row("the same with an empty cache, s", cold, theirs)


def peak_memory(name: str, model: str, cache: str) -> None:
    process(OURS, model, PICTURE, runs=1, cache=cache)  # Compiling must not count.
    ours = process(OURS, model, PICTURE, runs=3, cache=cache)
    theirs = process(ORT, model, PICTURE, runs=3, cache=cache)
    row(f"{name}, peak MiB", ours.peak_mib, theirs.peak_mib)


def large_picture(rounds: int) -> None:
    run = load(OURS, fetch("resnet18"))

    def seconds_per_pixel(side: int) -> float:
        return median_seconds(partial(run, pictures(side=side)), 1) / side**2

    growth = statistics.median(seconds_per_pixel(2048) / seconds_per_pixel(224) for _ in range(rounds))
    print(f"\nResNet-18's time per pixel at 2048×2048 is {growth:.2f}× that at 224×224")


def main() -> None:
    rounds = options(__doc__).rounds
    print_heading("measure", OURS, ORT, "ratio")
    with tempfile.TemporaryDirectory() as cache:
        start_up(rounds, cache)
        peak_memory("ViT-B/16", "vit", cache)
        peak_memory("ResNet-50", "resnet50", cache)
    large_picture(rounds)


if __name__ == "__main__":
    main()
