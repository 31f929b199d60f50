"""How a stored tuning reorders the kernels that could serve a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, TypeAlias

from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.kernels.record import PerfRecord
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import Constructors, delegates_in, encode_if_possible, is_encoding_of

if TYPE_CHECKING:  # It imports msgspec, which a process without records should not wait for.
    from kernelbay.records.results import Measurement

Configs: TypeAlias = Callable[[Entry], Iterable[PerfRecord]]
"""Gives the settings that a kernel proposes for the call, its default first."""


def fault_of(record: PerfRecord, faults: Sequence[Measurement], constructors: Constructors) -> str | None:
    """The known fault that rules out these settings of a kernel, or None if there is none."""
    delegates = delegates_in(encode_if_possible(record, constructors))
    for known in faults:
        if known.rules_out == "delegate" and delegates & delegates_in(known.record):
            return known.fault
        if known.rules_out == "settings" and is_encoding_of(known.record, record, constructors):
            return known.fault
    return None


def best_ranking(choice: Choice, rankings: Sequence[list[Measurement]]) -> list[Measurement] | None:
    """Pick the stored ranking that covers the most of the able kernels, and of equals the first.

    A tuning that never tried the untuned choice does not count: its winner has not beaten that kernel.
    """
    able = {candidate.id for candidate in choice.candidates if candidate.able}
    if not able:
        return None

    def coverage(ranking: list[Measurement]) -> int:
        return len(able & {measurement.subject for measurement in ranking})

    relevant = [ranking for ranking in rankings if _has_tried(ranking, choice.chosen)]
    return max(relevant, key=coverage, default=None)


def reordered(
    untuned: Choice, ranking: list[Measurement], configs: Configs, constructors: Constructors
) -> Choice:
    """The choice as a stored ranking orders it. If no ranked kernel can serve the call, it is `untuned`."""
    winner = _winner(untuned, ranking, configs, constructors)
    if winner is None:
        return untuned
    losers = [
        _as_loser(candidate, ranking, winner) for candidate in untuned.candidates if candidate.id != winner.id
    ]
    losers.sort(key=lambda loser: (not loser.able, loser.seconds or inf))
    return replace(untuned, candidates=(winner, *losers))


def _winner(
    untuned: Choice, ranking: list[Measurement], configs: Configs, constructors: Constructors
) -> Candidate | None:
    """The first in the ranking whose kernel accepts this exact call, and still proposes those settings."""
    able = {candidate.id: candidate for candidate in untuned.candidates if candidate.able}
    for measurement in ranking:
        candidate = able.get(measurement.subject)
        if candidate is None or measurement.seconds is None:
            continue
        proposed = configs(candidate.entry)
        # Where the default won, or its settings could not be stored, the kernel's default for this call
        # stands in. It may differ from the one for the tuned call, which had other sizes of the bucket.
        means_default = measurement.default and (candidate is untuned.chosen or measurement.record is None)
        for record in proposed:
            if means_default or is_encoding_of(measurement.record, record, constructors):
                return replace(
                    candidate,
                    reason=None,
                    record=replace(record, seconds=measurement.seconds),
                    measurement=measurement,
                    trials=_measurements_of(candidate, ranking),
                )
    return None


def _as_loser(candidate: Candidate, ranking: list[Measurement], winner: Candidate) -> Candidate:
    trials = _measurements_of(candidate, ranking)
    if not trials:
        return replace(candidate, reason="was not in the tuning") if candidate.able else candidate
    best = trials[0]
    reason = best.outcome(winner.measurement) if candidate.able else candidate.reason
    return replace(candidate, reason=reason, record=None, measurement=best, trials=trials)


def _has_tried(ranking: list[Measurement], candidate: Candidate) -> bool:
    """Whether the tuning timed the kernel or found it wrong, and did not run out of time before that."""
    trials = _measurements_of(candidate, ranking)
    return any(trial.seconds is not None or trial.fault is not None for trial in trials)


def _measurements_of(candidate: Candidate, ranking: list[Measurement]) -> tuple[Measurement, ...]:
    kernel_id = candidate.id
    return tuple(measurement for measurement in ranking if measurement.subject == kernel_id)
