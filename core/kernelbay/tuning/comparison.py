"""Tuning one call: check every variant, screen those that pass, and time the best against the default."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import inf
from time import perf_counter
from typing import NamedTuple, TypeAlias

from kernelbay.checking.data import randomised
from kernelbay.checking.trial import Trial, constants_of
from kernelbay.devices.device import Device
from kernelbay.dispatch.dispatcher import Dispatcher, Packs
from kernelbay.dispatch.ranking import refusal
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call
from kernelbay.tensors import Array
from kernelbay.tuning.timing import Timing, time_interleaved, time_separately
from kernelbay.tuning.variant import Variant

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the steps done and their total."""

# The time given to each stage, unless the budget leaves less.
_SCREENING_SECONDS = 0.25
_FINAL_SECONDS = 0.15
_FINALISTS = 3


def no_progress(done: int, total: int) -> None:
    """The `Progress` of a caller who wants none."""


class _Scratch(NamedTuple):
    """A trial, with the weights that kernels have packed from its constants."""

    trial: Trial
    packs: Packs


class Comparison:
    """Ranks the variants of one call.

    `variants` come in the order of untuned dispatch, with each kernel's settings together. So the first
    that passes its check is the default, which the others have to beat.
    """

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
        self._scratches: dict[bool, _Scratch] = {}
        self._deadline = inf

    def rank(self, budget: float | None, progress: Progress) -> list[Variant]:
        """Check and time the variants, and return all of them in order of preference."""
        reserved_for_timing = 0.0
        if budget is not None:
            self._deadline = perf_counter() + budget
            reserved_for_timing = min(budget / 3, _SCREENING_SECONDS + _FINAL_SECONDS)
        steps = len(self._variants) + 2  # a check for each variant, the screening and the final

        # Each kernel's default settings go first, so that a short budget still compares the kernels.
        defaults_first = sorted(self._variants, key=lambda variant: not variant.is_default)
        for done, variant in enumerate(defaults_first):
            progress(done, steps)
            if self._time_left() > reserved_for_timing or not self._passed():
                scratch = self._scratch_for(variant)
                variant.bind(self._dispatcher, scratch.trial, scratch.packs)
                variant.check()
        progress(steps - 2, steps)
        self._screen()
        progress(steps - 1, steps)
        ranking = self._decide()
        progress(steps, steps)
        return ranking + [variant for variant in self._variants if variant not in ranking]

    def _passed(self) -> list[Variant]:
        return [variant for variant in self._variants if variant.passed]

    def _time_left(self) -> float:
        return max(0.0, self._deadline - perf_counter())

    def _scratch_for(self, variant: Variant) -> _Scratch:
        scratch = self._scratch(keep_constants=False)
        # A kernel for one value of a constant, such as an exponent of 2, is tried with that value.
        if constants_of(self._call) and refusal(scratch.trial.call, variant.entry):
            return self._scratch(keep_constants=True)
        return scratch

    def _scratch(self, *, keep_constants: bool) -> _Scratch:
        if keep_constants not in self._scratches:
            call = self._call
            constants = constants_of(call)
            inputs = randomised(call, self._inputs, constants if keep_constants else ())
            try:
                trial = Trial(self._dispatcher, call, inputs, self._device, constants)
            except KernelbayError:
                # The reference refuses random values. If it refuses the caller's too, that error stands.
                trial = Trial(self._dispatcher, call, self._inputs, self._device, constants)
            self._scratches[keep_constants] = _Scratch(trial, packs={})
        return self._scratches[keep_constants]

    def _screen(self) -> None:
        """Give every variant that passed a first timing, one kernel at a time."""
        passed = self._passed()
        seconds = min(_SCREENING_SECONDS, 0.6 * self._time_left())  # The rest is for the final.
        for _, of_one_kernel in groupby(passed, key=lambda variant: variant.entry.id):
            runs = {variant: variant.run for variant in of_one_kernel}
            share = seconds * len(runs) / len(passed)
            for variant, timing in time_interleaved(self._device, runs, share).items():
                variant.timing = timing

    def _decide(self) -> list[Variant]:
        """Order the variants that passed: those that beat the default, the default, and then the rest."""
        while passed := self._passed():
            default = passed[0]
            leaders = [*self._winners_against(default, passed), default]
            for variant in leaders:
                variant.check()  # It has run many times by now, and may have been right only at first.
            if all(variant.passed for variant in leaders):
                others = [variant for variant in self._passed() if variant not in leaders]
                return leaders + sorted(others, key=_seconds)
        return []

    def _winners_against(self, default: Variant, passed: list[Variant]) -> list[Variant]:
        """Hold the final, and return the variants that beat the default in it, fastest first.

        The best of many timings is flattered by luck, so a challenger has to win a second time.
        """
        faster = [variant for variant in passed if _seconds(variant) < _seconds(default)]
        challengers = sorted(faster, key=_seconds)[:_FINALISTS]
        if not challengers:
            return []
        # The spreads are left out here, because the final may well be less noisy than the screening.
        if not Timing(_seconds(challengers[0]), spread=0).beats(Timing(_seconds(default), spread=0)):
            return []
        runs = {variant: variant.run for variant in [default, *challengers]}
        seconds = min(_FINAL_SECONDS, self._time_left())
        for variant, timing in time_separately(self._device, runs, seconds).items():
            variant.timing = timing
        winners = [variant for variant in challengers if variant.measured.beats(default.measured)]
        return sorted(winners, key=_seconds)


def _seconds(variant: Variant) -> float:
    return variant.measured.seconds
