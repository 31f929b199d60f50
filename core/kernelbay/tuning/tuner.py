"""The tuner: from a call to a stored ranking of its candidates."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import isfinite

from kernelbay.dispatch.choice import Choice
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.stored import best_ranking
from kernelbay.errors import ArgumentError, KernelbayError, PluginError
from kernelbay.ops.call import Call
from kernelbay.plugins.backend import REFERENCE
from kernelbay.records.codec import delegates_in, encode
from kernelbay.records.results import KERNELS, Measurement
from kernelbay.tensors import Tensor
from kernelbay.tuning.comparison import Comparison, Progress
from kernelbay.tuning.variant import Variant

_one_at_a_time = threading.RLock()  # two tunings in one process would time each other


def _forget_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


class Tuner:
    """`tensors` has an entry for each position of the call, and is only read."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._records = dispatcher.records

    def tune(
        self,
        call: Call,
        tensors: Sequence[Tensor | None],
        device: str,
        budget: float | None = None,
        progress: Progress | None = None,
    ) -> Choice:
        """Check and time the candidates, store their ranking, and return the choice that now holds."""
        with _one_at_a_time:
            self._records.reload()
            self._records.add(KERNELS, call, device, self.measure(call, tensors, device, budget, progress))
        return self._dispatcher.choose(call, device)

    def ensure(
        self, call: Call, tensors: Sequence[Tensor | None], device: str, budget: float | None = None
    ) -> None:
        """Tune unless there is a record, or nothing to choose between."""
        if not self.is_untuned(call, device):
            return
        with _one_at_a_time:
            self._records.reload()  # another thread or process may have done it meanwhile
            if self.is_untuned(call, device):
                # If the reference refuses the inputs, so will the run that follows, in its own words.
                with suppress(KernelbayError):
                    self._records.add(KERNELS, call, device, self.measure(call, tensors, device, budget))

    def is_untuned(self, call: Call, device: str) -> bool:
        """Whether the call has rival candidates, among them a kernel or delegate that no record knows."""
        choice = self._dispatcher.choose(call, device, use_times=False)
        variants = list(self._variants(choice))
        if all(variant.entry.backend == REFERENCE for variant in variants):
            return False
        ranking = best_ranking(choice, self._records.rankings(call, device)) or []
        known = {(found.subject, *sorted(delegates_in(found.record))) for found in ranking}
        return any((found.entry.id, *sorted(delegates_in(found.stored))) not in known for found in variants)

    def measure(
        self,
        call: Call,
        tensors: Sequence[Tensor | None],
        device: str,
        budget: float | None = None,
        progress: Progress | None = None,
    ) -> list[Measurement]:
        """Every candidate in order of preference, with nothing stored.

        Once `budget` seconds have passed, no further candidate is begun, provided that one is right.
        """
        check_budget(budget)
        choice = self._dispatcher.choose(call, device, use_times=False)
        home = self._dispatcher.context(choice.chosen.entry.place.device).device
        inputs = [
            spec and (home.download(tensor) if spec.value is None else spec.value)
            for spec, tensor in zip(call.inputs, tensors)
        ]
        comparison = Comparison(self._dispatcher, call, inputs, home, list(self._variants(choice)))
        with _one_at_a_time:
            ranking = comparison.hold(budget, progress or (lambda done, total: None))
        return [self._measurement(variant, ranking) for variant in ranking]

    def _variants(self, choice: Choice) -> Iterator[Variant]:
        constructors = self._dispatcher.registry.record_types
        for candidate in choice.candidates:
            proposed = self._dispatcher.configs(choice.call, candidate.entry) if candidate.able else ()
            seen = []
            with suppress(KernelbayError):  # what it proposed before it raised still competes
                for record in proposed:
                    if record in seen:
                        continue
                    seen.append(record)
                    try:
                        yield Variant(candidate.entry, record, encode(record, constructors), len(seen) == 1)
                    except PluginError:
                        # Settings that cannot be stored cannot be chosen, but a default needs no name.
                        yield from [Variant(candidate.entry, record, None, True)] * (len(seen) == 1)

    def _measurement(self, variant: Variant, variants: list[Variant]) -> Measurement:
        seconds, spread = variant.timing if variant.timing and variant.passed else (None, None)
        return Measurement(
            variant.entry.id,
            self._records.versions_behind(variant.entry, variant.stored),
            variant.stored,
            variant.default,
            seconds,
            spread,
            variant.error,
            variant.fault,
            _ruled_out(variant, variants),
        )


def check_budget(budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, int | float) and isfinite(budget) and budget > 0):
        raise ArgumentError(f"`budget` takes a positive number of seconds, got {budget!r}")


def _ruled_out(variant: Variant, variants: list[Variant]) -> str | None:
    """The widest thing that failed every time. The reference stays, as the last resort."""
    if not variant.fault or variant.entry.backend == REFERENCE:
        return None
    siblings = [other for other in variants if other.entry is variant.entry]
    if all(other.fault for other in siblings):
        return "kernel"
    named = delegates_in(variant.stored)
    alike = [other for other in siblings if delegates_in(other.stored) == named]
    return "delegate" if named and all(other.fault for other in alike) else "settings"
