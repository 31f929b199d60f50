"""The findings that one runtime goes by: read once, and kept in memory."""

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
from kernelbay.records.findings import KERNELS, Finding, Measurement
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


class Book:
    def __init__(
        self, registry: Registry, threads: int, cache_dir: Path, changed: Callable[[], None]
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
        self._findings: dict[str, Finding] = {}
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
        """Where the cache folder cannot be written, the finding lasts as long as this runtime."""
        hardware = self._registry.devices[device].describe()
        ranking = tuple(measurements)
        finding = Finding(topic, signature(call), device, hardware, self._threads, time.time(), ranking)
        with suppress(StoreError):
            self.store.merge([finding])
        self._absorb([finding])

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

    def why_unused(self, finding: Finding) -> str | None:
        """Why the finding's winner is not used here, or None if it is."""
        if not self._is_this_hardware(finding):
            return "other hardware"
        if finding.threads != self._threads:
            return f"for {finding.threads} threads"
        return self._why_stale(finding.measurements[0])

    def _is_this_hardware(self, finding: Finding) -> bool:
        device = self._registry.devices.get(finding.device)
        return device is not None and device.describe() == finding.hardware

    def _why_stale(self, measurement: Measurement) -> str | None:
        for backend, version in measurement.versions.items():
            if backend not in self.versions:
                return f"{backend} is not installed"
            if self.versions[backend] != version:
                return f"for another version of {backend}"
        return None

    def _absorb(self, findings: Iterable[Finding]) -> None:
        with self._lock:
            before = dict(self._findings)
            for finding in filter(self._is_this_hardware, findings):
                identity = finding.identity
                if identity not in self._findings or self._findings[identity].created < finding.created:
                    self._findings[identity] = finding
            if self._findings == before:
                return
            self._index = self._indexed()
        self._changed()

    def _indexed(self) -> _Index:
        index = _Index({}, set(), {})
        for finding in sorted(self._findings.values(), key=lambda found: -found.created):
            current = [found for found in finding.measurements if not self._why_stale(found)]
            if current and finding.threads == self._threads:
                index.rankings.setdefault((finding.topic, finding.call, finding.device), []).append(current)
                index.ops.add(finding.call.partition("(")[0])
            for found in current:
                if found.rules_out:
                    place = "/".join(found.subject.split("/")[2:4])
                    key = place if found.rules_out == "delegate" else found.subject
                    index.faults.setdefault(key, []).append(found)
        return index
