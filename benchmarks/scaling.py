"""A prediction of the speed-up on more cores than this machine has, and of the steps that cap it.

Each model is planned for each number of threads. Every task of the plan is then timed on one thread, and the
tasks are shared out on paper as the pool would share them.
"""

import argparse
import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np
from architectures import ARCHITECTURES
from harness import THREADS, median_seconds, print_heading, print_row, selected
from numba import njit
from workloads import WORKLOADS, Workload, pictures
from zoo import fetch

import kernelbay
from kernelbay import Context, Delegate, Runtime
from kernelbay.execution.watching import watched_by
from kernelbay.native import Replay, Tape
from kernelbay.planning.steps import PlannedStep
from kernelbay.reports.explanation import shapes
from kernelbay_numba.simd.bridge import call
from kernelbay_numba.simd.control import ticks

BARRIER_SECONDS = 1e-6
SECONDS_FOR_EACH_THREAD = 0.1e-6
"""A shared step is charged the barrier, and this for each thread that is handed a queue and reports back."""
NOTICE = (
    "These are predictions, not measurements. They assume equal cores with no other work, and charge each "
    f"shared step {BARRIER_SECONDS * 1e6:g} µs and {SECONDS_FOR_EACH_THREAD * 1e6:g} µs for each thread. "
    "They leave out memory bandwidth, which cores share, data moving between the cores' caches, and lower "
    "clocks when all cores are busy. So a real machine will gain less."
)
MODELS = {
    "ViT-B/16": Workload("vit_b16", pictures),
    "ResNet-50": WORKLOADS["ResNet-50"],
    "MiniLM 8×128": WORKLOADS["MiniLM 8×128"],
}


class TimedStep(NamedTuple):
    """A native step with the seconds of each of its tasks. A kernel in Python counts as one task."""

    name: str
    """Its call: the operator, the kernel and the shapes."""
    tasks: Sequence[float]


class TaskTimer:
    """A plugin whose "replay" delegate runs every task on the caller's thread, and notes how long it took."""

    def __init__(self) -> None:
        self.steps: list[np.ndarray] = []

    @kernelbay.hookimpl
    def kernelbay_delegates(self) -> list[Delegate]:
        return [Delegate("replay", self._replay_of, "task_timer", priority=1000)]

    def _replay_of(self, _: Context, tape: Tape) -> Replay:
        def replay(*buffers: np.ndarray | None) -> int:
            addresses = [0 if buffer is None else buffer.ctypes.data for buffer in buffers]
            scratch = addresses[0] + tape.header.scratch_at
            for function, tasks, arguments in _steps_of(tape, addresses):
                clock = np.zeros(tasks + 1, np.int64)
                if status := _run_tasks(function, arguments.ctypes.data, scratch, clock):
                    raise RuntimeError(f"a native step returned the status {status}")
                self.steps.append(np.diff(clock) * _seconds_per_tick())
            return 0

        return replay


def _steps_of(tape: Tape, addresses: Sequence[int]) -> Iterator[tuple[int, int, np.ndarray]]:
    """The function, the number of tasks and the patched arguments of each step in a tape's words."""
    words = iter(tape.words().tolist()[len(tape.header) :])
    for function in words:
        tasks, argument_count, patch_count = next(words), next(words), next(words)
        arguments = [next(words) for _ in range(argument_count)]
        for _ in range(patch_count):
            position, buffer = next(words), next(words)
            arguments[position] += addresses[buffer]
        yield function, tasks, np.array(arguments, np.int64)


@njit
def _run_tasks(function: int, arguments: int, scratch: int, clock: np.ndarray) -> int:
    """Note the clock before each task and after the last. Python would take as long as a small task does."""
    clock[0] = ticks()
    for task in range(len(clock) - 1):
        status = call(function, arguments, task, scratch)
        if status:
            return status
        clock[task + 1] = ticks()
    return 0


@njit
def _now() -> int:
    return ticks()


@cache
def _seconds_per_tick() -> float:
    _now()  # The first call compiles.
    start, first_tick = perf_counter(), _now()
    sleep(0.2)
    return (perf_counter() - start) / (_now() - first_tick)


class TimedPlan:
    """A model that is planned for some number of threads, and run on one."""

    def __init__(self, workload: Workload, threads: int) -> None:
        self._timer = TaskTimer()
        self._model = Runtime(threads=threads, plugins={"task_timer": self._timer}).load(
            fetch(workload.model)
        )
        self._feeds = workload.feeds()
        self._runs: list[list[TimedStep]] = []

    def run(self) -> None:
        self._runs.append([])
        with watched_by(self._watch):
            self._model.run(self._feeds)

    def _watch(self, step: PlannedStep, _: Sequence[Any], run: Callable[[], object]) -> None:
        self._timer.steps.clear()
        start = perf_counter()
        run()
        parts = self._timer.steps or [np.array([perf_counter() - start])]
        name = f"{step.choice.call.name}, {step.choice.chosen.entry.kernel.name}: {shapes(step.choice.call)}"
        self._runs[-1] += [TimedStep(name, tasks) for tasks in parts]

    def steps(self) -> list[TimedStep]:
        """With each task's median time. The first run only warms up."""
        return [
            TimedStep(same[0].name, np.median([step.tasks for step in same], axis=0))
            for same in zip(*self._runs[1:])
        ]


