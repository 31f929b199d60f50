"""Where a session's model came from, for the times that it is read again."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, TensorProto

from kernelbay.errors import ModelError
from kernelbay.loading.files import opened_model

SMALL_FILE = 4 << 20
"""A file of up to this many bytes is kept in memory, in case the program removes or rewrites it."""


class ModelSource:
    """A path, bytes or a ModelProto.

    The model is read again to infer its outputs' shapes and to move a session to ONNX Runtime. By then the
    path may lead to another model, which must never be taken for this one.
    """

    def __init__(self, given: Any) -> None:
        self.given = given
        self.path = os.fsdecode(given) if isinstance(given, str | os.PathLike) else None
        self._contents = given if self.path is None else None
        self._absolute_path = "" if self.path is None else os.path.abspath(self.path)
        self._stamp = _stamp_of(self._absolute_path)
        with suppress(OSError):  # loading gives the error, in better words
            if os.path.isfile(self._absolute_path) and os.path.getsize(self._absolute_path) <= SMALL_FILE:
                self._contents = Path(self._absolute_path).read_bytes()

    def __str__(self) -> str:
        return "the model in memory" if self.path is None else repr(self.path)

    @property
    def is_ort_format(self) -> bool:
        """Whether it is in ONNX Runtime's own format, which shows in the suffix or in the first bytes."""
        if self.path is not None:
            return self.path.lower().endswith(".ort")
        return isinstance(self.given, bytes) and self.given[4:8] == b"ORTM"

    def outline(self) -> ModelProto:
        """The model without the data of its large weights. The caller must not change it."""
        if self.path is None or self._is_unchanged():
            source = self._absolute_path or self.given
        else:
            source = self._kept_contents()
        with opened_model(source) as (model, _):
            return model

    def for_onnxruntime(self) -> str | bytes:
        """The path or the bytes from which ONNX Runtime loads the same model."""
        if self.path is None:
            return bytes(self.given)
        if self._contents is not None and not external_tensors(ModelProto.FromString(self._contents).graph):
            return bytes(self._contents)
        if not self._is_unchanged():
            raise self._changed()
        return self._absolute_path

    def _is_unchanged(self) -> bool:
        return _stamp_of(self._absolute_path) == self._stamp

    def _kept_contents(self) -> bytes:
        if self._contents is None:
            raise self._changed()
        return bytes(self._contents)

    def _changed(self) -> ModelError:
        return ModelError(f"{self} has changed or gone since the session was made")


def _stamp_of(path: str) -> tuple[int, int, int] | None:
    """What tells one version of a file from the next, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def stored_tensors(graph: GraphProto) -> Iterator[tuple[str, TensorProto | None]]:
    """The initialisers of a graph and its subgraphs, by name. ONNX Runtime counts Constant nodes among them.

    A value that is not written as a dense tensor comes as None.
    """
    for tensor in graph.initializer:
        yield tensor.name, tensor
    for sparse in graph.sparse_initializer:
        yield sparse.values.name, None
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and node.output:
                yield node.output[0], attribute.t if attribute.HasField("t") else None
            elif attribute.HasField("g"):
                yield from stored_tensors(attribute.g)


def external_tensors(graph: GraphProto) -> dict[str, TensorProto]:
    """The tensors whose data lies in other files, by name."""
    return {
        name: tensor
        for name, tensor in stored_tensors(graph)
        if tensor is not None and tensor.data_location == TensorProto.EXTERNAL
    }
