"""A variant: one kernel with one choice of settings, and what a tuning has found out about it so far."""

from dataclasses import dataclass

from kernelbay.checking.trial import Trial
from kernelbay.dispatch.choice import Candidate
from kernelbay.dispatch.dispatcher import Dispatcher, Packs
from kernelbay.dispatch.executable import Executable
from kernelbay.errors import KernelbayError
from kernelbay.kernels.record import PerfRecord
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import EncodedRecord
from kernelbay.tuning.timing import Timing


@dataclass(eq=False)
class Variant:
    entry: Entry
    record: PerfRecord
    encoded: EncodedRecord | None
    """The record as it is stored; None if it cannot be."""
    is_default: bool
    """Whether these settings are the first that the kernel proposed."""
    error: float | None = None
    fault: str | None = None
    timing: Timing | None = None
    _bound: tuple[Trial, Executable] | None = None

    @property
    def passed(self) -> bool:
        """Whether the variant has been checked, and has done nothing wrong since."""
        return self._bound is not None and self.fault is None

    @property
    def measured(self) -> Timing:
        """The timing of a variant that is known to have one."""
        assert self.timing is not None, "every variant that passed its check is screened"
        return self.timing

    def bind(self, dispatcher: Dispatcher, trial: Trial, packs: Packs) -> None:
        """Prepare the kernel for the trial's scratch tensors. Variants share their `packs`."""
        candidate = Candidate(self.entry, record=self.record)
        try:
            self._bound = trial, dispatcher.bind(trial.call, candidate, packs=packs)
        except KernelbayError as error:
            self._fail(trial.cause(error, self.entry))

    def check(self) -> None:
        """Run the kernel once, and compare its result with the reference's."""
        if self._bound is None or self.fault is not None:
            return
        trial, executable = self._bound
        outcome = trial.check(executable)
        self.error = outcome.error
        if outcome.fault is not None:
            self._fail(outcome.fault)

    def run(self) -> None:
        """Make the call as `Runtime.run` does. This is what is timed."""
        if self._bound is None or self.fault is not None:
            return
        trial, executable = self._bound
        try:
            executable.compute(trial.tensors)
        except KernelbayError as error:
            self._fail(trial.cause(error, self.entry))

    def _fail(self, fault: str) -> None:
        self.fault = fault or "raised an error without a message"
