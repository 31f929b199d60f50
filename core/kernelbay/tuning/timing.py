"""Timing several pieces of code in turns, so that changes in the machine's load fall on all of them alike."""

import time
from collections.abc import Callable, Hashable, Mapping
from math import ceil
from typing import NamedTuple, TypeAlias, TypeVar

from kernelbay.devices.device import Device
from kernelbay.forks import ProcessLock
from kernelbay.records.results import NEAR_TIE

Name = TypeVar("Name", bound=Hashable)
Run: TypeAlias = Callable[[], object]

one_at_a_time = ProcessLock()
"""Held by a tuning, since two in one process would slow each other down."""

_SHORTEST_SAMPLE = 200e-6  # seconds; far above the clock's resolution and the cost of reading it
_LONG_RUN = 20e-3  # seconds; a longer run refills the caches in a negligible part of its time
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 15
_HOPELESS = 1.25  # A run whose best time is this many times the leader's median is not timed again.
_SEPARATE_ROUNDS = 3
_IDLE_WINDOW = 0.005  # seconds
_LONGEST_WAIT = 0.2  # seconds


class Timing(NamedTuple):
    """A summary of the times that one piece of code took."""

    seconds: float
    """The median."""
    spread: float
    """Half the distance between the quartiles."""

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        ordered = sorted(samples)
        last = len(ordered) - 1
        lower_quartile, upper_quartile = ordered[last // 4], ordered[last * 3 // 4]
        return cls(seconds=ordered[last // 2], spread=(upper_quartile - lower_quartile) / 2)

    def beats(self, default: "Timing") -> bool:
        """Whether this is faster than `default` by more than a near tie, and by more than the noise."""
        # However noisy the machine, half the time is no tie.
        noise = min(self.spread + default.spread, default.seconds / 2)
        return default.seconds - self.seconds > max(NEAR_TIE * default.seconds, noise)


def time_one(device: Device, run: Run, seconds: float) -> Timing:
    """Time one piece of code, for about `seconds` at most."""
    return time_interleaved(device, {"run": run}, seconds)["run"]


def time_interleaved(device: Device, runs: Mapping[Name, Run], seconds: float) -> dict[Name, Timing]:
    """Time variants of one kernel in turns, for about `seconds`. Those far behind are left out early."""
    return {name: Timing.of(samples) for name, samples in _sample(device, runs, seconds).items()}


def time_separately(device: Device, runs: Mapping[Name, Run], seconds: float) -> dict[Name, Timing]:
    """Time unrelated code in turns, letting each one's threads go to sleep before the next begins."""
    deadline = time.perf_counter() + seconds
    turn = seconds / (2 * _SEPARATE_ROUNDS * len(runs))  # Half of the time is left for waiting.
    samples: dict[Name, list[float]] = {name: [] for name in runs}
    for _ in range(_SEPARATE_ROUNDS):
        for name, run in runs.items():
            samples[name] += _sample(device, {name: run}, turn)[name]
        if time.perf_counter() > deadline:
            break
    return {name: Timing.of(times) for name, times in samples.items()}


def _sample(device: Device, runs: Mapping[Name, Run], seconds: float) -> dict[Name, list[float]]:
    _wait_for_idle_threads()
    started = time.perf_counter()
    samples: dict[Name, list[float]] = {name: [] for name in runs}
    remaining = dict(runs)
    for rounds_done in range(1, _MOST_ROUNDS + 1):
        for name, run in remaining.items():
            samples[name].append(_one_sample(device, run))
        # A median needs a few samples, and some overrun is accepted to get them.
        allowed = seconds if rounds_done >= _FEWEST_ROUNDS else 3 * seconds
        if time.perf_counter() - started > allowed:
            break
        if rounds_done >= 2:
            limit = _HOPELESS * min(Timing.of(samples[name]).seconds for name in remaining)
            remaining = {name: run for name, run in remaining.items() if min(samples[name]) <= limit}
    return samples


def _one_sample(device: Device, run: Run) -> float:
    cold = device.time(run)  # The code that ran before has filled the caches with its own data.
    if cold > _LONG_RUN:
        return cold
    warm = device.time(run)
    if warm >= _SHORTEST_SAMPLE:
        return warm
    repeats = ceil(_SHORTEST_SAMPLE / max(warm, 1e-6))

    def batch() -> None:
        for _ in range(repeats):
            run()

    return device.time(batch) / repeats


def _wait_for_idle_threads() -> None:
    """A BLAS or OpenMP pool spins for up to 0.1 s after its work, and would slow whatever is timed next."""
    for _ in range(round(_LONGEST_WAIT / _IDLE_WINDOW)):
        before = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - before < _IDLE_WINDOW / 4:
            return
