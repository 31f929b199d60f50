"""Errors that an `except` clause catches whether it names Kernelbay's class or ONNX Runtime's.

ONNX Runtime's classes exist only once it is imported, so those that derive from both are made on demand.
"""

from functools import cache
from typing import Any

from kernelbay.errors import KernelbayError, ModelError, NoKernelError, UnknownOperatorError
from kernelbay.onnx import peer


class UnsupportedSessionError(KernelbayError, RuntimeError):
    """A session, or a call of one, asks for something that only ONNX Runtime can do."""


class Definite(Exception):
    """Marks an error that ONNX Runtime is sure to raise too, so that it need not be tried."""


def also(error: Exception, *classes: type[BaseException], message: str | None = None) -> Exception:
    """A copy of `error` that is an instance of `classes` as well."""
    bases: tuple[type, ...] = getattr(type(error), "joined_classes", (type(error),))
    bases += tuple(added for added in classes if not isinstance(error, added))
    copy = _joined_error(bases, error.args if message is None else (message,))
    copy.__cause__ = error.__cause__
    copy.__suppress_context__ = True
    return copy.with_traceback(error.__traceback__)


def definite(error: Exception, their_name: str) -> Exception:
    """`error`, for a call that ONNX Runtime refuses with its class of that name."""
    return also(error, Definite, *_their_classes(their_name))


def like_their_load_error(error: KernelbayError) -> Exception:
    """`error`, as each class that ONNX Runtime raises for a model with such a fault."""
    if isinstance(error.__cause__, FileNotFoundError):
        return also(error, *_their_classes("NoSuchFile"))
    if isinstance(error, ModelError):
        return also(error, *_their_classes("InvalidProtobuf", "InvalidGraph", "InvalidArgument", "Fail"))
    return also(error, *_their_classes("InvalidGraph", "NotImplemented", "InvalidArgument", "Fail"))


def like_their_run_error(error: KernelbayError) -> Exception:
    """`error`, as each class that ONNX Runtime raises for such a fault; its operators differ in that."""
    if isinstance(error, Definite):
        return also(error)
    if isinstance(error, NoKernelError | UnknownOperatorError | UnsupportedSessionError):
        return also(error, *_their_classes("NotImplemented", "Fail"))
    return also(error, *_their_classes("InvalidArgument", "RuntimeException", "Fail"))


def shared_error(ours: Exception, theirs: Exception) -> Exception:
    """The one error for something that both runtimes have refused. Its message holds both of theirs."""
    is_plain = type(theirs) in (RuntimeError, TypeError, ValueError)
    is_theirs = type(theirs).__module__.startswith("onnxruntime.")
    if not isinstance(ours, KernelbayError) or not (is_plain or is_theirs):
        return theirs
    return also(ours, type(theirs), message=f"{ours}\nONNX Runtime refuses it too: {theirs}")


def _their_classes(*names: str) -> list[type[BaseException]]:
    native = peer.native()
    return [] if native is None else [getattr(native, name) for name in names]


def _joined_error(bases: tuple[type, ...], args: tuple[Any, ...]) -> Exception:
    return _joined_class(bases)(*args)


@cache
def _joined_class(bases: tuple[type, ...]) -> type[Exception]:
    """The class that derives from all of `bases`, and that bears the first one's name."""

    def reduce(error: Exception) -> tuple[Any, ...]:
        # Pickle cannot find this class by its name, and errors do travel between processes.
        return _joined_error, (bases, error.args)

    members = {"__module__": bases[0].__module__, "__reduce__": reduce, "joined_classes": bases}
    return type(bases[0].__name__, bases, members)
