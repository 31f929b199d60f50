"""Leaving a session to ONNX Runtime, or moving it there, when Kernelbay cannot serve it."""

import re
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from kernelbay.bounded import remember
from kernelbay.errors import KernelbayError, KernelbayWarning, OutOfRangeError, ShapeError
from kernelbay.onnx import peer
from kernelbay.onnx.errors import UnsupportedSessionError, also, like_their_run_error, shared_error
from kernelbay.onnx.settings import Settings, settings_for
from kernelbay.onnx.source import ModelSource

Result = TypeVar("Result")


@dataclass
class SessionRecord:
    """Where one session runs that was made while ONNX Runtime was replaced. It does not keep the session."""

    path: str | None
    """The model's file, or None for a model that was given as bytes."""
    runs_on: Literal["kernelbay", "onnxruntime"] = "kernelbay"
    """The runtime that serves it now. A session may move to ONNX Runtime during a run."""
    reason: str = ""
    """Why Kernelbay does not serve it."""


def note_refusal(record: SessionRecord, refusal: Exception) -> None:
    """Record that a session now runs on ONNX Runtime, and give its one warning."""
    record.runs_on = "onnxruntime"
    record.reason = str(refusal) if isinstance(refusal, KernelbayError) else repr(refusal)
    model = "a model in memory" if record.path is None else repr(record.path)
    message = f"the session for {model} runs on ONNX Runtime, not on Kernelbay: {record.reason}"
    warnings.warn(message, KernelbayWarning, stacklevel=_depth_of_the_caller())


class Handover:
    """Gives ONNX Runtime a call that failed on Kernelbay. If it succeeds there, the session moves."""

    def __init__(self, source: ModelSource, options: Any, settings: Settings, record: SessionRecord) -> None:
        self.session: Any = None
        """ONNX Runtime's C++ session, once the move is made."""
        self._source = source
        self._options = options
        self._replaced = _replaced_by(settings)
        self._record = record
        self._lock = threading.Lock()
        self._shared_faults: dict[str, type[Exception]] = {}
        """The class that ONNX Runtime raised, for each kind of bad data that it refused too."""

    def retry(self, error: Exception, call: Callable[[Any], Result]) -> Result:
        """The result of `call` on ONNX Runtime. If it fails there too, the session does not move."""
        # A server that is sent bad data over and over must not load the model again for each request.
        fault = re.sub(r"-?\d+(?=[^']*$)", "#", str(error))
        if fault in self._shared_faults:
            raise also(error, self._shared_faults[fault])
        with self._lock:
            try:
                session = self.session or self._their_session()
            except Exception as obstacle:
                if not isinstance(error, KernelbayError):
                    raise error from obstacle
                message = f"{error}\nONNX Runtime cannot take the session over: {obstacle}"
                raise also(like_their_run_error(error), message=message) from error.__cause__
            try:
                result = call(session)
            except Exception as theirs:
                if isinstance(error, ShapeError | OutOfRangeError):
                    remember(self._shared_faults, fault, type(theirs), 256)
                raise shared_error(error, theirs) from error.__cause__
            is_first, self.session = self.session is None, session
        if is_first:
            note_refusal(self._record, error)
        return result

    def _their_session(self) -> Any:
        # ONNX Runtime copies the options when a session is made, and so a program may go on adding to them.
        if _replaced_by(settings_for(self._source, self._options)) != self._replaced:
            raise UnsupportedSessionError("its options have changed since it was made")
        return peer.their_session(self._source.for_onnxruntime(), self._options)._sess


def _replaced_by(settings: Settings) -> tuple[set[str], dict[str, dict[int, int]]]:
    return set(settings.initializers), settings.input_sizes


def _depth_of_the_caller() -> int:
    """The `stacklevel`, for the function that asks, of the first frame outside both runtimes."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("kernelbay.", "onnxruntime.")):
        depth, frame = depth + 1, frame.f_back
    return depth
