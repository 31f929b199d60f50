"""How a stored tuning reorders the kernels that could serve a call."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.errors import PluginError
from kernelbay.kernels.record import PerfRecord
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import Constructors, decode, delegates_in, encode
from kernelbay.records.results import Measurement


def fault_of(record: PerfRecord, faults: Sequence[Measurement], constructors: Constructors) -> str | None:
    """Which of a kernel's faults rules out these settings."""
    try:
        named = delegates_in(encode(record, constructors))
    except PluginError:
        return None
    for found in faults:
        if found.rules_out == "delegate" and named & delegates_in(found.record):
            return found.fault
        if found.rules_out == "settings" and found.record and decode(found.record, constructors) == record:
            return found.fault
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
            stored = best.record and decode(best.record, constructors)
            record = next((found for found in proposed if found == stored), None)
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
