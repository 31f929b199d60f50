"""Try one kernel in one scenario, with every configuration that it proposes and no fall-back."""

from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import Any

from kernelbay.checking.trial import Trial
from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.layouts import as_received
from kernelbay.errors import KernelbayError
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry
from kernelbay.testing.samples import Samples
from kernelbay.testing.scenarios import Scenario, constant_choices

_THREADS = 3
_CALLS_PER_THREAD = 3


class NotTried(Exception):
    """The kernel declines the scenario, or the scenario does not apply."""


class Attempt:
    def __init__(self, dispatcher: Dispatcher, entry: Entry, samples: Samples, scenario: Scenario) -> None:
        self._dispatcher = dispatcher
        self._entry = entry
        self._samples = samples
        self._scenario = scenario
        self._context = dispatcher.context(entry.place.device, entry.backend)
        self._packs: dict[Hashable, Any] = {}
        self.call = samples.call(scenario.case, scenario.sizes, scenario.layout)

    def fault(self) -> str | None:
        """What the kernel did wrong, if anything. Raises `NotTried`."""
        if self._scenario.use == "in place" and not (self._entry.kernel.in_place and self._overwritable()):
            raise NotTried("does not work in place")
        try:
            trial = self._first_trial()
            for record in self._configs(trial):
                if fault := next(filter(None, self._faults(trial, record)), None):
                    return fault if type(record) is PerfRecord else f"{fault}, with {record}"
                if self._scenario.use == "concurrently":
                    break  # threads share a launch in the same way whatever its settings
        except KernelbayError as error:
            return str(error)
        return None

    def _first_trial(self) -> Trial:
        """A kernel that takes only constant weights meets the other scenarios with such."""
        try:
            return self._trial(self.call)
        except NotTried:
            choices = constant_choices(self.call)
            if self._scenario.use != "once" or self._scenario.constants or not choices:
                raise
            return self._trial(self.call, constants=choices[0])

    def _trial(self, like: Call, seed: int = 0, constants: tuple[int, ...] = ()) -> Trial:
        scenario = self._scenario
        arrays = self._samples.arrays(scenario.case, like, scenario.values, seed)
        try:
            trial = Trial(
                self._dispatcher, like, arrays, self._context.device, constants or scenario.constants
            )
        except KernelbayError as error:
            if scenario == Scenario(scenario.case):  # the definition says that this one is valid
                raise
            raise NotTried(f"the reference refuses it: {error}") from error
        with blamed_on(self._entry):
            reason = self._entry.kernel.declines(as_received(trial.call, self._entry))
        if reason:
            raise NotTried(f"declines: {reason}")
        return trial

    def _configs(self, trial: Trial) -> list[PerfRecord]:
        with blamed_on(self._entry):
            records = list(self._entry.kernel.configs(as_received(trial.call, self._entry), self._context))
            if not records:
                raise ValueError("`configs` proposes nothing")
        return records

    def _bind(self, trial: Trial, record: PerfRecord) -> Executable:
        candidate = Candidate(self._entry, None, record)
        return self._dispatcher.bind(trial.call, candidate, self._entry.backend, self._packs)

    def _faults(self, trial: Trial, record: PerfRecord) -> Iterator[str | None]:
        if self._scenario.use == "reshaped":
            yield from self._reshaped(trial, record)
            return
        executable = self._bind(trial, record)
        if self._scenario.use == "in place":
            yield from (trial.check(executable, over=position).fault for position in self._overwritable())
        elif self._scenario.use == "concurrently":
            yield from self._concurrently(executable)
        else:
            yield trial.check(executable).fault

    def _overwritable(self) -> list[int]:
        first = self.call.outputs[0] if self.call.outputs else None
        return [
            position
            for position, spec in enumerate(self.call.inputs)
            if spec and first and spec.value is None and spec[:3] == first[:3]
        ]

    def _reshaped(self, stretched: Trial, record: PerfRecord) -> Iterator[str | None]:
        """Two shapes share what `prepare` made for the first, and neither launch may disturb the other."""
        plain = self._trial(self._samples.call(self._scenario.case, {}))
        proposed = self._configs(plain)
        self._packs.clear()
        plain_record = record if record in proposed else proposed[0]
        first = self._bind(plain, plain_record)
        second = self._bind(stretched, record)
        third = self._bind(plain, plain_record)
        for trial, executable in [(plain, first), (stretched, second), (plain, third)]:
            fault = trial.check(executable).fault
            yield fault and f"{fault}, when {plain.call} and {stretched.call} take turns"

    def _concurrently(self, executable: Executable) -> Iterator[str | None]:
        trials = [self._trial(self.call, seed) for seed in range(_THREADS)]
        start = Barrier(_THREADS)

        def work(trial: Trial) -> list[str | None]:
            start.wait()
            return [trial.check(executable).fault for _ in range(_CALLS_PER_THREAD)]

        with ThreadPoolExecutor(_THREADS) as pool:
            faults = [fault for found in pool.map(work, trials) for fault in found]
        yield from (fault and f"{fault}, while {_THREADS} threads call it" for fault in faults)
