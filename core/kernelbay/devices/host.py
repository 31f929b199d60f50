"""Facts about this machine's processor."""

import os
import platform
from collections.abc import Iterator
from functools import cache
from math import ceil
from pathlib import Path

_IDENTITY = ("model name", "cpu family", "model", "CPU implementer", "CPU part")


@cache
def processor_name() -> str:
    """The processor's name with its model numbers, since cloud machines share a name across generations."""
    if platform.system() == "Darwin":  # There, `platform.processor()` is "arm" for every chip of Apple's.
        import subprocess

        brand = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        return f"{platform.machine()} {brand.strip()}"
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return f"{platform.machine()} {platform.processor()}"
    first = cpuinfo.read_text().partition("\n\n")[0]
    fields = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.split("\n"))
    }
    return " ".join([platform.machine(), *(fields[key] for key in _IDENTITY if key in fields)])


def allowed_cores() -> int:
    """The cores on which the scheduler may put the calling thread."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores(root: Path = Path("/")) -> int:
    """The allowed cores, or fewer where a cgroup rations their time, as a container's CPU limit does."""
    return min([allowed_cores(), *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """The limits of this process's cgroups and of all above them, in cores, rounded up."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. Inside a container, only the top of the path may exist.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            match " ".join(_text(folder / name) for name in files).split():
                case [quota, period] if quota.isdigit():  # no limit is "max" or -1
                    yield ceil(int(quota) / int(period))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
