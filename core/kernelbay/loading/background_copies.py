"""Copying large weights to the weight store on a second thread, while Python reads the rest of a model."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple, Self

from kernelbay.errors import ModelError
from kernelbay.graph.file_copies import FileVersion
from kernelbay.graph.weights import Room, WeightStore
from kernelbay.loading.files import FileRange
from kernelbay.tensors import Array, Spec

_WORTH_A_THREAD = 256 * 1024
_MOST_OPEN_FILES = 64  # Some exporters write a file for each tensor.


class CopyFailed(Exception):
    """A weight could not be copied in this way, as when the disk is full. The arrays given out are void."""


class _Source(NamedTuple):
    descriptor: int
    version: FileVersion
    label: str


class _Copy(NamedTuple):
    source: _Source
    offset: int
    room: Room


class BackgroundCopies:
    """A context manager. The arrays that `start` gives must not be read before its block has ended."""

    def __init__(self) -> None:
        self._store = WeightStore()
        self._sources: dict[str, _Source] = {}
        self._open_files = ExitStack()
        self._waiting: deque[_Copy] = deque()
        self._worker: threading.Thread | None = None
        self._has_failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._open_files:
            try:
                if error is None:
                    # The far end lies in another of the store's files, and a file takes one write at a time.
                    self._copy_all(self._waiting.pop)
            finally:
                self._waiting.clear()
                if self._worker is not None and self._worker.is_alive():
                    self._worker.join()
            if error is None:
                self._check()

    def start(self, data: FileRange, spec: Spec) -> Array | None:
        """The array that will hold `data`, or None if the caller has to copy it."""
        # Only Linux's `sendfile` writes to a file. It copies a whole tensor without the GIL.
        if sys.platform != "linux" or data.size < _WORTH_A_THREAD:
            return None
        source = self._source_of(data)
        room = None if source is None else self._store.reserve(spec.shape, spec.dtype)
        if source is None or room is None:
            return None
        self._waiting.append(_Copy(source, data.offset, room))
        if self._worker is None or not self._worker.is_alive():
            self._worker = threading.Thread(
                target=self._copy_all, args=[self._waiting.popleft], name="kernelbay-weights"
            )
            with suppress(RuntimeError):  # With no thread to be had, the block's end does the copying.
                self._worker.start()
        return room.array

    def _source_of(self, data: FileRange) -> _Source | None:
        """A descriptor of our own, since a file of external data is closed after each tensor."""
        name = getattr(data.file, "name", None)
        if name is None:  # The model was given as bytes.
            return None
        if name not in self._sources and len(self._sources) < _MOST_OPEN_FILES:
            descriptor = os.dup(data.file.fileno())
            self._open_files.callback(os.close, descriptor)
            self._sources[name] = _Source(descriptor, FileVersion.of(descriptor), data.label)
        return self._sources.get(name)

    def _copy_all(self, take: Callable[[], _Copy]) -> None:
        while not self._has_failed:
            try:
                copy = take()
            except IndexError:
                return
            try:
                copy.room.fill_from(copy.source.descriptor, copy.offset)
            except Exception:
                self._has_failed = True

    def _check(self) -> None:
        for source in self._sources.values():
            now = FileVersion.of(source.descriptor)
            if (now.size, now.modified) != (source.version.size, source.version.modified):
                raise ModelError(f"{source.label} changed while it was being read")
        if self._has_failed:
            raise CopyFailed
