"""Models' start-up time and peak memory against ONNX Runtime's, and time at a large size. It needs Linux."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from engines import ORT, load
from harness import OURS, median_seconds, options, run_python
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


def process(engine: str, model: str, feeds: str, runs: int, cache: str) -> tuple[float, float]:
    """The seconds and the peak MiB of a process that loads the model and runs it."""
    script = RUN.format(
        folder=str(Path(__file__).parent), engine=engine, path=str(fetch(model)), feeds=feeds, runs=runs
    )
    start = time.perf_counter()
    peak = run_python("-c", script, KERNELBAY_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE="")
    return time.perf_counter() - start, int(peak) / 1024


def row(name: str, ours: float, theirs: float) -> None:
    print(f"| {name} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    rounds = options(__doc__).rounds
    print(f"| measure | {OURS} | {ORT} | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        cold, _ = process(OURS, "minilm", TOKENS, 1, cache)
        pairs = [
            [process(engine, "minilm", TOKENS, 1, cache)[0] for engine in (OURS, ORT)] for _ in range(rounds)
        ]
        warm, theirs = map(statistics.median, zip(*pairs))
        row("MiniLM, process start to first result, s", warm, theirs)
        row("the same with an empty cache, s", cold, theirs)
        for name, model in (("ViT-B/16", "vit"), ("ResNet-50", "resnet50")):
            process(OURS, model, PICTURE, 1, cache)
            row(
                f"{name}, peak MiB", *(process(engine, model, PICTURE, 3, cache)[1] for engine in (OURS, ORT))
            )
    run = load(OURS, fetch("resnet18"))
    works = {side: partial(run, pictures(side=side)) for side in (2048, 224)}
    times = [[median_seconds(work, 1) / side**2 for side, work in works.items()] for _ in range(rounds)]
    growth = statistics.median(large / small for large, small in times)
    print(f"\nResNet-18's time per pixel at 2048×2048 is {growth:.2f}× that at 224×224")


if __name__ == "__main__":
    main()
