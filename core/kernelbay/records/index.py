"""The results that one runtime goes by: read once, and kept in memory."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kernelbay.errors import StoreError
from kernelbay.ops.call import Call
from kernelbay.plugins.registry import Entry, Registry
from kernelbay.records.codec import delegates_in
from kernelbay.records.results import KERNELS, Measurement, TuningResult
from kernelbay.records.signature import signature

if TYPE_CHECKING:
    from kernelbay.records.store import Store

FILE_NAME = "records.sqlite"


class _Index(NamedTuple):
    """Only what holds here. It is replaced whole, so readers need no lock."""

    rankings: dict[tuple[str, str, str], list[list[Measurement]]]
    """By topic, signature and device; newest first."""
    ops: set[str]
    faults: dict[str, list[Measurement]]
    """By kernel id, or by the device and dtype of a delegate."""


class RecordIndex:
    """The stored tuning results that hold on this machine, for looking up by call and by kernel.

    `changed` is called after the index has changed, with the qualified names of the operators whose
    choice of kernel may now differ, or with None if that of any operator may.
    """

    def __init__(
        self, registry: Registry, threads: int, cache_dir: Path, changed: Callable[[set[str] | None], None]
    ) -> None:
        self.path = cache_dir / FILE_NAME
        self.versions = {
            backend.name: "+".join(filter(None, [backend.version, backend.offer.fingerprint]))
            for backend in registry.backends
            if backend.status == "ready"
        }
        self._registry = registry
        self._threads = threads
        self._changed = changed
        self._lock = threading.Lock()
        self._results: dict[str, TuningResult] = {}
        self._index = _Index({}, set(), {})
        self.reload()

    @property
    def store(self) -> "Store":
        from kernelbay.records.store import Store  # sqlite3 takes a while to import

        return Store(self.path)

    def reload(self) -> None:
        """Take in what other processes have found since."""
        if os.path.exists(self.path):
            with suppress(StoreError):
                self._absorb(self.store.read())

    def add(self, topic: str, call: Call, device: str, measurements: Iterable[Measurement]) -> None:
        """Where the cache folder cannot be written, the result lasts as long as this runtime."""
        hardware = self._registry.devices[device].describe()
        ranking = tuple(measurements)
        result = TuningResult(topic, signature(call), device, hardware, self._threads, time.time(), ranking)
        with suppress(StoreError):
            self.store.merge([result])
        self._absorb([result])

    def knows(self, op: str) -> bool:
        """Whether any call of the operator with this qualified name has been tuned."""
        return op in self._index.ops

    def rankings(self, call: Call, device: str, topic: str = KERNELS) -> Sequence[list[Measurement]]:
        """Each tuning of calls like this one, newest first."""
        index = self._index
        if call.definition.qualified_name not in index.ops:
            return ()
        return index.rankings.get((topic, signature(call), device), ())

    def faults(self, entry: Entry) -> Sequence[Measurement]:
        """What is known against the kernel, its settings and the delegates of its place, at any shape."""
        faults = self._index.faults
        if not faults:
            return ()
        return [*faults.get(entry.id, ()), *faults.get("/".join(entry.place[:2]), ())]

    def verdict(self, name: str, call: Call, device: str) -> str | None:
        """The answer stored under `name` for calls like this one, while the same backends are at work."""
        answers = (ranking[0] for ranking in self.rankings(call, device, name))
        return next((answer.subject for answer in answers if answer.versions == self.versions), None)

    def store_verdict(
        self, name: str, call: Call, device: str, answer: str, seconds: float | None = None
    ) -> None:
        self.add(name, call, device, [Measurement(answer, self.versions, seconds=seconds)])

    def versions_behind(self, entry: Entry, record: dict[str, Any] | None) -> dict[str, str]:
        """Those of the kernel's backend, and of each that supplies a delegate in the encoded record."""
        named = delegates_in(record)
        suppliers = [backend for backend, found in self._registry.delegates if found.implementation in named]
        return {backend: self.versions.get(backend, "") for backend in sorted({entry.backend, *suppliers})}

    def why_unused(self, result: TuningResult) -> str | None:
        """Why the result's winner is not used here, or None if it is."""
        if not self._is_this_hardware(result):
            return "other hardware"
        if result.threads != self._threads:
            return f"for {result.threads} threads"
        return self._why_stale(result.measurements[0])

    def _is_this_hardware(self, result: TuningResult) -> bool:
        device = self._registry.devices.get(result.device)
        return device is not None and device.describe() == result.hardware

    def _why_stale(self, measurement: Measurement) -> str | None:
        for backend, version in measurement.versions.items():
            if backend not in self.versions:
                return f"{backend} is not installed"
            if self.versions[backend] != version:
                return f"for another version of {backend}"
        return None

    def _absorb(self, results: Iterable[TuningResult]) -> None:
        with self._lock:
            taken = []
            for result in filter(self._is_this_hardware, results):
                identity = result.identity
                if identity not in self._results or self._results[identity].created < result.created:
                    self._results[identity] = result
                    taken.append(result)
            if not taken:
                return
            self._index = self._indexed()
        self._changed(_operators_affected(taken))

    def _indexed(self) -> _Index:
        index = _Index({}, set(), {})
        for result in sorted(self._results.values(), key=lambda found: -found.created):
            current = [found for found in result.measurements if not self._why_stale(found)]
            if current and result.threads == self._threads:
                index.rankings.setdefault((result.topic, result.call, result.device), []).append(current)
                index.ops.add(result.operator)
            for found in current:
                if found.rules_out:
                    place = "/".join(found.subject.split("/")[2:4])
                    key = place if found.rules_out == "delegate" else found.subject
                    index.faults.setdefault(key, []).append(found)
        return index


def _operators_affected(results: Sequence[TuningResult]) -> set[str] | None:
    """A faulty delegate is withheld from every operator, and not only from the one that exposed it."""
    if any(found.rules_out == "delegate" for result in results for found in result.measurements):
        return None
    return {result.operator for result in results}
