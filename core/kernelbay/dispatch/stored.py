"""How a stored tuning reorders the kernels that could serve a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.kernels.record import PerfRecord
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import Constructors, delegates_in, encode_if_possible, is_encoding_of

if TYPE_CHECKING:  # it imports msgspec, which a process without records should not wait for
    from kernelbay.records.results import Measurement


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
    """The tuning that knows the most of the able kernels.

    One that never tried the untuned choice does not count: its winner has not beaten that kernel.
    """
    able = {candidate.id for candidate in choice.candidates if candidate.able}
    relevant = [
        ranking
        for ranking in rankings
        if able and any(found.subject == choice.chosen.id and _was_tried(found) for found in ranking)
    ]
    return max(relevant, key=lambda ranking: len(able & {found.subject for found in ranking}), default=None)


def reordered(
    untuned: Choice,
    ranking: list[Measurement],
    configs: Callable[[Entry], Iterable[PerfRecord]],
    constructors: Constructors,
) -> Choice:
    """The first of `ranking` that its kernel still proposes, unless the untuned choice comes before it."""
    default = untuned.chosen
    able = {candidate.id: candidate for candidate in untuned.candidates if candidate.able}
    for best in ranking:
        if best.subject not in able or best.seconds is None:
            continue
        proposed = iter(configs(able[best.subject].entry))
        if best.default and (best.subject == default.id or best.record is None):
            record = next(proposed, None)
        else:
            matches = (found for found in proposed if is_encoding_of(best.record, found, constructors))
            record = next(matches, None)
        if record is not None:
            break
    else:
        return untuned
    winner = replace(able[best.subject], reason=None, record=replace(record, seconds=best.seconds))
    candidates = [replace(winner, measurement=best, trials=_trials(winner, ranking))]
    for candidate in untuned.candidates:
        if candidate.id != winner.id:
            candidates.append(_as_loser(candidate, _trials(candidate, ranking), best))
    candidates[1:] = sorted(candidates[1:], key=lambda found: (not found.able, found.seconds or float("inf")))
    return replace(untuned, candidates=tuple(candidates))


def _was_tried(measurement: Measurement) -> bool:
    return measurement.seconds is not None or measurement.fault is not None


def _trials(candidate: Candidate, ranking: list[Measurement]) -> tuple[Measurement, ...]:
    return tuple(found for found in ranking if found.subject == candidate.id)


def _as_loser(candidate: Candidate, trials: tuple[Measurement, ...], winner: Measurement) -> Candidate:
    if not trials:
        return replace(candidate, reason="was not in the tuning") if candidate.able else candidate
    reason = trials[0].outcome(winner) if candidate.able else candidate.reason
    return replace(candidate, reason=reason, record=None, measurement=trials[0], trials=trials)
