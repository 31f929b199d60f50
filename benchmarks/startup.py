"""A new process with a warm disk cache, from import to first MatMul, against one that imports NumPy."""

import statistics
import tempfile
import time

from harness import THREADS, options, run_python

FIRST_MATMUL = f"""
import sys, kernelbay, numpy
a = numpy.ones((64, 64), numpy.float32)
assert kernelbay.Runtime(threads={THREADS}).run("MatMul", [a, a])[0, 0] == 64
print(sys.modules["kernelbay_numba.code.cache"].compilations.total())
"""


def timed(script: str, cache: str) -> tuple[float, str]:
    start = time.perf_counter()
    printed = run_python("-c", script, KERNELBAY_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE="")
    return time.perf_counter() - start, printed


def main() -> None:
    rounds = 3 * options(__doc__).rounds
    with tempfile.TemporaryDirectory() as cache:
        cold, compiled = timed(FIRST_MATMUL, cache)
        pairs = [(timed("import numpy", cache), timed(FIRST_MATMUL, cache)) for _ in range(rounds)]
    numpy, warm = (statistics.median(seconds for seconds, _ in runs) for runs in zip(*pairs))
    print("| new process | ms | ratio | compilations |\n|---|---|---|---|")
    for name, seconds, count in (
        ("import numpy", numpy, ""),
        ("first MatMul, warm cache", warm, sum(int(printed) for _, (_, printed) in pairs)),
        ("first MatMul, cold cache", cold, compiled),
    ):
        print(f"| {name} | {seconds * 1e3:.0f} | {seconds / numpy:.2f} | {count} |")


if __name__ == "__main__":
    main()
