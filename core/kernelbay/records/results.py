"""The schema of what one tuning found: plain data that needs no plugin to be read, kept or moved.

The same classes check a result before it is written and after it is read, so whatever is written reads back.
"""

import json
import sys
from collections.abc import Hashable
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from kernelbay.errors import ArgumentError
from kernelbay.kernels.ids import KernelId
from kernelbay.records.codec import EncodedRecord
from kernelbay.records.signature import KERNELS

NEAR_TIE = 0.05
"""A challenger must be this much faster than the default, and by more than their spreads."""

Quantity: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
"""A finite number from 0 up."""
FaultScope: TypeAlias = Literal["kernel", "delegate", "settings"]


class Measurement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The check and the timing of one kernel with one choice of settings."""

    subject: str
    """The kernel's id. In a verdict, the answer."""
    versions: Annotated[dict[str, str], msgspec.Meta(min_length=1)]
    """The version of each backend that took part. The measurement holds until one of them changes."""
    record: EncodedRecord | None = None
    """The settings; None if they cannot be stored."""
    default: bool = False
    """Whether these settings are the first that the kernel proposed."""
    seconds: Quantity | None = None
    """The median time; None if the kernel was not timed."""
    spread: Quantity | None = None
    """Half the distance between the quartiles of the times, in seconds."""
    error: Quantity | None = None
    """The largest relative difference from the reference; None if there is no such number."""
    fault: str | None = None
    """What the kernel did wrong."""
    rules_out: FaultScope | None = None
    """What the fault excludes from now on: the whole kernel, its delegate, or only these settings."""

    def __post_init__(self) -> None:
        if self.rules_out is not None:
            KernelId.parse(self.subject)  # msgspec reports its `ValueError` as it does its own.
            if not self.fault:
                raise ValueError("`rules_out` needs a `fault`")

    def as_json(self) -> dict[str, Any]:
        """Return the measurement as plain values."""
        return msgspec.structs.asdict(self)

    @property
    def time(self) -> str:
        """The time with its spread, for a table."""
        from kernelbay.tables import duration

        if not self.seconds:
            return ""
        relative_spread = (self.spread or 0) / self.seconds
        return f"{duration(self.seconds)} ± {relative_spread:.1%}"

    def outcome(self, winner: "Measurement | None") -> str:
        """Why this lost to `winner`, for a table."""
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


class TuningResult(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What one tuning found for one kind of call on one machine. The manual calls it a perf record."""

    topic: str
    """`KERNELS` for a ranking of kernels. Any other topic is a question to which this is the verdict."""
    call: str
    """The signature of the calls that the result is for."""
    device: str
    hardware: str
    threads: Annotated[int, msgspec.Meta(ge=1)]
    created: Quantity
    """Seconds since the Unix epoch."""
    measurements: Annotated[tuple[Measurement, ...], msgspec.Meta(min_length=1)]
    """The winner first, and then the others in order of preference."""

    @property
    def operator(self) -> str:
        """The operator's qualified name, with which a signature begins."""
        return self.call.partition("(")[0]

    @property
    def identity(self) -> Hashable:
        """A key that two results share when one is a repeat of the other, so that only the newer is kept."""
        compared: set[Hashable] = set()
        for measurement in self.measurements:
            versions = frozenset(measurement.versions.items())
            if self.topic == KERNELS:
                settings = json.dumps(measurement.record, sort_keys=True)
                compared.add((versions, (measurement.subject, settings, measurement.fault is None)))
            else:  # A new verdict replaces the old one, whichever answer it gives.
                compared.add((versions, ()))
        return self.topic, self.call, self.device, self.hardware, self.threads, frozenset(compared)

    def as_json(self) -> dict[str, Any]:
        measurements = [measurement.as_json() for measurement in self.measurements]
        return msgspec.structs.asdict(self) | {"measurements": measurements}

    @classmethod
    def from_json(cls, given: object) -> "TuningResult":
        """Check parsed JSON against the schema. Raises an `ArgumentError` that names the field at fault."""
        try:
            return msgspec.convert(given, cls)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ArgumentError(str(error)) from None

    # The text is handled by `json`, because msgspec refuses the lone surrogates that a kernel's error
    # message has when it quotes a file name that is not UTF-8.

    def to_text(self) -> str:
        return json.dumps(self.as_json())

    @classmethod
    def from_text(cls, text: str | bytes) -> "TuningResult":
        """Raises an `ArgumentError` unless `text` is JSON that fits the schema."""
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"not JSON: {error}") from None
        return cls.from_json(parsed)
