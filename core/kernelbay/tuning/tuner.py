"""The tuner: from a call to a stored ranking of its candidates."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import isfinite

from kernelbay.devices.device import Device
from kernelbay.dispatch.choice import Choice
from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.dispatch.stored import best_ranking
from kernelbay.errors import ArgumentError, KernelbayError
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry
from kernelbay.records.codec import delegates_in, encode_if_possible
from kernelbay.records.results import FaultScope, Measurement
from kernelbay.records.signature import KERNELS
from kernelbay.tensors import Array, Tensor
from kernelbay.tuning.comparison import Comparison, Progress, no_progress
from kernelbay.tuning.timing import one_at_a_time
from kernelbay.tuning.variant import Variant


class Tuner:
    """Tunes single calls. In each method `tensors` has an entry for each input, and is only read."""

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
        """Check and time the candidates, store their ranking, and return the choice that now holds.

        Raises a `StoreError` if the ranking cannot be stored. It then still holds in this runtime.
        """
        choice = self.tune_in_memory(call, tensors, device, budget, progress)
        self._records.save()
        return choice

    def tune_in_memory(
        self,
        call: Call,
        tensors: Sequence[Tensor | None],
        device: str,
        budget: float | None = None,
        progress: Progress | None = None,
    ) -> Choice:
        """Like `tune`, but the caller has to save the record index."""
        with one_at_a_time.held():
            self._records.reload()
            self._records.add(KERNELS, call, device, self.measure(call, tensors, device, budget, progress))
        return self._dispatcher.choose(call, device)

    def ensure(self, call: Call, tensors: Sequence[Tensor | None], device: str) -> None:
        """Tune a call that is about to run, unless it has a record or there is nothing to choose between."""
        if not self.is_untuned(call, device):
            return
        with one_at_a_time.held():
            self._records.reload()  # Another thread or process may have tuned it meanwhile.
            if not self.is_untuned(call, device):
                return
            # If the reference refuses the inputs, so will the run that follows, in its own words.
            with suppress(KernelbayError):
                self._records.add(KERNELS, call, device, self.measure(call, tensors, device))
            self._records.save_or_warn()

    def is_untuned(self, call: Call, device: str) -> bool:
        """Whether the call has rival candidates, among them a kernel or delegate that no record knows."""
        choice = self._dispatcher.choose(call, device, use_times=False)
        variants = self._variants(choice)
        if all(variant.entry.is_reference for variant in variants):
            return False
        ranking = best_ranking(choice, self._records.rankings(call, device)) or []
        known = [(measurement.subject, delegates_in(measurement.record)) for measurement in ranking]
        return any((variant.entry.id, delegates_in(variant.encoded)) not in known for variant in variants)

    def measure(
        self,
        call: Call,
        tensors: Sequence[Tensor | None],
        device: str,
        budget: float | None = None,
        progress: Progress | None = None,
    ) -> list[Measurement]:
        """Check and time every variant, and return them in order of preference. Nothing is stored.

        Once `budget` seconds have passed, no further variant is begun, provided that one is right.
        """
        check_budget(budget)
        choice = self._dispatcher.choose(call, device, use_times=False)
        home = self._dispatcher.context(choice.chosen.entry.place.device).device
        inputs = _on_host(call, tensors, home)
        comparison = Comparison(self._dispatcher, call, inputs, home, self._variants(choice))
        with one_at_a_time.held():
            ranking = comparison.rank(budget, progress or no_progress)
        return [self._measurement(variant, ranking) for variant in ranking]

    def _variants(self, choice: Choice) -> list[Variant]:
        variants = []
        for candidate in choice.candidates:
            if candidate.able:
                with suppress(KernelbayError):  # What a kernel proposed before it raised still competes.
                    for variant in self._variants_of(candidate.entry, choice.call):
                        variants.append(variant)
        return variants

    def _variants_of(self, entry: Entry, call: Call) -> Iterator[Variant]:
        seen = []
        for position, record in enumerate(self._dispatcher.configs(call, entry)):
            is_default = position == 0
            encoded = encode_if_possible(record, self._dispatcher.registry.record_types)
            # Settings that cannot be stored could never be chosen, but a default needs no name.
            if is_default or (encoded is not None and encoded not in seen):
                seen.append(encoded)
                yield Variant(entry=entry, record=record, encoded=encoded, is_default=is_default)

    def _measurement(self, variant: Variant, variants: list[Variant]) -> Measurement:
        timing = variant.timing if variant.passed else None
        return Measurement(
            subject=variant.entry.id,
            versions=self._records.versions_behind(variant.entry, variant.encoded),
            record=variant.encoded,
            default=variant.is_default,
            seconds=None if timing is None else _quantity(timing.seconds),
            spread=None if timing is None else _quantity(timing.spread),
            error=_quantity(variant.error),
            fault=variant.fault,
            rules_out=_fault_scope(variant, variants),
        )


def check_budget(budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, int | float) and isfinite(budget) and budget > 0):
        raise ArgumentError(f"`budget` takes a positive number of seconds, got {budget!r}")


def _on_host(call: Call, tensors: Sequence[Tensor | None], device: Device) -> list[Array | None]:
    arrays: list[Array | None] = []
    for spec, tensor in zip(call.inputs, tensors):
        if spec is None:
            arrays.append(None)
        elif spec.value is not None:
            arrays.append(spec.value)
        else:
            arrays.append(device.download(tensor))
    return arrays


def _quantity(value: float | None) -> float | None:
    """A number as a record takes it. A wrong kernel, or a plugin's clock, can give one that it does not."""
    if value is None or not isfinite(value) or value < 0:
        return None
    return float(value)


def _fault_scope(variant: Variant, variants: list[Variant]) -> FaultScope | None:
    """The widest thing that failed every time it was tried. The reference stays, as the last resort."""
    if variant.fault is None or variant.entry.is_reference:
        return None
    same_kernel = [other for other in variants if other.entry is variant.entry]
    if all(other.fault for other in same_kernel):
        return "kernel"
    delegates = delegates_in(variant.encoded)
    same_delegates = [other for other in same_kernel if delegates_in(other.encoded) == delegates]
    if delegates and all(other.fault for other in same_delegates):
        return "delegate"
    return "settings"
