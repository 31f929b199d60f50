"""One tuning: check every variant, race each kernel's settings, and let the best challenge the default."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from time import perf_counter
from typing import Any, TypeAlias

from kernelbay.checking.data import randomised
from kernelbay.checking.trial import Trial, constants_of
from kernelbay.devices.device import Device
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.ranking import refusal
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call
from kernelbay.tensors import Array
from kernelbay.tuning.timing import Timing, final, race
from kernelbay.tuning.variant import Variant

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the steps done and their total."""

_SCREENING, _FINAL = 0.25, 0.15  # seconds, when the budget does not ask for less
_FINALISTS = 3


class Comparison:
    """`variants` come in the untuned order, a kernel's settings together."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        call: Call,
        inputs: Sequence[Array | None],
        device: Device,
        variants: list[Variant],
    ) -> None:
        self._dispatcher = dispatcher
        self._call = call
        self._inputs = inputs
        self._device = device
        self._variants = variants
        self._trials: dict[bool, tuple[Trial, dict[Hashable, Any]]] = {}
        self._deadline = float("inf")

    def hold(self, budget: float | None, progress: Progress) -> list[Variant]:
        """The variants in order of preference, with what was found of each."""
        if budget is not None:
            self._deadline = perf_counter() + budget
        steps = len(self._variants) + 2
        # Each kernel's default goes first, so that a short budget still compares the kernels.
        for done, variant in enumerate(sorted(self._variants, key=lambda found: not found.default)):
            progress(done, steps)
            in_time = budget is None or self._deadline - perf_counter() > min(budget / 3, _SCREENING + _FINAL)
            if in_time or not self._passed():
                variant.enter(self._dispatcher, *self._trial_for(variant))
        progress(steps - 2, steps)
        self._screen()
        progress(steps - 1, steps)
        ranking = self._decide()
        progress(steps, steps)
        return ranking + [variant for variant in self._variants if variant not in ranking]

    def _passed(self) -> list[Variant]:
        return [variant for variant in self._variants if variant.passed]

    def _time_left(self, wanted: float, share: float) -> float:
        return max(0.0, min(wanted, (self._deadline - perf_counter()) * share))

    def _trial_for(self, variant: Variant) -> tuple[Trial, dict[Hashable, Any]]:
        trial = self._trial(own_constants=False)
        # A kernel for one value of a constant, as for an exponent of 2, is tried with that value.
        if constants_of(self._call) and refusal(trial[0].call, variant.entry):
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

    def _screen(self) -> None:
        passed, seconds = self._passed(), self._time_left(_SCREENING, 0.6)
        for _, grouped in groupby(passed, key=lambda variant: variant.entry.id):
            runs = {variant: variant.run for variant in grouped}
            for variant, timing in race(self._device, runs, seconds * len(runs) / len(passed)).items():
                variant.timing = timing

    def _decide(self) -> list[Variant]:
        """The best of many timings is flattered by luck, so a challenger has to win a second time."""
        if not (passed := self._passed()):
            return []
        default = passed[0]
        faster = [variant for variant in passed if _seconds(variant) < _seconds(default)]
        challengers = sorted(faster, key=_seconds)[:_FINALISTS]
        winners = []
        if challengers and _timing(challengers[0])._replace(spread=0).beats(Timing(_seconds(default), 0)):
            runs = {variant: variant.run for variant in [default, *challengers]}
            for variant, timing in final(self._device, runs, self._time_left(_FINAL, 1)).items():
                variant.timing = timing
            winners = [variant for variant in challengers if _timing(variant).beats(_timing(default))]
        leaders = [*sorted(winners, key=_seconds), default]
        for variant in leaders:
            variant.check()  # it has run many times by now, and may have been right only at first
        if not all(variant.passed for variant in leaders):
            return self._decide()
        return leaders + sorted(
            (variant for variant in self._passed() if variant not in leaders), key=_seconds
        )


def _timing(variant: Variant) -> Timing:
    assert variant.timing, "every variant that passed has been screened"
    return variant.timing


def _seconds(variant: Variant) -> float:
    return _timing(variant).seconds
