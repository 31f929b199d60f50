"""Perf records: a kernel's configuration, with the time that it took."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PerfRecord:
    """The record of a kernel with no settings.

    A kernel with settings subclasses it as a frozen dataclass, and its plugin registers the subclass
    through `kernelbay_perf_records`. Two records are equal when their settings are.
    """

    seconds: float | None = field(default=None, compare=False, kw_only=True)
    """The time that a tuning measured with these settings, if there was one."""
