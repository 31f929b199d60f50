"""Facts about this machine's processor."""

import os
import platform
from functools import cache
from pathlib import Path

_IDENTITY = ("model name", "cpu family", "model", "CPU implementer", "CPU part")


@cache
def processor_name() -> str:
    """Cloud machines share a marketing name across generations, so the model numbers are included."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return f"{platform.machine()} {platform.processor()}"
    first = cpuinfo.read_text().partition("\n\n")[0]
    fields = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.split("\n"))
    }
    return " ".join([platform.machine(), *(fields[key] for key in _IDENTITY if key in fields)])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
