"""The outcome of dispatch: every candidate, and why it lost."""

from dataclasses import dataclass
from typing import Any

from kernelbay.errors import NoKernelError
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry


@dataclass(frozen=True)
class Candidate:
    entry: Entry
    reason: str | None = None
    """Why it does not serve the call; None for the one that does."""
    record: PerfRecord | None = None

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def backend(self) -> str:
        return self.entry.backend

    @property
    def seconds(self) -> float | None:
        return self.record.seconds if self.record else None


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
        candidates = [
            {"id": found.id, "backend": found.backend, "reason": found.reason, "seconds": found.seconds}
            for found in self.candidates
        ]
        return {
            "call": str(self.call),
            "chosen": self.chosen.id,
            "source": self.source,
            "candidates": candidates,
        }

    def __str__(self) -> str:
        from kernelbay.tables import render

        rows = [(found.id, found.reason or f"chosen ({self.source})") for found in self.candidates]
        return render(str(self.call), ("kernel", "outcome"), rows)

    __repr__ = __str__
