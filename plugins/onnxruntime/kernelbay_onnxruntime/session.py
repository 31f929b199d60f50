"""One group as a session of ONNX Runtime's."""

import ctypes
import os
import re
from typing import Any
from weakref import WeakSet

from numpy.typing import NDArray

from kernelbay import DTypeError, ShapeError
from kernelbay.subgraphs import Group, to_onnx
from kernelbay_onnxruntime.library import PROVIDER, native, onnxruntime

_LARGE_BYTES = 64 * 1024
"""A smaller constant goes into the model itself, where shape inference can read it."""
_NARROW_TYPE = re.compile(r"bfloat16|float[468]e|int[24]\)")
"""The types that NumPy lacks. ONNX Runtime refuses arrays of some, and gives others out as plain bytes."""
_FATAL_ONLY = 4
"""ONNX Runtime's level of logging. Kernelbay reports what goes wrong, as an error or a warning."""

_sessions: WeakSet[Any] = WeakSet()


def _keep_sessions_for_ever() -> None:
    """A forked child can run its parent's sessions, but freeing one would wait for threads that it lacks."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions_for_ever)


class Session:
    """Its `run` is the function that Kernelbay calls for the group. Threads may call it at once."""

    def __init__(self, group: Group, threads: int) -> None:
        self._outputs = [info.name for info in group.outputs]
        self._maps = [info.name for info in group.inputs if info.kind == "map"]
        self._texts = [info.name for info in group.inputs if info.kind == "tensor" and info.dtype == object]
        inverted = {node.inputs[0] for node in group.nodes if node.op.name == "Inverse"}
        self._square = [info.name for info in group.inputs if info.name in inverted]

        # Large weights go in as arrays, which takes them past protobuf and its limit of 2 GB.
        self._weights = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(array)
            for name, array in group.constants.items()
            if array.nbytes >= _LARGE_BYTES and array.dtype.kind in "biuf" and array.flags.c_contiguous
        }
        options = _options(threads, group.is_whole_model)
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        model = to_onnx(group, without_data=self._weights).SerializeToString()

        # The two flags say that `model` is no file's name, and that it holds no options.
        self._session = native.InferenceSession(options, model, False, False)
        self._session.initialize_session([PROVIDER], [{}], set())
        _sessions.add(self._session)
        for value in (*self._session.inputs_meta, *self._session.outputs_meta):
            if _NARROW_TYPE.search(value.type):
                raise DTypeError(
                    f"ONNX Runtime cannot pass {value.name!r} to NumPy or back: it is a {value.type}"
                )

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        for name in self._square:  # ONNX Runtime's Inverse writes out of bounds on any other shape.
            shape = feeds[name].shape
            if len(shape) < 2 or shape[-1] != shape[-2]:
                raise ShapeError(f"Inverse takes square matrices, and {name!r} has the shape {list(shape)}")
        for name in self._texts:
            try:
                "".join(feeds[name].flat)  # This is the quickest test that all are strings.
            except TypeError:
                feeds = feeds | {name: _decoded(feeds[name])}
        for name in self._maps:  # Kernelbay holds a map's values as arrays, and ONNX Runtime as Python's own.
            feeds = feeds | {name: {key: value.item() for key, value in feeds[name].items()}}
        results: list[Any] = self._session.run(self._outputs, feeds, None)
        return results


def _decoded(texts: NDArray[Any]) -> NDArray[Any]:
    """Kernelbay reads bytes as UTF-8, and ONNX Runtime would take their `repr` for the text."""
    decoded = texts.copy()
    decoded.flat[:] = [text.decode() if isinstance(text, bytes) else text for text in texts.flat]
    return decoded


def _options(threads: int, is_whole_model: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    if not is_whole_model:  # Its threads would otherwise spin on the cores that the next step needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
