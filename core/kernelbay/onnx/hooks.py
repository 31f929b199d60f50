"""The changes to ONNX Runtime's Python classes that a session on Kernelbay needs for as long as it lives.

Such a session outlives the replacement, so these are never undone. They leave other sessions as they were.
"""

import threading
from collections.abc import Sequence
from functools import wraps
from typing import Any

from kernelbay.errors import ArgumentError
from kernelbay.onnx import peer
from kernelbay.onnx.errors import UnsupportedSessionError
from kernelbay.onnx.handover import note_refusal
from kernelbay.onnx.stand_ins import BindingStandIn, SessionStandIn

# Azure's provider only adds operators that call a server, and the CPU's runs everything else beside it.
_PROVIDERS_THAT_LEAVE_IT_TO_THE_CPU = ("AzureExecutionProvider",)

_installing = threading.Lock()
_is_installed = False


def install_hooks() -> None:
    """Install the hooks, if ONNX Runtime is imported and does not have them yet."""
    global _is_installed
    with _installing:
        if peer.onnxruntime() is not None and not _is_installed:
            _is_installed = True
            _hook_bindings()
            _hook_sessions()


def stand_in_of(session: object) -> SessionStandIn | None:
    """What runs one of ONNX Runtime's Python sessions, unless that is ONNX Runtime's own C++ session."""
    inner = getattr(session, "__dict__", {}).get("_sess")
    return inner if isinstance(inner, SessionStandIn) else None


def require_cpu_provider(providers: Sequence[Any] | None) -> None:
    """Raise if ONNX Runtime has a provider that the caller prefers to the CPU."""
    available = peer.onnxruntime().get_available_providers()
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) else provider
        if name == peer.CPU_PROVIDER:
            return
        if name in available and name not in _PROVIDERS_THAT_LEAVE_IT_TO_THE_CPU:
            raise UnsupportedSessionError(f"it asks for {name}, which ONNX Runtime has")


def _hook_bindings() -> None:
    """Make `onnxruntime.IOBinding(session)` work for a session on Kernelbay."""
    their_class = peer.native().SessionIOBinding

    def session_io_binding(session: Any) -> Any:
        return BindingStandIn(session) if isinstance(session, SessionStandIn) else their_class(session)

    peer.native().SessionIOBinding = session_io_binding


def _hook_sessions() -> None:
    session_class = peer.onnxruntime().InferenceSession
    their_reset, their_validate = session_class._reset_session, session_class._validate_input

    @wraps(their_reset)
    def reset_session(session: Any, providers: Any, provider_options: Any) -> None:
        """`set_providers` calls this to make the C++ session anew."""
        stand_in = stand_in_of(session)
        if stand_in is None or stand_in.engine is None:
            their_reset(session, providers, provider_options)
            return
        try:
            require_cpu_provider(providers)
        except UnsupportedSessionError as refusal:
            if stand_in.handover is None:
                raise
            their_reset(session, providers, provider_options)
            note_refusal(stand_in.record, refusal)

    @wraps(their_validate)
    def validate_input(session: Any, names: Sequence[str]) -> None:
        """A missing feed is the one fault that ONNX Runtime finds in Python, before the stand-in sees it."""
        try:
            their_validate(session, names)
        except ValueError as error:
            if stand_in_of(session) is None:
                raise
            raise ArgumentError(*error.args) from None

    def missing_attribute(session: Any, name: str) -> Any:
        """A session on Kernelbay has a `model` and a `runtime`, unless a subclass has its own."""
        stand_in = stand_in_of(session)
        if stand_in and stand_in.engine and name in ("model", "runtime"):
            return stand_in.engine.model if name == "model" else stand_in.engine.model.runtime
        # A subclass may have a further base with such a method. Without one, the usual error is raised.
        if next_in_line := getattr(super(session_class, session), "__getattr__", None):
            return next_in_line(name)
        return object.__getattribute__(session, name)

    session_class._reset_session = reset_session
    session_class._validate_input = validate_input
    session_class.__getattr__ = missing_attribute
