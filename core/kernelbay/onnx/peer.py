"""Reaching ONNX Runtime itself, which need not be installed.

A program that has not imported it holds none of its objects and names none of its errors. So nothing but
`replace_onnxruntime` imports it, and the rest of this package looks whether it is there.
"""

import inspect
import sys
from typing import Any

CPU_PROVIDER = "CPUExecutionProvider"


def onnxruntime() -> Any:
    """The package `onnxruntime`, or None if the program has not imported it."""
    return sys.modules.get("onnxruntime")


def native() -> Any:
    """The module in which ONNX Runtime's Python classes look up its C++ ones, or None as above."""
    return sys.modules.get("onnxruntime.capi._pybind_state")


def their_session(source: str | bytes, options: Any = None) -> Any:
    """A session that runs on ONNX Runtime's CPU provider, even while ONNX Runtime is replaced."""
    session_class = onnxruntime().InferenceSession
    initialise = inspect.unwrap(session_class.__init__)
    session = object.__new__(session_class)
    initialise(session, source, options, [CPU_PROVIDER], enable_fallback=False)
    return session
