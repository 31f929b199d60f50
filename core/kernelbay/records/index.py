"""The tuning results that one runtime goes by: read once, and kept in memory."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf, nextafter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernelbay.errors import BackendUnavailable, KernelbayWarning, StoreError
from kernelbay.forks import ProcessLock, delaying_forks
from kernelbay.kernels.ids import KernelId
from kernelbay.ops.call import Call
from kernelbay.ops.precision import HIGHEST
from kernelbay.plugins.registry import Entry, Registry
from kernelbay.records.codec import EncodedRecord, delegates_in
from kernelbay.records.signature import KERNELS, signature

if TYPE_CHECKING:
    from kernelbay.records.results import Measurement, TuningResult
    from kernelbay.records.store import Store

FILE_NAME = "records.sqlite"


class _Key(NamedTuple):
    topic: str
    call: str
    device: str


class _Lookup(NamedTuple):
    """The measurements that hold here. It is replaced whole, so readers need no lock."""

    rankings: dict[_Key, list[list[Measurement]]]
    """The ranking of each tuning, newest first."""
    operators: set[str]
    """The operators that have a ranking or a verdict."""
    kernel_faults: dict[str, list[Measurement]]
    """Faults of a kernel or of its settings, by its id."""
    delegate_faults: dict[tuple[str, str], list[Measurement]]
    """Faults of a delegate, by device and dtype."""

    @classmethod
    def empty(cls) -> _Lookup:
        return cls(rankings={}, operators=set(), kernel_faults={}, delegate_faults={})


class RecordIndex:
    """The stored tuning results that hold on this machine, for looking up by call and by kernel.

    `changed` is called after the index has changed, with the qualified names of the operators whose
    choice of kernel may now differ, or with None if that of any operator may. It is empty until `reload`.
    """

    def __init__(
        self, registry: Registry, threads: int, cache_dir: Path, changed: Callable[[set[str] | None], None]
    ) -> None:
        self.path = cache_dir / FILE_NAME
        self.versions = {
            backend.name: "+".join(part for part in (backend.version, backend.offer.fingerprint) if part)
            for backend in registry.backends
            if backend.status == "ready"
        }
        """Each working backend's version, with its fingerprint."""
        self._registry = registry
        self._threads = threads
        self._changed = changed
        self._lock = ProcessLock()
        self._results: dict[_Key, list[TuningResult]] = {}
        self._unsaved: list[TuningResult] = []
        self._lookup = _Lookup.empty()
        self._has_warned = False

    # Reading and writing

    @property
    def store(self) -> Store:
        with delaying_forks():  # A process without records never imports sqlite3 or msgspec.
            from kernelbay.records.store import Store
        return Store(self.path)

    def reload(self) -> None:
        """Take in what other processes have stored. A store that cannot be read is done without."""
        if not os.path.exists(self.path):
            return
        try:
            results = self.store.read()
        except StoreError as error:
            self._warn_once(f"{error}; going on without them")
        else:
            self._absorb(results)

    def add(self, topic: str, call: Call, device: str, measurements: Iterable[Measurement]) -> None:
        """Make a new result hold in this runtime. `save` then writes it to the store."""
        from kernelbay.records.results import TuningResult

        key = _Key(topic=topic, call=signature(call), device=device)
        # What was measured just now must outrank a result from a machine whose clock is ahead.
        newest = max((result.created for result in self._results.get(key, ())), default=0.0)
        result = TuningResult(
            topic=topic,
            call=key.call,
            device=device,
            hardware=self._registry.devices[device].describe(),
            threads=self._threads,
            created=max(time.time(), nextafter(newest, inf)),
            measurements=tuple(measurements),
        )
        # This runtime goes by exactly what a later process will read.
        result = TuningResult.from_text(result.to_text())
        with self._lock.held():
            self._unsaved.append(result)
        self._absorb([result])

    def add_verdict(
        self, topic: str, call: Call, device: str, answer: str, seconds: float | None = None
    ) -> None:
        """Add the answer to a question about calls like this one, such as whether to fuse them."""
        from kernelbay.records.results import Measurement

        self.add(topic, call, device, [Measurement(subject=answer, versions=self.versions, seconds=seconds)])

    def results(self) -> list[TuningResult]:
        """The results for this machine and this number of threads, whether they have been stored or not."""
        with self._lock.held():
            return [own for known in self._results.values() for own in known if own.threads == self._threads]

    def adopt(self, results: Iterable[TuningResult]) -> None:
        """Go by a saved model's results as if they had been measured here. They are never stored."""
        from msgspec.structs import replace

        devices = self._registry.devices
        self._absorb(
            replace(result, hardware=devices[result.device].describe(), threads=self._threads)
            for result in results
            if result.device in devices
        )

    def save(self) -> None:
        """Write what was added to the store. After a `StoreError`, the next call tries it again."""
        pending = list(self._unsaved)
        if not pending:
            return
        self.store.merge(pending)
        with self._lock.held():
            self._unsaved = [result for result in self._unsaved if result not in pending]

    def save_or_warn(self) -> None:
        """Like `save`, for a run that tunes along the way and must go on computing."""
        try:
            self.save()
        except StoreError as error:
            self._warn_once(f"{error}; new records will last only as long as this runtime")

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(message, KernelbayWarning, stacklevel=2)

    # Looking up

    def knows(self, op: str) -> bool:
        """Whether any call of the operator with this qualified name has been tuned."""
        return op in self._lookup.operators

    def rankings(self, call: Call, device: str, topic: str = KERNELS) -> Sequence[list[Measurement]]:
        """The ranking from each tuning of calls like this one, newest first.

        Kernels that were ranked at the highest precision may serve any call, so those rankings follow.
        """
        lookup = self._lookup
        if call.definition.qualified_name not in lookup.operators:  # This saves making the signature.
            return ()
        own = lookup.rankings.get(_Key(topic=topic, call=signature(call), device=device), ())
        if call.precision == HIGHEST or topic != KERNELS:
            return own
        return [*own, *self.rankings(call._replace(precision=HIGHEST), device)]

    def newest_rankings(self, topic: str, device: str) -> Iterator[tuple[str, list[Measurement]]]:
        """Each signature that has been tuned under `topic`, with its newest ranking."""
        for key, rankings in self._lookup.rankings.items():
            if (key.topic, key.device) == (topic, device):
                yield key.call, rankings[0]

    def faults(self, entry: Entry) -> Sequence[Measurement]:
        """What is known against the kernel, its settings and the delegates it could use, at any shape."""
        lookup = self._lookup
        if not lookup.kernel_faults and not lookup.delegate_faults:
            return ()
        return [
            *lookup.kernel_faults.get(entry.id, ()),
            *lookup.delegate_faults.get((entry.place.device, entry.place.dtype), ()),
        ]

    def verdict(self, topic: str, call: Call, device: str) -> str | None:
        """The answer under `topic` for calls like this one, if it was found with today's set of backends."""
        for ranking in self.rankings(call, device, topic):
            if ranking[0].versions == self.versions:
                return ranking[0].subject
        return None

    def versions_behind(self, entry: Entry, record: EncodedRecord | None) -> dict[str, str]:
        """The version of the kernel's backend, and of each backend whose delegate the record names."""
        named = delegates_in(record)
        backends = {entry.backend}
        for backend, delegate in self._registry.delegates:
            if delegate.implementation in named:
                backends.add(backend)
        return {backend: self.versions.get(backend, "") for backend in sorted(backends)}

    def why_unused(self, result: TuningResult) -> str | None:
        """Why the result's winner is not used here, or None if it is."""
        if not self._is_for_this_hardware(result):
            return "other hardware"
        if result.threads != self._threads:
            return f"for {result.threads} threads"
        return self._why_stale(result.measurements[0])

    # Keeping the lookup tables

    def _is_for_this_hardware(self, result: TuningResult) -> bool:
        device = self._registry.devices.get(result.device)
        try:
            return device is not None and device.describe() == result.hardware
        except BackendUnavailable:  # A backend may offer a device before it knows that there is one.
            return False

    def _why_stale(self, measurement: Measurement) -> str | None:
        for backend, version in measurement.versions.items():
            if backend not in self.versions:
                return f"{backend} is not installed"
            if self.versions[backend] != version:
                return f"for another version of {backend}"
        return None

    def _absorb(self, results: Iterable[TuningResult]) -> None:
        relevant = [result for result in results if self._is_for_this_hardware(result)]
        new = []
        with self._lock.held():
            for result in relevant:
                key = _Key(topic=result.topic, call=result.call, device=result.device)
                known = self._results.setdefault(key, [])
                if result not in known:
                    known.append(result)
                    new.append(result)
            if not new:
                return
            self._lookup = self._build_lookup()
        self._changed(_operators_affected(new))

    def _build_lookup(self) -> _Lookup:
        lookup = _Lookup.empty()
        for key, results in self._results.items():
            for result in sorted(results, key=lambda result: -result.created):
                current = [found for found in result.measurements if self._why_stale(found) is None]
                if current and result.threads == self._threads:
                    lookup.rankings.setdefault(key, []).append(current)
                    lookup.operators.add(result.operator)
                # A fault holds at any count of threads.
                for measurement in current:
                    if measurement.rules_out == "delegate":
                        kernel = KernelId.parse(measurement.subject)
                        lookup.delegate_faults.setdefault((kernel.device, kernel.dtype), []).append(
                            measurement
                        )
                    elif measurement.rules_out is not None:
                        lookup.kernel_faults.setdefault(measurement.subject, []).append(measurement)
        return lookup


def _operators_affected(results: Sequence[TuningResult]) -> set[str] | None:
    """A faulty delegate is withheld from every operator, and not only from the one that exposed it."""
    for result in results:
        if any(measurement.rules_out == "delegate" for measurement in result.measurements):
            return None
    return {result.operator for result in results}
