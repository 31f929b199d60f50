"""What one tuning found, as plain data that needs no plugin to be read, kept or moved."""

import json
from math import isfinite
from typing import Any, NamedTuple

from kernelbay.errors import ArgumentError

KERNELS = "kernel"
"""The topic of a result that ranks kernels. Any other names a verdict."""
NEAR_TIE = 0.05
"""A challenger must be this much faster than the default, and by more than their spreads."""


class Measurement(NamedTuple):
    """One kernel with one configuration."""

    subject: str
    """The kernel's id, or a verdict's answer."""
    versions: dict[str, str]
    """Of each backend that took part. The measurement holds while they all do."""
    record: dict[str, Any] | None = None
    default: bool = False
    """These settings are the first that the kernel proposed."""
    seconds: float | None = None
    """The median; None if it was not timed."""
    spread: float | None = None
    """Half the distance between the quartiles, in seconds."""
    error: float | None = None
    fault: str | None = None
    rules_out: str | None = None
    """What the fault excludes from now on: the "kernel", the "delegate" or only these "settings"."""

    @property
    def time(self) -> str:
        """With its spread, for a table."""
        from kernelbay.tables import duration

        return f"{duration(self.seconds)} ± {(self.spread or 0) / self.seconds:.1%}" if self.seconds else ""

    def outcome(self, winner: "Measurement | None") -> str:
        """Why it lost."""
        if self.fault:
            return f"wrong: {self.fault}"
        if self.seconds is None:
            return "not tried: the time ran out"
        if winner is None or not winner.seconds:
            return "not chosen"
        if self.seconds > winner.seconds * (1 + NEAR_TIE):
            return f"slower: {self.seconds / winner.seconds:.2f}× the time"
        if self.seconds < winner.seconds * (1 - NEAR_TIE):
            return "not reliably faster, or not proposed for this exact call"
        return "a near tie, which goes to the default" if winner.default else "a near tie"


class TuningResult(NamedTuple):
    topic: str
    call: str
    """The signature of the calls that it is for."""
    device: str
    hardware: str
    threads: int
    created: float
    measurements: tuple[Measurement, ...]
    """In order of preference."""

    @property
    def operator(self) -> str:
        """The operator's qualified name, with which a signature begins."""
        return self.call.partition("(")[0]

    @property
    def identity(self) -> str:
        """Equal where one result repeats another, and so replaces it."""
        variants = [
            json.dumps([found.subject, found.record, found.fault is None] * (self.topic == KERNELS))
            + json.dumps(found.versions, sort_keys=True)
            for found in self.measurements
        ]
        return json.dumps([*self[:5], sorted(variants)])

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"measurements": [found._asdict() for found in self.measurements]}

    @classmethod
    def from_json(cls, given: Any) -> "TuningResult":
        """Raises an `ArgumentError` that names the field at fault."""
        fields = _checked(given, _RESULT, cls._fields)
        measurements = tuple(map(_measurement, fields.pop("measurements")))
        if not measurements:
            raise ArgumentError("'measurements' is empty")
        return cls(**fields, measurements=measurements)


_NUMBER, _NONE = (float, int), type(None)
_RESULT = {
    **dict.fromkeys(("topic", "call", "device", "hardware"), (str,)),
    **{"threads": (int,), "created": _NUMBER, "measurements": (list,)},
}
_MEASUREMENT = {
    **{"subject": (str,), "versions": (dict,), "record": (dict, _NONE), "default": (bool,)},
    **dict.fromkeys(("seconds", "spread", "error"), (*_NUMBER, _NONE)),
    **dict.fromkeys(("fault", "rules_out"), (str, _NONE)),
}


def _measurement(given: Any) -> Measurement:
    found = Measurement(**_checked(given, _MEASUREMENT, ("subject", "versions")))
    if not found.versions or not all(type(version) is str for version in found.versions.values()):
        raise ArgumentError(f"'versions' takes a string for each backend, got {found.versions!r}")
    if found.rules_out not in (None, "kernel", "delegate", "settings"):
        raise ArgumentError(f"'rules_out' takes kernel, delegate or settings, got {found.rules_out!r}")
    if found.record is not None and {key: type(value) for key, value in found.record.items()} != _RECORD:
        raise ArgumentError(f"'record' takes a 'type' and its 'fields', got {found.record!r}")
    return found


_RECORD = {"type": str, "fields": dict}


def _checked(given: Any, kinds: dict[str, Any], required: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ArgumentError(f"expected an object, got {given!r}")
    for name in required:
        if name not in given:
            raise ArgumentError(f"{name!r} is missing")
    for name, value in given.items():
        if name not in kinds:
            raise ArgumentError(f"{name!r} is not a field")
        if type(value) not in kinds[name]:
            raise ArgumentError(f"{name!r} takes a {kinds[name][0].__name__}, got {value!r}")
        if type(value) in _NUMBER and not (0 <= value < 2**63 and isfinite(value)):
            raise ArgumentError(f"{name!r} takes a finite number from 0 up, got {value!r}")
    return dict(given)
