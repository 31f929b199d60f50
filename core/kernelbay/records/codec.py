"""Perf records as JSON and back, through the constructors that plugins register."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from math import isfinite
from typing import Any, TypeAlias

import numpy as np

from kernelbay.errors import PluginError
from kernelbay.kernels.record import PerfRecord

Constructors: TypeAlias = Mapping[str, Callable[..., PerfRecord]]


def encode(record: PerfRecord, constructors: Constructors) -> dict[str, Any]:
    """Raises a `PluginError` if the record's type is not registered, or a field cannot be stored."""
    settings = {field.name: getattr(record, field.name) for field in fields(record) if field.init}
    seconds = settings.pop("seconds")
    stored = {name: _encode(value, constructors) for name, value in settings.items()}
    timing = {} if seconds is None else {"seconds": float(seconds)}
    return {"type": _type_name(record, settings, constructors), "fields": stored | timing}


def decode(stored: Mapping[str, Any], constructors: Constructors) -> PerfRecord | None:
    """None if the type is not installed, or no longer takes these fields."""
    try:
        record: PerfRecord = _decode(stored, constructors)
    except Exception:  # a plugin's constructor may refuse stale fields in any way
        return None
    return record


def delegates_in(stored: Any) -> set[str]:
    """The delegates that an encoded record names, at any depth, in a field called `implementation`."""
    if isinstance(stored, list):
        return set().union(*map(delegates_in, stored))
    if not isinstance(stored, dict):
        return set()
    named = stored.get("implementation")
    return delegates_in(list(stored.values())) | ({named} if isinstance(named, str) else set())


def describe(stored: Any) -> str:
    """An encoded record, for a table. The base record has nothing to show."""
    if isinstance(stored, list):
        return f"({', '.join(map(describe, stored))})"
    if not isinstance(stored, dict):
        return "" if stored is None else str(stored)
    settings = stored.get("fields")
    if not isinstance(settings, dict):
        return " ".join(map(describe, stored.values()))
    parts = [
        describe(value) if isinstance(value, dict) and "fields" in value else f"{name}={describe(value)}"
        for name, value in settings.items()
        if name != "seconds"
    ]
    return " ".join(filter(None, parts))


def _type_name(record: PerfRecord, settings: dict[str, Any], constructors: Constructors) -> str:
    for name, constructor in constructors.items():
        if constructor is type(record):
            return name
    for name, constructor in constructors.items():
        try:
            if not isinstance(constructor, type) and constructor(**settings) == record:
                return name
        except Exception:  # it makes records of another type
            continue
    raise PluginError(f"{type(record).__name__} is not registered through kernelbay_perf_records")


def _encode(value: Any, constructors: Constructors) -> Any:
    """A JSON array stands for a tuple. Whatever else JSON lacks is wrapped in an object."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PerfRecord):
        return encode(value, constructors)
    if isinstance(value, float) and not isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple):
        return [_encode(element, constructors) for element in value]
    if isinstance(value, list | dict):
        elements = value.items() if isinstance(value, dict) else value
        return {"dict" if isinstance(value, dict) else "list": _encode(tuple(elements), constructors)}
    raise PluginError(f"a perf record holds numbers, strings, tuples and records, not {value!r}")


_WRAPPED: dict[str, Callable[[Any], Any]] = {"float": float, "list": list, "dict": dict}


def _decode(stored: Any, constructors: Constructors) -> Any:
    if isinstance(stored, list):
        return tuple(_decode(element, constructors) for element in stored)
    if not isinstance(stored, dict):
        return stored
    if "type" not in stored:
        ((kind, inner),) = stored.items()
        return _WRAPPED[kind](_decode(inner, constructors))
    settings = {name: _decode(value, constructors) for name, value in stored["fields"].items()}
    seconds = settings.pop("seconds", None)
    record = constructors[stored["type"]](**settings)
    return record if seconds is None else replace(record, seconds=seconds)