def timed_steps(workload: Workload, counts: Sequence[int], repeats: int) -> dict[int, list[TimedStep]]:
    """The steps for each number of threads. The plans take turns, so that a slow spell falls on all alike."""
    plans = {threads: TimedPlan(workload, threads) for threads in counts}
    for _ in range(1 + repeats):
        for plan in plans.values():
            plan.run()
    return {threads: plan.steps() for threads, plan in plans.items()}


def seconds_on_pool(tasks: Sequence[float], threads: int) -> float:
    """How long a step takes on the pool.

    Each thread starts with an equal run of the tasks. It takes its own from the front, and then its
    neighbours' from the back.
    """
    threads = min(threads, len(tasks))
    if threads <= 1:
        return sum(tasks)
    bounds = [len(tasks) * thread // threads for thread in range(threads + 1)]
    queues = [deque(tasks[bounds[thread] : bounds[thread + 1]]) for thread in range(threads)]
    free_at = [(0.0, thread) for thread in range(threads)]
    for _ in tasks:
        now, thread = heapq.heappop(free_at)
        if queues[thread]:
            seconds = queues[thread].popleft()
        else:
            seconds = next(queue for queue in queues[thread:] + queues[:thread] if queue).pop()
        heapq.heappush(free_at, (now + seconds, thread))
    end, _ = max(free_at)
    return end + BARRIER_SECONDS + SECONDS_FOR_EACH_THREAD * threads


def predicted_seconds(steps: Sequence[TimedStep], threads: int) -> float:
    return sum(seconds_on_pool(step.tasks, threads) for step in steps)


def _by_name(steps: Sequence[TimedStep]) -> dict[str, list[TimedStep]]:
    groups = defaultdict(list)
    for step in steps:
        groups[step.name].append(step)
    return groups


def print_caps(title: str, plans: Mapping[int, Sequence[TimedStep]], threads: int, count: int) -> None:
    """The kinds of call that lose the most time against an even share of their time on one thread.

    They lose it by having too few or uneven tasks, or by work that smaller tasks repeat.
    """
    whole = predicted_seconds(plans[threads], threads)
    on_one_thread = _by_name(plans[1])
    rows = []
    for name, steps in _by_name(plans[threads]).items():
        alone = predicted_seconds(on_one_thread.get(name, steps), 1)
        shared = predicted_seconds(steps, threads)
        lost = (shared - alone / threads) / whole
        tasks = min(len(step.tasks) for step in steps)
        work = predicted_seconds(steps, 1) / alone
        rows.append((lost, (name, len(steps), tasks, f"{work:.2f}", f"{alone / shared:.1f}", f"{lost:.1%}")))
    print()
    print_heading(title, "steps", "fewest tasks", "work over one thread's", "speed-up", "time lost")
    for _, cells in sorted(rows, reverse=True)[:count]:
        print_row(*cells)


def measured_speed_up(workload: Workload) -> float:
    """The real gain from this machine's threads, as a check on the prediction."""
    seconds = {}
    for threads in (1, THREADS):
        work = partial(Runtime(threads=threads).load(fetch(workload.model)).run, workload.feeds())
        work()
        seconds[threads] = median_seconds(work, duration=0.5)
    return seconds[1] / seconds[THREADS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of models, also of architectures.py's")
    parser.add_argument("--threads", type=int, nargs="+", default=[THREADS, 8, 16, 64])
    parser.add_argument("--repeats", type=int, default=11, help="how often each task is timed")
    parser.add_argument("--caps", type=int, default=5, help="how many kinds of step to name for each plan")
    given = parser.parse_args()
    workloads = MODELS | ARCHITECTURES if given.only else MODELS
    rows = []
    for name in selected(workloads, given):
        workload = workloads[name]
        plans = timed_steps(workload, [1, *given.threads], given.repeats)
        # The gain is over the plan that is fastest on one thread, so that none comes from a better plan.
        alone = min(predicted_seconds(steps, 1) for steps in plans.values())
        row = [name, f"{alone * 1e3:.4g}"]
        for threads in given.threads:
            row.append(f"{alone / predicted_seconds(plans[threads], threads):.1f}")
            if threads > THREADS:
                print_caps(f"{name}, {threads} threads", plans, threads, given.caps)
        row.append(f"{measured_speed_up(workload):.1f}" if THREADS in given.threads else "")
        rows.append(row)
    print()
    counts = [f"{threads} threads" for threads in given.threads]
    print_heading("predicted speed-up", "ms on one thread", *counts, f"measured on {THREADS}")
    for row in rows:
        print_row(*row)
    print(f"\n{NOTICE}")


if __name__ == "__main__":
    main()
