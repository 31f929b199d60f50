"""One tuning: check every entrant, race each kernel's settings, and let the best challenge the default."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from time import perf_counter
from typing import Any, TypeAlias

from kernelbay.checking.data import randomised
from kernelbay.checking.trial import Trial, constants_of
from kernelbay.devices.device import Device
from kernelbay.dispatch.dispatcher import Dispatcher, refusal
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call
from kernelbay.tensors import Array
from kernelbay.tuning.entrant import Entrant
from kernelbay.tuning.timing import Timing, final, race

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the steps done and their total."""

_HEATS, _FINAL = 0.25, 0.15  # seconds, when the budget does not ask for less
_FINALISTS = 3


class Contest:
    """`entrants` come in the untuned order, a kernel's settings together."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        call: Call,
        inputs: Sequence[Array | None],
        device: Device,
        entrants: list[Entrant],
    ) -> None:
        self._dispatcher = dispatcher
        self._call = call
        self._inputs = inputs
        self._device = device
        self._entrants = entrants
        self._trials: dict[bool, tuple[Trial, dict[Hashable, Any]]] = {}
        self._deadline = float("inf")

    def hold(self, budget: float | None, progress: Progress) -> list[Entrant]:
        """The entrants in order of preference, with what was found of each."""
        if budget is not None:
            self._deadline = perf_counter() + budget
        steps = len(self._entrants) + 2
        # Each kernel's default goes first, so that a short budget still compares the kernels.
        for done, entrant in enumerate(sorted(self._entrants, key=lambda found: not found.default)):
            progress(done, steps)
            in_time = budget is None or self._deadline - perf_counter() > min(budget / 3, _HEATS + _FINAL)
            if in_time or not self._passed():
                entrant.enter(self._dispatcher, *self._trial_for(entrant))
        progress(steps - 2, steps)
        self._heats()
        progress(steps - 1, steps)
        ranking = self._decide()
        progress(steps, steps)
        return ranking + [entrant for entrant in self._entrants if entrant not in ranking]

    def _passed(self) -> list[Entrant]:
        return [entrant for entrant in self._entrants if entrant.passed]

    def _time_left(self, wanted: float, share: float) -> float:
        return max(0.0, min(wanted, (self._deadline - perf_counter()) * share))

    def _trial_for(self, entrant: Entrant) -> tuple[Trial, dict[Hashable, Any]]:
        trial = self._trial(own_constants=False)
        # A kernel for one value of a constant, as for an exponent of 2, is tried with that value.
        if constants_of(self._call) and refusal(trial[0].call, entrant.entry):
            return self._trial(own_constants=True)
        return trial

    def _trial(self, *, own_constants: bool) -> tuple[Trial, dict[Hashable, Any]]:
        if own_constants not in self._trials:
            call, constants = self._call, constants_of(self._call)
            inputs = randomised(call, self._inputs, constants if own_constants else ())
            try:
                trial = Trial(self._dispatcher, call, inputs, self._device, constants)
            except KernelbayError:  # random values are not valid here, or else the caller's are not either
                trial = Trial(self._dispatcher, call, self._inputs, self._device, constants)
            self._trials[own_constants] = trial, {}
        return self._trials[own_constants]

    def _heats(self) -> None:
        passed, seconds = self._passed(), self._time_left(_HEATS, 0.6)
        for _, grouped in groupby(passed, key=lambda entrant: entrant.entry.id):
            runs = {entrant: entrant.run for entrant in grouped}
            for entrant, timing in race(self._device, runs, seconds * len(runs) / len(passed)).items():
                entrant.timing = timing

    def _decide(self) -> list[Entrant]:
        """The best of many timings is flattered by luck, so a challenger has to win a second time."""
        if not (passed := self._passed()):
            return []
        default = passed[0]
        faster = [entrant for entrant in passed if _seconds(entrant) < _seconds(default)]
        challengers = sorted(faster, key=_seconds)[:_FINALISTS]
        winners = []
        if challengers and _timing(challengers[0])._replace(spread=0).beats(Timing(_seconds(default), 0)):
            runs = {entrant: entrant.run for entrant in [default, *challengers]}
            for entrant, timing in final(self._device, runs, self._time_left(_FINAL, 1)).items():
                entrant.timing = timing
            winners = [entrant for entrant in challengers if _timing(entrant).beats(_timing(default))]
        leaders = [*sorted(winners, key=_seconds), default]
        for entrant in leaders:
            entrant.check()  # it has run many times by now, and may have been right only at first
        if not all(entrant.passed for entrant in leaders):
            return self._decide()
        return leaders + sorted(
            (entrant for entrant in self._passed() if entrant not in leaders), key=_seconds
        )


def _timing(entrant: Entrant) -> Timing:
    assert entrant.timing, "every entrant that passed is in a heat"
    return entrant.timing


def _seconds(entrant: Entrant) -> float:
    return _timing(entrant).seconds
