"""Timing rivals so that the machine's moods fall on all of them alike."""

import time
from collections.abc import Callable, Hashable, Mapping
from math import ceil
from typing import NamedTuple, TypeVar

from kernelbay.devices.device import Device
from kernelbay.records.results import NEAR_TIE

K = TypeVar("K", bound=Hashable)

_SHORTEST_SAMPLE = 200e-6  # far above the clock's grain and the cost of reading it
_WORTH_WARMING = 20e-3  # a longer run refills the caches in a negligible part of its time
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 15
_HOPELESS = 1.25
_FINAL_ROUNDS = 3
_IDLE_WINDOW, _LONGEST_WAIT = 0.005, 0.2


class Timing(NamedTuple):
    seconds: float
    """The median."""
    spread: float
    """Half the distance between the quartiles."""

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        ordered, last = sorted(samples), len(samples) - 1
        return cls(ordered[last // 2], (ordered[last * 3 // 4] - ordered[last // 4]) / 2)

    def beats(self, default: "Timing") -> bool:
        # However noisy the machine, half the time is no tie.
        noise = min(self.spread + default.spread, default.seconds / 2)
        return default.seconds - self.seconds > max(NEAR_TIE * default.seconds, noise)


def race(device: Device, runs: Mapping[K, Callable[[], object]], seconds: float) -> dict[K, Timing]:
    """Time variants of one kernel in turns, for about `seconds`. Those far behind are left out early."""
    return {name: Timing.of(samples) for name, samples in _sample(device, runs, seconds).items()}


def final(device: Device, runs: Mapping[K, Callable[[], object]], seconds: float) -> dict[K, Timing]:
    """Time unrelated code in turns, letting each one's threads go to sleep before the next begins."""
    deadline = time.perf_counter() + seconds
    samples: dict[K, list[float]] = {name: [] for name in runs}
    for _ in range(_FINAL_ROUNDS):
        for name, run in runs.items():
            samples[name] += _sample(device, {name: run}, seconds / (2 * _FINAL_ROUNDS * len(runs)))[name]
        if time.perf_counter() > deadline:
            break
    return {name: Timing.of(found) for name, found in samples.items()}


def _sample(device: Device, runs: Mapping[K, Callable[[], object]], seconds: float) -> dict[K, list[float]]:
    _wait_for_idle_threads()
    started = time.perf_counter()
    samples: dict[K, list[float]] = {name: [] for name in runs}
    racing = dict(runs)
    for rounds in range(1, _MOST_ROUNDS + 1):
        for name, run in racing.items():
            samples[name].append(_one_sample(device, run))
        spent = time.perf_counter() - started
        if spent > (seconds if rounds >= _FEWEST_ROUNDS else 3 * seconds):
            break
        if rounds >= 2:
            best = min(Timing.of(samples[name]).seconds for name in racing)
            racing = {name: run for name, run in racing.items() if min(samples[name]) <= _HOPELESS * best}
    return samples


def _one_sample(device: Device, run: Callable[[], object]) -> float:
    cold = device.time(run)  # after a rival, whose data has taken the caches
    if cold > _WORTH_WARMING:
        return cold
    warm = device.time(run)
    if warm >= _SHORTEST_SAMPLE:
        return warm
    repeats = range(ceil(_SHORTEST_SAMPLE / max(warm, 1e-6)))

    def batch() -> None:
        for _ in repeats:
            run()

    return device.time(batch) / len(repeats)


def _wait_for_idle_threads() -> None:
    """A BLAS or OpenMP pool spins for up to 0.1 s after its work, and would slow whatever is timed next."""
    for _ in range(round(_LONGEST_WAIT / _IDLE_WINDOW)):
        before = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - before < _IDLE_WINDOW / 4:
            return
