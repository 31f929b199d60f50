"""Making libraries that import ONNX Runtime build Kernelbay's session."""

import sys
from contextlib import ExitStack
from types import ModuleType

from kernelbay.errors import BackendUnavailable
from kernelbay.onnx.session import InferenceSession


class Replacement(ExitStack):
    """Lasts until `undo`, or to the end of a `with` block."""

    def undo(self) -> None:
        self.close()


def replace_onnxruntime() -> Replacement:
    """Make `onnxruntime.InferenceSession` Kernelbay's, also in modules that have imported it by name.

    Sessions that exist already stay as they are.
    """
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendUnavailable("onnxruntime is not installed, so there is nothing to replace") from error
    replacement, theirs = Replacement(), onnxruntime.InferenceSession
    if not issubclass(theirs, InferenceSession):
        # A class of its own, so that undoing leaves alone those who imported Kernelbay's by choice.
        ours = type("InferenceSession", (InferenceSession,), {"__module__": InferenceSession.__module__})
        _rebind(theirs, ours)
        replacement.callback(_rebind, ours, theirs)
    return replacement


def _rebind(old: type, new: type) -> None:
    for name, module in list(sys.modules.items()):
        # ONNX Runtime's own inner modules keep their class, which its existing sessions may look up.
        if issubclass(type(module), ModuleType) and not name.startswith("onnxruntime.capi"):
            namespace = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            for key in [key for key, value in list(namespace.items()) if value is old]:
                namespace[key] = new
