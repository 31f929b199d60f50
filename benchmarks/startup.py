"""A new process with a warm disk cache, from import to first MatMul, against one that imports NumPy."""

import statistics
import tempfile
import time

from harness import THREADS, options, print_heading, print_row, run_python

FIRST_MATMUL = f"""
import sys, kernelbay, numpy
a = numpy.ones((64, 64), numpy.float32)
assert kernelbay.Runtime(threads={THREADS}).run("MatMul", [a, a])[0, 0] == 64
print(sys.modules["kernelbay_numba.code.cache"].compilations.total())
"""


def timed(script: str, cache: str) -> tuple[float, str]:
    """The seconds that a new process takes to run the script, and the last line that it prints."""
    start = time.perf_counter()
    printed = run_python("-c", script, KERNELBAY_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE="")
    return time.perf_counter() - start, printed


def main() -> None:
    rounds = 3 * options(__doc__).rounds
    numpy_times, warm_times = [], []
    warm_compilations = 0
    with tempfile.TemporaryDirectory() as cache:
        cold, cold_compilations = timed(FIRST_MATMUL, cache)
        for _ in range(rounds):
            seconds, _ = timed("import numpy", cache)
            numpy_times.append(seconds)
            seconds, compilations = timed(FIRST_MATMUL, cache)
            warm_times.append(seconds)
            warm_compilations += int(compilations)
    numpy = statistics.median(numpy_times)
    print_heading("new process", "ms", "ratio", "compilations")
    for name, seconds, count in (
        ("import numpy", numpy, ""),
        ("first MatMul, warm cache", statistics.median(warm_times), warm_compilations),
        ("first MatMul, cold cache", cold, cold_compilations),
    ):
        print_row(name, f"{seconds * 1e3:.0f}", f"{seconds / numpy:.2f}", count)


if __name__ == "__main__":
    main()
