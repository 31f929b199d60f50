"""`replace_onnxruntime`: making the sessions that a program asks ONNX Runtime for run on Kernelbay."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any, Self

from onnx import ModelProto

from kernelbay._runtime import Runtime
from kernelbay.errors import BackendUnavailable, KernelbayError
from kernelbay.graph.order import all_nodes
from kernelbay.onnx import peer, recording
from kernelbay.onnx.engine import Engine
from kernelbay.onnx.errors import UnsupportedSessionError, like_their_load_error, shared_error
from kernelbay.onnx.handover import Handover, SessionRecord, note_refusal
from kernelbay.onnx.hooks import install_hooks, require_cpu_provider
from kernelbay.onnx.metadata import host_memory_infos
from kernelbay.onnx.settings import settings_for, unmet_requests
from kernelbay.onnx.source import ModelSource
from kernelbay.onnx.stand_ins import SessionStandIn

_RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")
"""How the names begin of the operators that ONNX Runtime's seed reaches."""

_changing = threading.RLock()
_in_force: list["Replacement"] = []
"""From the outermost to the innermost, whose arguments hold."""
_undoing = ExitStack()


class Replacement:
    """What `replace_onnxruntime` returns. It lasts until `undo`, or to the end of a `with` block."""

    def __init__(self, strict: bool, runtime: Runtime | None) -> None:
        self._strict = strict
        self._runtime = runtime
        self.sessions: list[SessionRecord] = []
        """Each session that was made meanwhile, in order, with where it runs now and why."""

    def undo(self) -> None:
        """Leave new sessions to ONNX Runtime again. Those that run on Kernelbay stay there."""
        with _changing:
            if self in _in_force:
                _in_force.remove(self)
                if not _in_force:
                    _undoing.close()

    def __enter__(self) -> Self:
        """Give the replacement itself. The end of the block undoes it."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def replace_onnxruntime(*, strict: bool = False, runtime: Runtime | None = None) -> Replacement:
    """Make each new `onnxruntime.InferenceSession` run on Kernelbay, however it was imported or subclassed.

    A session that Kernelbay cannot serve runs on ONNX Runtime, with one warning that says why. Sessions that
    exist already stay as they are.

    Args:
        strict: Whether to raise an error for such a session instead.
        runtime: The runtime to run on, whatever thread count and precision a session's options give.
    """
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendUnavailable("onnxruntime is not installed, so there is nothing to replace") from error
    replacement = Replacement(strict, runtime)
    with _changing:
        if not _in_force:
            install_hooks()
            recording.start_recording(_undoing)
            session_class = onnxruntime.InferenceSession
            _undoing.callback(setattr, session_class, "__init__", session_class.__init__)
            session_class.__init__ = _replaced_constructor(session_class.__init__)
        _in_force.append(replacement)
    return replacement


def _replaced_constructor(their_constructor: Callable[..., None]) -> Callable[..., None]:
    """ONNX Runtime's constructor, with another step in place of the one that makes the C++ session."""

    @wraps(their_constructor)
    def constructor(
        session: Any, path_or_bytes: Any, *args: Any, runtime: Runtime | None = None, **kwargs: Any
    ) -> None:
        if isinstance(path_or_bytes, ModelProto):
            path_or_bytes = path_or_bytes.SerializeToString()
        replacements = list(_in_force)
        if replacements:  # another thread may just have undone the last one
            session._create_inference_session = partial(_create, session, replacements, runtime)
        try:
            their_constructor(session, path_or_bytes, *args, **kwargs)
        finally:
            vars(session).pop("_create_inference_session", None)

    return constructor


def _create(
    session: Any,
    replacements: list[Replacement],
    runtime: Runtime | None,
    providers: Any,
    provider_options: Any,
    *other_arguments: Any,
) -> None:
    """Give ONNX Runtime's Python session something to run on: Kernelbay if it can, or else its own."""
    innermost = replacements[-1]
    record = SessionRecord(session._model_path)
    refusal = None
    try:
        stand_in = _stand_in_for(session, providers, record, innermost._strict, runtime or innermost._runtime)
    except Exception as error:  # of any class: a fault in Kernelbay must not end the program either
        if innermost._strict:
            session.disable_fallback()  # or ONNX Runtime would print the error and try other providers
            if isinstance(error, KernelbayError):
                raise like_their_load_error(error) from error.__cause__
            raise
        try:
            type(session)._create_inference_session(session, providers, provider_options, *other_arguments)
        except (ValueError, RuntimeError):  # after which ONNX Runtime tries again with other providers
            raise
        except Exception as theirs:
            session.disable_fallback()  # the shared error may be a ValueError, which its own was not
            raise shared_error(error, theirs) from error.__cause__
        refusal = error.with_traceback(None)
    else:
        _attach(session, stand_in)
    for replacement in replacements:
        replacement.sessions.append(record)
    if refusal is not None:
        note_refusal(record, refusal)


def _stand_in_for(
    session: Any, providers: Any, record: SessionRecord, strict: bool, runtime: Runtime | None
) -> SessionStandIn:
    """Load the model. Raises if ONNX Runtime would do something for this session that Kernelbay does not."""
    options = session._sess_options
    require_cpu_provider(providers)
    if requests := unmet_requests(options):
        raise UnsupportedSessionError(f"Kernelbay does not support {' or '.join(requests)}")
    if not providers and hasattr(options, "has_providers") and options.has_providers():
        raise UnsupportedSessionError("its options choose ONNX Runtime's providers")

    source = ModelSource(session._model_path or session._model_bytes)
    settings = settings_for(source, options)
    engine = Engine(source, settings, runtime)
    if recording.is_seeded():
        for node in all_nodes(engine.model.graph):
            if node.op.name.startswith(_RANDOM_OPERATORS):
                raise UnsupportedSessionError(
                    f"`set_seed` does not reach {node.op.name} (node {node.name!r})"
                )
    return SessionStandIn(engine, record, None if strict else Handover(source, options, settings, record))


def _attach(session: Any, stand_in: SessionStandIn) -> None:
    """Set the attributes that ONNX Runtime copies from its C++ session."""
    engine = stand_in.engine
    assert engine
    session._sess = stand_in
    session._sess_options = session._sess_options or peer.onnxruntime().SessionOptions()
    session._inputs_meta = engine.inputs
    session._outputs_meta = engine.outputs
    session._overridable_initializers = engine.overridable_initializers
    session._input_meminfos = host_memory_infos(len(engine.inputs))
    session._output_meminfos = host_memory_infos(len(engine.outputs))
    session._input_epdevices = [None] * len(engine.inputs)
    session._model_meta = engine.model.about
    session._providers = stand_in.get_providers()
    session._provider_options = stand_in.get_provider_options()
    session._fallback_providers = stand_in.get_providers()
    session._profiling_start_time_ns = engine.profiling_start_time_ns
