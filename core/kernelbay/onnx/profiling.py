"""A profile of a session's runs, in the file format that tools for ONNX Runtime read."""

import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from typing import Any

from kernelbay.execution.watching import watched_by
from kernelbay.onnx.peer import CPU_PROVIDER
from kernelbay.planning.steps import PlannedStep

MOST_EVENTS = 1_000_000
"""Later events are dropped, so that a server that profiles for ever does not run out of memory."""


class Profiler:
    """Collects events in Chrome's trace format, and writes them when it is ended or dropped."""

    def __init__(self, prefix: str, loading_began: float) -> None:
        loading_seconds = time.perf_counter() - loading_began
        self.start_time_ns = time.time_ns() - round(loading_seconds * 1e9)
        self._origin = loading_began
        self._events: list[dict[str, Any]] = []
        stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        self._write = weakref.finalize(self, _write, self._events, stem, os.getcwd())
        self._add("Session", "session_initialization", loading_began, loading_seconds, {})

    def end(self) -> str:
        """Write the file and give its name. After the first time, the name is empty."""
        return self._write() or ""

    @contextmanager
    def timing_a_run(self) -> Iterator[None]:
        """Time the block as one run, and each of the model's steps in it."""
        start = time.perf_counter()
        with watched_by(self._time_step if self._write.alive else None):
            yield
        self._add("Session", "model_run", start, time.perf_counter() - start, {})

    def _time_step(self, step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
        start = time.perf_counter()
        seconds = step.device.time(run)
        details = {
            "op_name": step.choice.call.name,
            "provider": CPU_PROVIDER,
            "kernel": str(step.choice.chosen.id),
            "nodes": list(step.nodes),
        }
        name = step.nodes[0] if step.nodes else step.choice.call.name
        self._add("Node", f"{name}_kernel_time", start, seconds, details)

    def _add(self, category: str, name: str, start: float, seconds: float, details: dict[str, Any]) -> None:
        if self._write.alive and len(self._events) < MOST_EVENTS:
            event = {
                "cat": category,
                "name": name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "ts": round((start - self._origin) * 1e6),
                "dur": round(seconds * 1e6),
                "args": details,
            }
            self._events.append(event)


def _write(events: list[dict[str, Any]], stem: str, folder: str) -> str:
    """Write a new file, numbered since several sessions may begin in one second, and give its name."""
    text = "[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n"
    for number in count():
        name = f"{stem}_{number:03}.json"
        path = os.path.join(folder, name)
        try:
            with open(path, "x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            continue
        break
    events.clear()
    return name if os.getcwd() == folder else path
