"""The outcome of dispatch: every candidate, and why it lost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from kernelbay.errors import NoKernelError
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.ops.precision import HIGHEST, meets
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import describe

if TYPE_CHECKING:  # it imports msgspec, which a process without records should not wait for
    from kernelbay.records.results import Measurement


class Basis(NamedTuple):
    """What the caller and the runtime said about a choice, before any kernel was asked."""

    backend: str | None = None
    """The backend that was asked for by name."""
    kernel: str | None = None
    """The id of the kernel that was asked for, or pinned."""
    has_backend_order: bool = False
    """Whether the runtime was given `backends`."""

    @property
    def is_asked_for(self) -> bool:
        return self.backend is not None or self.kernel is not None


@dataclass(frozen=True)
class Candidate:
    """One kernel's outcome in a choice."""

    entry: Entry
    reason: str | None = None
    """Why the kernel does not serve the call; None for the one that does."""
    record: PerfRecord | None = None
    """The settings of the kernel that serves the call."""
    able: bool = True
    """Whether the kernel could serve the call."""
    measurement: Measurement | None = None
    """What tuning found for the kernel's best settings."""
    trials: tuple[Measurement, ...] = ()
    """What tuning found for each of the kernel's settings."""

    @property
    def id(self) -> str:
        """The kernel's id, as `kernel=` and pins take it."""
        return self.entry.id

    @property
    def backend(self) -> str:
        """The name of the kernel's backend."""
        return self.entry.backend

    @property
    def precision(self) -> str:
        """The precision that the kernel meets."""
        return self.entry.kernel.precision

    @property
    def is_tuned_winner(self) -> bool:
        """Whether the kernel serves the call because a stored tuning says so."""
        return self.reason is None and self.measurement is not None

    @property
    def seconds(self) -> float | None:
        """The kernel's median time, if the call has been tuned."""
        return self.measurement.seconds if self.measurement else None

    @property
    def spread(self) -> float | None:
        """Half the distance between the quartiles of the kernel's times, if the call has been tuned."""
        return self.measurement.spread if self.measurement else None

    @property
    def error(self) -> float | None:
        """The kernel's largest relative difference from the reference, if the call has been tuned."""
        return self.measurement.error if self.measurement else None

    def as_json(self) -> dict[str, Any]:
        """The outcome as plain values."""
        fields = ("id", "backend", "precision", "reason", "seconds", "spread", "error")
        trials = [
            {name: value for name, value in found.as_json().items() if name not in ("subject", "versions")}
            for found in self.trials
        ]
        return {name: getattr(self, name) for name in fields} | {"trials": trials}


@dataclass(frozen=True)
class Choice:
    """The kernel that serves a call, and why each of the others does not. It prints as a table."""

    call: Call
    """The operator, with its inputs' shapes and dtypes."""
    candidates: tuple[Candidate, ...]
    """The chosen one first, then the others that could serve, then those that cannot."""
    basis: Basis
    """What the caller and the runtime asked for."""
    less_precise: tuple[Candidate, ...] = ()
    """The kernels that the candidates' backends have besides, for callers who accept less precision."""

    @classmethod
    def among(cls, call: Call, kernels: tuple[Candidate, ...], basis: Basis) -> Choice:
        """A less precise kernel stays a candidate if it was asked for, or is all that its backend has."""
        backends = {found.backend for found in kernels if meets(found.precision, call.precision)}
        candidates, less_precise = [], []
        for found in kernels:
            if (
                meets(found.precision, call.precision)
                or found.backend not in backends
                or found.id == basis.kernel
            ):
                candidates.append(found)
            else:
                less_precise.append(found)
        return cls(call, tuple(candidates), basis, tuple(less_precise))

    @property
    def is_stored(self) -> bool:
        """Whether a stored tuning decided."""
        return bool(self.candidates) and self.candidates[0].is_tuned_winner

    @property
    def source(self) -> str:
        """Where the choice came from, in words: "priority" or "stored record", for example."""
        if self.basis.kernel is not None:
            asked = "asked for by id"
        elif self.basis.backend is not None:
            asked = f"asked for backend {self.basis.backend!r}"
        elif self.is_stored:
            return "stored record"
        else:
            return "backend order" if self.basis.has_backend_order else "priority"
        return f"{asked}, with a stored record" if self.is_stored else asked

    @property
    def chosen(self) -> Candidate:
        """The candidate that serves the call. Raises `NoKernelError` if there is none."""
        if not self.candidates or self.candidates[0].reason:
            reasons = "".join(f"; {candidate.id}: {candidate.reason}" for candidate in self.candidates)
            raise NoKernelError(f"{self.call.name}: no kernel ({self.source}) serves {self.call}{reasons}")
        return self.candidates[0]

    def as_json(self) -> dict[str, Any]:
        """The choice as plain values."""
        return {
            "call": str(self.call),
            "precision": self.call.precision,
            "chosen": self.chosen.id,
            "source": self.source,
            "candidates": [candidate.as_json() for candidate in self.candidates],
            "less_precise": [candidate.id for candidate in self.less_precise],
        }

    def __str__(self) -> str:
        from kernelbay.tables import render

        columns = ("kernel", "settings", "time", "error", "outcome")
        rows = [row for candidate in self.candidates + self.less_precise for row in self._rows(candidate)]
        # An untuned call has no settings, times or errors, so empty columns are left out.
        shown = [index for index in range(len(columns)) if not rows or any(row[index] for row in rows)]
        shown_rows = [[row[index] for index in shown] for row in rows]
        title = str(self.call)
        if self.call.precision != HIGHEST:
            title += f" at precision {self.call.precision!r}"
        return render(title, [columns[index] for index in shown], shown_rows)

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
