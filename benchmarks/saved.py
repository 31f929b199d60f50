"""A saved model's start, the memory of four workers on it, and its later runs. The memory needs Linux."""

import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import THREADS, options, print_heading, print_row, run_python, selected
from startup import MODELS, THEIR_MODEL, seconds_to_result
from zoo import fetch

WORKERS = 4
SAVE = """
import kernelbay, numpy as np
kernelbay.Runtime(threads={threads}).load({path!r}).save({saved!r}, {feeds})
"""
SAVED_MODEL = """
import kernelbay
model = kernelbay.Runtime(threads={threads}).load_saved({saved!r})
model.run({feeds})
"""
WORKER = """
import sys, numpy as np
{program}
print(flush=True)
sys.stdin.read()
"""
LATER_RUNS = """
import statistics, timeit, kernelbay, numpy as np
runtime = kernelbay.Runtime(threads={threads})
models, feeds = [runtime.load({path!r}), runtime.load_saved({saved!r})], {feeds}
for ordinary, saved in zip(*(model.run(feeds).values() for model in models)):
    assert np.array_equal(ordinary, saved)
times = [[timeit.timeit(lambda: model.run(feeds), number=1) for model in models] for _ in range(20)]
print(statistics.median(saved / ordinary for ordinary, saved in times))
"""


def proportional_mib(program: str, cache: str) -> float:
    """The total of four processes that have each run the program. A page that they share counts once."""
    command = [sys.executable, "-c", WORKER.format(program=program)]
    environment = os.environ | {"KERNELBAY_CACHE_DIR": cache}
    with ExitStack() as stack:
        workers = []
        for _ in range(WORKERS):
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            workers.append(stack.enter_context(worker))
            assert worker.stdout and worker.stdout.readline(), "a worker failed"
        kib = 0
        for worker in workers:
            lines = Path(f"/proc/{worker.pid}/smaps_rollup").read_text().splitlines()
            kib += next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return kib / 1024


def main() -> None:
    given = options(__doc__)
    print_heading(
        "model",
        "start, ms",
        "ONNX Runtime",
        "ratio",
        f"{WORKERS} workers, MiB",
        "ONNX Runtime",
        "ratio",
        "later runs, over unsaved",
        "file, over ONNX",
    )
    for name in selected(MODELS, given):
        # /tmp may be in memory, and a mapped file's speed depends on its file system.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            path = fetch(MODELS[name].name_in_zoo)
            saved = Path(folder, "model.kbay")
            fields = {"threads": THREADS, "path": str(path), "saved": str(saved), "feeds": MODELS[name].feeds}
            run_python("-c", SAVE.format(**fields))
            ours, theirs = SAVED_MODEL.format(**fields), THEIR_MODEL.format(**fields)
            empty_cache = str(Path(folder, "cache"))
            starts = [
                [seconds_to_result(program, empty_cache) for program in (ours, theirs)]
                for _ in range(given.rounds)
            ]
            our_start, their_start = map(statistics.median, zip(*starts))
            our_memory, their_memory = (proportional_mib(program, empty_cache) for program in (ours, theirs))
            assert not os.path.exists(empty_cache), "the saved model compiled something"
            later_runs = float(run_python("-c", LATER_RUNS.format(**fields)))
            print_row(
                name,
                f"{our_start * 1e3:.0f}",
                f"{their_start * 1e3:.0f}",
                f"{our_start / their_start:.2f}",
                f"{our_memory:.0f}",
                f"{their_memory:.0f}",
                f"{our_memory / their_memory:.2f}",
                f"{later_runs:.2f}",
                f"{saved.stat().st_size / path.stat().st_size:.2f}",
            )


if __name__ == "__main__":
    main()
