"""Try one kernel in one scenario, with every configuration that it proposes and no fall-back."""

from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import Any

from kernelbay.checking.trial import Trial, constants_of
from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.executable import Executable
from kernelbay.dispatch.layouts import as_received
from kernelbay.errors import KernelbayError, KernelError
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.plugins.backend import REFERENCE
from kernelbay.plugins.registry import Entry
from kernelbay.tensors import Array
from kernelbay.testing.samples import Samples, weight_positions
from kernelbay.testing.scenario import Scenario
from kernelbay.testing.slices import in_slices, layouts_of_slices

_THREADS = 3
_CALLS_PER_THREAD = 3


class NotTried(Exception):
    """The kernel declines the scenario, or the scenario does not apply."""


class _Declined(NotTried):
    """The kernel declines the scenario."""


class Attempt:
    """One kernel in one scenario."""

    def __init__(self, dispatcher: Dispatcher, entry: Entry, samples: Samples, scenario: Scenario) -> None:
        self._dispatcher = dispatcher
        self._entry = entry
        self._sample = samples.sample(scenario)
        self._scenario = scenario
        self._context = dispatcher.context(entry.place.device, entry.backend)
        self._packs: dict[Hashable, Any] = {}
        self.call = self._sample.call(scenario)

    def fault(self) -> str | None:
        """What the kernel did wrong, if anything. Raises `NotTried`."""
        if self._scenario.use == "in place" and not (self._entry.kernel.in_place and self._overwritable()):
            raise NotTried("does not work in place")
        if self._scenario.use == "in slices" and not (self._entry.kernel.takes_slices and self.call.outputs):
            raise NotTried("does not take slices")
        try:
            trial = self._first_trial()
            for record in self._configs(trial):
                if fault := self._fault_with(trial, record):
                    return fault if type(record) is PerfRecord else f"{fault}, with {record}"
                if self._scenario.use == "concurrently":
                    break  # threads share a launch in the same way whatever its settings
        except KernelbayError as error:
            return str(error)
        return None

    def _first_trial(self) -> Trial:
        """The scenario's trial. A kernel that takes only constant weights is given such, unasked."""
        try:
            return self._trial(self.call, self._scenario.constants)
        except _Declined:
            weights = weight_positions(self.call)
            if self._scenario.use not in ("once", "in slices") or self._scenario.constants or not weights:
                raise
            return self._trial(self.call, weights)

    def _trial(self, call: Call, constants: tuple[int, ...], seed: int = 0) -> Trial:
        call = call._replace(precision=self._entry.kernel.precision)
        arrays = self._sample.arrays(call, self._scenario.values, seed)
        self._require_acceptance(call, arrays, constants)
        try:
            return Trial(self._dispatcher, call, arrays, self._context.device, constants)
        except KernelbayError as error:
            if self._scenario == Scenario(self._scenario.case):  # the definition says that this one is valid
                raise
            if isinstance(error, KernelError) and self._entry.backend == REFERENCE:
                raise  # the reference itself is on trial, and it broke down on a call that is valid
            raise NotTried(f"the reference refuses it: {error}") from error

    def _require_acceptance(self, call: Call, arrays: list[Array | None], constants: tuple[int, ...]) -> None:
        """Ask the kernel before the reference runs, since that is most of the work."""
        inputs = tuple(
            spec._replace(value=arrays[position]) if spec and position in constants else spec
            for position, spec in enumerate(call.inputs)
        )
        with blamed_on(self._entry):
            reason = self._entry.kernel.declines(as_received(call._replace(inputs=inputs), self._entry))
        if reason:
            raise _Declined(f"declines: {reason}")

    def _configs(self, trial: Trial) -> list[PerfRecord]:
        with blamed_on(self._entry):
            records = list(self._entry.kernel.configs(as_received(trial.call, self._entry), self._context))
            if not records:
                raise ValueError("`configs` proposes nothing")
        return records

    def _bind(self, trial: Trial, record: PerfRecord) -> Executable:
        candidate = Candidate(self._entry, None, record)
        return self._dispatcher.bind(trial.call, candidate, self._entry.backend, self._packs)

    def _fault_with(self, trial: Trial, record: PerfRecord) -> str | None:
        if self._scenario.use == "reshaped":
            return self._fault_when_reshaped(trial, record)
        if self._scenario.use == "in slices":
            layouts = layouts_of_slices(self._entry.kernel)
            return _first(self._fault_in_slices(trial, record, layout) for layout in layouts)
        executable = self._bind(trial, record)
        if self._scenario.use == "in place":
            return _first(trial.fault(executable, over=position) for position in self._overwritable())
        if self._scenario.use == "concurrently":
            return self._fault_when_shared(executable)
        return trial.fault(executable)

    def _fault_in_slices(self, whole: Trial, record: PerfRecord, layout: str) -> str | None:
        """The dispatcher would copy slices into whole tensors, so the kernel is bound as a plan binds it."""
        like = in_slices(whole.call, self._entry.kernel, layout)
        trial = self._trial(like, tuple(constants_of(whole.call)))
        launch = self._dispatcher.launch(
            trial.call, Candidate(self._entry, None, record), self._context, None
        )
        fault = trial.fault(Executable(trial.call, self._entry, launch, self._context))
        return f"{fault}, in slices of {layout} tensors" if fault else None

    def _overwritable(self) -> list[int]:
        """The inputs whose memory could hold the first output."""
        if not self.call.outputs:
            return []
        return [
            position
            for position, spec in enumerate(self.call.inputs)
            if spec and spec.value is None and spec == self.call.outputs[0]
        ]

    def _fault_when_reshaped(self, stretched: Trial, record: PerfRecord) -> str | None:
        """Two shapes share what `prepare` made for the first, and neither launch may disturb the other."""
        plain = self._trial(self._sample.call(Scenario(self._scenario.case)), self._scenario.constants)
        proposed = self._configs(plain)
        self._packs.clear()
        plain_record = record if record in proposed else proposed[0]
        first = self._bind(plain, plain_record)
        second = self._bind(stretched, record)
        third = self._bind(plain, plain_record)
        for trial, executable in [(plain, first), (stretched, second), (plain, third)]:
            if fault := trial.fault(executable):
                return f"{fault}, when {plain.call} and {stretched.call} take turns"
        return None

    def _fault_when_shared(self, executable: Executable) -> str | None:
        """Several threads run one launch at once, each on its own data."""
        trials = [self._trial(self.call, self._scenario.constants, seed) for seed in range(_THREADS)]
        start = Barrier(_THREADS)

        def work(trial: Trial) -> str | None:
            start.wait()
            return _first([trial.fault(executable) for _ in range(_CALLS_PER_THREAD)])

        with ThreadPoolExecutor(_THREADS) as pool:
            fault = _first(list(pool.map(work, trials)))
        return f"{fault}, while {_THREADS} threads call it" if fault else None


def _first(faults: Iterable[str | None]) -> str | None:
    return next((fault for fault in faults if fault), None)
