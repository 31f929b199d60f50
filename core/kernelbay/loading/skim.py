"""Reading a model file without its large weights.

Protobuf parses a whole message at once, so it would hold every weight twice: in the file's bytes and in the
message. Here a large `raw_data` is skipped, and the tensor's `segment` says where in the file it lies.
"""

import os
from collections.abc import Mapping
from typing import IO, Any

from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from kernelbay.graph.weights import LARGE
from kernelbay.limits import MAX_NODES

# The field numbers that lead to initialisers and to the values of Constant nodes. None marks the data.
_TENSOR = {TensorProto.RAW_DATA_FIELD_NUMBER: None}
_NODE = {NodeProto.ATTRIBUTE_FIELD_NUMBER: {AttributeProto.T_FIELD_NUMBER: _TENSOR}}
_GRAPH = {GraphProto.INITIALIZER_FIELD_NUMBER: _TENSOR, GraphProto.NODE_FIELD_NUMBER: _NODE}
_MODEL = {ModelProto.GRAPH_FIELD_NUMBER: _GRAPH}

# Protobuf's wire types.
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def skimmed(file: IO[bytes]) -> ModelProto:
    """Raises protobuf's `DecodeError` for a file that is not a whole message."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    model: ModelProto = ModelProto.FromString(_message(file, end, _MODEL))
    return model


def _message(file: IO[bytes], end: int, paths: Mapping[int, Any]) -> bytes:
    """The fields from the file's position to `end`."""
    pieces, position = [], file.tell()
    copied = position  # fields that stay as they are get copied in runs
    # Weights are found among few fields. Long lists of numbers or text are left to protobuf, which is faster.
    for _ in range(MAX_NODES if paths is _GRAPH else 100):
        if position == end:
            break
        key = _varint(file)
        size = _field_size(file, key)
        start = file.tell()
        if start + size > end:
            raise DecodeError
        if size >= LARGE and key >> 3 in paths:
            if (inner := paths[key >> 3]) is None:
                field = TensorProto(segment={"begin": start, "end": start + size}).SerializeToString()
            else:
                body = _message(file, start + size, inner)
                field = _encoded(key) + _encoded(len(body)) + body
            file.seek(copied)
            pieces += [file.read(position - copied), field]
            copied = start + size
        position = file.seek(start + size)
    file.seek(copied)
    return b"".join([*pieces, file.read(end - copied)])


def _field_size(file: IO[bytes], key: int) -> int:
    """The bytes of the field that are still unread."""
    number, kind = divmod(key, 8)
    if not number or kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
        raise DecodeError
    if kind in _FIXED_SIZES:
        return _FIXED_SIZES[kind]
    value = _varint(file)
    return value if kind == _SIZED else 0


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
