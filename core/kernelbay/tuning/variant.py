"""One kernel with one configuration, on its way through a tuning."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from kernelbay.checking.trial import Trial
from kernelbay.dispatch.choice import Candidate
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.kernels.record import PerfRecord
from kernelbay.plugins.registry import Entry
from kernelbay.tuning.timing import Timing


@dataclass(eq=False)
class Variant:
    entry: Entry
    record: PerfRecord
    stored: dict[str, Any] | None
    """The record, encoded."""
    default: bool
    """These settings are the first that the kernel proposed."""
    error: float | None = None
    fault: str | None = None
    timing: Timing | None = None
    _bound: tuple[Trial, Executable] | None = None

    @property
    def passed(self) -> bool:
        return self._bound is not None and self.fault is None

    def enter(self, dispatcher: Dispatcher, trial: Trial, packs: dict[Hashable, Any]) -> None:
        """Bind the kernel to the trial's scratch tensors, and check it."""
        try:
            candidate = Candidate(self.entry, None, self.record)
            self._bound = trial, dispatcher.bind(trial.call, candidate, None, packs)
        except KernelbayError as error:
            self.fault = trial.cause(error, self.entry)
        self.check()

    def check(self) -> None:
        if self._bound and not self.fault:
            trial, executable = self._bound
            self.error, self.fault = trial.check(executable)

    def run(self) -> None:
        """What is timed: a call as `Runtime.run` makes it."""
        if self._bound and not self.fault:
            trial, executable = self._bound
            try:
                executable.compute(trial.tensors)
            except KernelbayError as error:
                self.fault = trial.cause(error, self.entry)
