"""ONNX models: reading them, and standing in for ONNX Runtime.

The names here are public. They are imported on first use, since they stand on `Model`, and `Model` on
this package's loader.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelbay.onnx.backend import Backend
    from kernelbay.onnx.replace import replace_onnxruntime
    from kernelbay.onnx.session import InferenceSession, SessionOptions

__all__ = ["Backend", "InferenceSession", "SessionOptions", "replace_onnxruntime"]
_HOMES = {
    "Backend": "backend",
    "InferenceSession": "session",
    "SessionOptions": "session",
    "replace_onnxruntime": "replace",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
