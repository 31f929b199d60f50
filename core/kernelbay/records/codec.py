"""A kernel's settings (a `PerfRecord`) as JSON and back, through the constructors that plugins register.

A record becomes `{"type": its registered name, "fields": {...}}`, and a tuple becomes an array. What JSON
lacks is wrapped in an object of one key: `{"float": "inf"}`, `{"list": [...]}` or `{"dict": [pairs]}`.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from math import isfinite
from typing import Any, TypeAlias, TypedDict

import numpy as np

from kernelbay.errors import PluginError
from kernelbay.kernels.record import PerfRecord

Constructors: TypeAlias = Mapping[str, Callable[..., PerfRecord]]
"""The registered types of record, by name."""

_UNWRAP: dict[str, Callable[[Any], object]] = {"float": float, "list": list, "dict": dict}


class EncodedRecord(TypedDict):
    type: str
    fields: dict[str, Any]


def encode(record: PerfRecord, constructors: Constructors) -> EncodedRecord:
    """Raises a `PluginError` if the record's type is not registered, or a field cannot be stored."""
    settings = {field.name: getattr(record, field.name) for field in fields(record) if field.init}
    seconds = settings.pop("seconds")
    encoded = {name: _encode_value(value, constructors) for name, value in settings.items()}
    if seconds is not None:
        encoded["seconds"] = _encode_value(seconds, constructors)
    return {"type": _type_name(record, settings, constructors), "fields": encoded}


def encode_if_possible(record: PerfRecord, constructors: Constructors) -> EncodedRecord | None:
    """The encoded record, or None if it cannot be stored."""
    try:
        return encode(record, constructors)
    except PluginError:
        return None


def decode(encoded: EncodedRecord, constructors: Constructors) -> PerfRecord | None:
    """The record, or None if its type is not installed or no longer takes these fields."""
    try:
        record: PerfRecord = _decode_value(encoded, constructors)
    except Exception:  # A plugin's constructor may refuse stale fields in any way.
        return None
    return record


def is_encoding_of(encoded: EncodedRecord | None, record: PerfRecord, constructors: Constructors) -> bool:
    """Whether `encoded` stands for the settings of `record`. None stands for any that cannot be stored."""
    # Each test finds matches that the other misses. A record that holds NaN is not equal to its decoded
    # copy, and two records that are equal may differ in a field that takes no part in comparing.
    if encode_if_possible(record, constructors) == encoded:
        return True
    decoded = None if encoded is None else decode(encoded, constructors)
    try:
        return decoded is not None and decoded == record
    except ValueError:  # The record holds a NumPy array, so it is not one that was stored.
        return False


def delegates_in(encoded: EncodedRecord | None) -> set[str]:
    """The delegates that an encoded record names, at any depth, in a field called `implementation`."""
    names = set()
    pending: list[object] = [encoded]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if isinstance(value.get("implementation"), str):
                names.add(value["implementation"])
    return names


def describe(encoded: object) -> str:
    """An encoded record or field as text for a table, such as "mr=6 kc=768". The base record gives ""."""
    if encoded is None:
        return ""
    if isinstance(encoded, list):
        return f"({', '.join(map(describe, encoded))})"
    if not isinstance(encoded, dict):
        return str(encoded)
    settings = encoded.get("fields")
    if not isinstance(settings, dict):  # It is a wrapped value.
        return " ".join(map(describe, encoded.values()))
    parts = []
    for name, value in settings.items():
        if isinstance(value, dict) and "fields" in value:  # A nested record's fields stand beside these.
            parts.append(describe(value))
        elif name != "seconds":
            parts.append(f"{name}={describe(value)}")
    return " ".join(part for part in parts if part)


def _type_name(record: PerfRecord, settings: dict[str, Any], constructors: Constructors) -> str:
    for name, constructor in constructors.items():
        if constructor is type(record):
            return name
    # A plugin may register a function in place of the class. Only calling it shows what it makes.
    for name, constructor in constructors.items():
        try:
            if not isinstance(constructor, type) and constructor(**settings) == record:
                return name
        except Exception:  # It makes records of another type.
            continue
    raise PluginError(f"{type(record).__name__} is not registered through kernelbay_perf_records")


def _encode_value(value: object, constructors: Constructors) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PerfRecord):
        return encode(value, constructors)
    if isinstance(value, float) and not isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple):
        return [_encode_value(element, constructors) for element in value]
    if isinstance(value, list):
        return {"list": _encode_value(tuple(value), constructors)}
    if isinstance(value, dict):
        return {"dict": _encode_value(tuple(value.items()), constructors)}
    raise PluginError(f"a perf record holds numbers, strings, tuples and records, not {value!r}")


def _decode_value(encoded: object, constructors: Constructors) -> Any:
    if isinstance(encoded, list):
        return tuple(_decode_value(element, constructors) for element in encoded)
    if not isinstance(encoded, dict):
        return encoded
    if "type" not in encoded:
        [(kind, wrapped)] = encoded.items()
        return _UNWRAP[kind](_decode_value(wrapped, constructors))
    settings = {name: _decode_value(value, constructors) for name, value in encoded["fields"].items()}
    seconds = settings.pop("seconds", None)
    record = constructors[encoded["type"]](**settings)
    return record if seconds is None else replace(record, seconds=seconds)
