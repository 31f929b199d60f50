"""Models' peak memory against ONNX Runtime's, and time at a large size. It needs Linux."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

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
PICTURE = '{"pixels": np.ones((1, 3, 224, 224), np.float32)}'


def peak_mib(engine: str, model: str, *, runs: int, cache: str) -> float:
    """The most memory that a new process holds while it loads the model and runs it on a picture."""
    script = RUN.format(
        folder=str(Path(__file__).parent), engine=engine, path=str(fetch(model)), feeds=PICTURE, runs=runs
    )
    return int(run_python("-c", script, KERNELBAY_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE="")) / 1024


def row(name: str, ours: float, theirs: float) -> None:
    print_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


def peak_memory(name: str, model: str, cache: str) -> None:
    peak_mib(OURS, model, runs=1, cache=cache)  # Compiling must not count.
    ours = peak_mib(OURS, model, runs=3, cache=cache)
    theirs = peak_mib(ORT, model, runs=3, cache=cache)
    row(f"{name}, peak MiB", ours, theirs)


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
        peak_memory("ViT-B/16", "vit", cache)
        peak_memory("ResNet-50", "resnet50", cache)
    large_picture(rounds)


if __name__ == "__main__":
    main()
