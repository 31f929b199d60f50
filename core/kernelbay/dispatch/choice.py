"""The outcome of dispatch: every candidate, and why it lost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernelbay.errors import NoKernelError
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import describe
from kernelbay.records.results import Measurement


@dataclass(frozen=True)
class Candidate:
    entry: Entry
    reason: str | None = None
    """Why it does not serve the call; None for the one that does."""
    record: PerfRecord | None = None
    """The settings of the one that does."""
    able: bool = True
    """Whether it could."""
    measurement: Measurement | None = None
    """What tuning found for its best settings."""
    trials: tuple[Measurement, ...] = ()
    """The same for all of its settings."""

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def backend(self) -> str:
        return self.entry.backend

    @property
    def seconds(self) -> float | None:
        return self.measurement.seconds if self.measurement else None

    @property
    def spread(self) -> float | None:
        return self.measurement.spread if self.measurement else None

    @property
    def error(self) -> float | None:
        """Its largest relative difference from the reference."""
        return self.measurement.error if self.measurement else None

    def as_json(self) -> dict[str, Any]:
        fields = ("id", "backend", "reason", "seconds", "spread", "error")
        trials = [
            {name: value for name, value in found._asdict().items() if name not in ("subject", "versions")}
            for found in self.trials
        ]
        return {name: getattr(self, name) for name in fields} | {"trials": trials}


@dataclass(frozen=True)
class Choice:
    call: Call
    candidates: tuple[Candidate, ...]
    """The chosen one first, then the others that could serve, then those that cannot."""
    source: str
    """Where the choice came from."""

    @property
    def chosen(self) -> Candidate:
        if not self.candidates or self.candidates[0].reason:
            reasons = "".join(f"; {candidate.id}: {candidate.reason}" for candidate in self.candidates)
            raise NoKernelError(f"{self.call.name}: no kernel ({self.source}) serves {self.call}{reasons}")
        return self.candidates[0]

    def as_json(self) -> dict[str, Any]:
        return {
            "call": str(self.call),
            "chosen": self.chosen.id,
            "source": self.source,
            "candidates": [candidate.as_json() for candidate in self.candidates],
        }

    def __str__(self) -> str:
        from kernelbay.tables import render

        columns = ("kernel", "settings", "time", "error", "outcome")
        rows = [row for candidate in self.candidates for row in self._rows(candidate)]
        shown = [at for at in range(len(columns)) if not rows or any(row[at] for row in rows)]
        return render(
            str(self.call), [columns[at] for at in shown], ([row[at] for at in shown] for row in rows)
        )

    __repr__ = __str__

    def _rows(self, candidate: Candidate) -> Iterator[tuple[str, ...]]:
        yield candidate.id, *_cells(candidate.measurement), candidate.reason or f"chosen ({self.source})"
        for trial in candidate.trials:
            if trial is not candidate.measurement:
                yield "", *_cells(trial), trial.outcome(self.candidates[0].measurement)


def _cells(found: Measurement | None) -> tuple[str, str, str]:
    if found is None:
        return "", "", ""
    settings = describe(found.record)
    error = "" if found.error is None else f"{found.error:.1e}"
    return f"{settings} (default)" if settings and found.default else settings, found.time, error
