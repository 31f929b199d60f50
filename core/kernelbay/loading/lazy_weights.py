"""Parsing a model file without reading its large weights.

Protobuf parses a whole message at once, so it would hold every weight twice: in the file's bytes and in the
message. So the file's wire format is walked here first. Each large `raw_data` field is left out, and the
tensor gets a `segment` field in its place, which says where in the file the data lies.
"""

import os
from collections.abc import Mapping
from typing import IO, NamedTuple

from google.protobuf.message import DecodeError

from kernelbay.graph.weights import LARGE
from kernelbay.limits import MAX_NODES
from kernelbay.loading.protos import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto


class _Search(NamedTuple):
    """Where to look for weights in one type of message."""

    fields: "Mapping[int, _Search | None]"
    """By a field's number, how to search the message in it; or None if the field is a tensor's data."""
    most_fields: int = 100
    """The rest of a message with more is a long list of numbers or text, which protobuf reads faster."""


# The way to initialisers, and to the values of Constant nodes.
_TENSOR = _Search({TensorProto.RAW_DATA_FIELD_NUMBER: None})
_ATTRIBUTE = _Search({AttributeProto.T_FIELD_NUMBER: _TENSOR})
_NODE = _Search({NodeProto.ATTRIBUTE_FIELD_NUMBER: _ATTRIBUTE})
_GRAPH = _Search(
    {GraphProto.INITIALIZER_FIELD_NUMBER: _TENSOR, GraphProto.NODE_FIELD_NUMBER: _NODE}, most_fields=MAX_NODES
)
_MODEL = _Search({ModelProto.GRAPH_FIELD_NUMBER: _GRAPH})

# Protobuf's wire types. A field begins with a key: its number times 8, plus its wire type.
_VARINT = 0
_LENGTH_PREFIXED = 2
_SIZES_OF_FIXED_TYPES = {1: 8, 5: 4}


def parse_without_weights(file: IO[bytes]) -> ModelProto:
    """The model in `file`. Raises protobuf's `DecodeError` for a file that is not a whole message."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    model: ModelProto = ModelProto.FromString(_without_weights(file, end, _MODEL))
    return model


def _without_weights(file: IO[bytes], end: int, search: _Search) -> bytes:
    """The message that lies between the file's position and `end`, with its large weights left out."""
    pieces = []
    field_start = file.tell()
    copied_up_to = field_start  # neighbouring fields that stay as they are get copied in one read
    for _ in range(search.most_fields):
        if field_start == end:
            break
        key = _read_varint(file)
        number, wire_type = divmod(key, 8)
        size = _read_payload_size(file, wire_type)
        payload_start = file.tell()
        field_end = payload_start + size
        if number == 0 or field_end > end:
            raise DecodeError
        if size >= LARGE and number in search.fields:
            inner = search.fields[number]
            if inner is None:
                field = TensorProto(segment={"begin": payload_start, "end": field_end}).SerializeToString()
            else:
                payload = _without_weights(file, field_end, inner)
                field = _varint(key) + _varint(len(payload)) + payload
            file.seek(copied_up_to)
            pieces += [file.read(field_start - copied_up_to), field]
            copied_up_to = field_end
        field_start = file.seek(field_end)
    file.seek(copied_up_to)
    pieces.append(file.read(end - copied_up_to))
    return b"".join(pieces)


def _read_payload_size(file: IO[bytes], wire_type: int) -> int:
    """How many bytes of the field are left after this call. A varint is read whole, so it leaves none."""
    if wire_type == _LENGTH_PREFIXED:
        return _read_varint(file)
    if wire_type == _VARINT:
        _read_varint(file)
        return 0
    if wire_type not in _SIZES_OF_FIXED_TYPES:
        raise DecodeError
    return _SIZES_OF_FIXED_TYPES[wire_type]


def _read_varint(file: IO[bytes]) -> int:
    """A varint holds seven bits in each byte, lowest first. The top bit says that another byte follows."""
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
