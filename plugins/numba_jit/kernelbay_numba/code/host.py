"""This machine's processor and its level. On most systems they are found without llvmlite's slow import."""

import os
import platform
import sys
from functools import cache
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__ as _numpys_features

from kernelbay import BackendUnavailable, KernelError
from kernelbay_numba.code.locks import using_linker
from kernelbay_numba.levels import LEVELS, Level

_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_FIRST_ZEN_FAMILY = 23

# Linux's names of the features whose names in LLVM differ.
_LINUX_NAMES = {
    "sse3": "pni",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
}

# Switching off an x86 feature switches off every feature that builds on it. These are the ones that
# levels have, each with those that it directly builds on.
_BUILDS_ON = {
    "avx512vnni": ("avx512f",),
    "avx512bw": ("avx512f",),
    "avx512vl": ("avx512f",),
    "avx512f": ("avx2", "fma", "f16c"),
    "avxvnni": ("avx2",),
    "avx2": ("avx",),
    "fma": ("avx",),
    "f16c": ("avx",),
    "avx": ("sse4.2",),
    "sse4.2": ("sse4.1",),
    "sse4.1": ("ssse3",),
    "ssse3": ("sse3",),
}


class Host(NamedTuple):
    """A processor, with its features as LLVM names them. One that is in neither set may be implied."""

    is_zen: bool
    present: frozenset[str]
    absent: frozenset[str]

    def has(self, feature: str) -> bool:
        return feature in self.present and not self.lacks(feature)

    def lacks(self, feature: str) -> bool:
        return feature in self.absent or any(self.lacks(base) for base in _BUILDS_ON.get(feature, ()))


def architecture() -> str | None:
    """The architecture's name in `LEVELS`, or None if this backend has no code for it."""
    has_64_bit_words = sys.maxsize > 2**32
    return _ARCHITECTURES.get(platform.machine().lower()) if has_64_bit_words else None


def require_known_architecture() -> None:
    if architecture() is None:
        bits = sys.maxsize.bit_length() + 1
        raise BackendUnavailable(
            f"it needs a 64-bit Python on x86-64 or AArch64, not a {bits}-bit one on {platform.machine()}"
        )


@cache
def host() -> Host:
    """This machine's processor, unless numba's own environment variables describe another."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
    described = _as_linux_reports() or _as_numpy_reports() or _as_llvm_reports()
    if name:
        described = described._replace(is_zen=name.startswith("znver"))
    if features is not None:
        described = described._replace(present=_marked(features, "+"), absent=_marked(features, "-"))
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        described = described._replace(absent=described.absent | {"avx"})
    return described


@cache
def host_levels() -> tuple[Level, ...]:
    """The levels whose code this machine can run. The best comes first."""
    processor = host()
    return tuple(
        level
        for level in LEVELS
        if level.architecture == architecture()
        and all(processor.has(feature) for feature in level.marks)
        and not any(processor.lacks(feature) for feature in level.implied)
    )


def host_level() -> Level:
    return host_levels()[0]


def subnormals_are_slow() -> bool:
    """Intel's cores hand such a multiplication to microcode, which takes over a hundred cycles."""
    return architecture() == "x86_64" and not host().is_zen


def require_real_features() -> None:
    """Refuse what NUMBA_CPU_FEATURES asks for in vain. Such code can be read, but would end the process."""
    if not os.environ.get("NUMBA_CPU_FEATURES"):
        return
    asked_for = {feature for feature in host().present if host().has(feature)} | set(host_level().features)
    real = _as_linux_reports() or _as_numpy_reports()
    if real is None or not asked_for <= real.present | real.absent:
        real = _as_llvm_reports()
    if lacking := asked_for & real.absent:
        raise KernelError(
            f"NUMBA_CPU_FEATURES asks for {', '.join(sorted(lacking))}, which this processor does not have: "
            "unset it, or name only features of this processor"
        )


def _marked(features: str, sign: str) -> frozenset[str]:
    """Of a list such as "+avx2,-avx512f", the features with this sign."""
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith(sign))


@cache
def _as_linux_reports() -> Host | None:
    """The features that levels ask about, or None where the system cannot tell them."""
    if architecture() != "x86_64":
        return None
    fields = {}
    try:
        with open("/proc/cpuinfo", "rb") as file:
            for line in file:
                name, _, value = line.decode("latin-1").partition(":")
                fields[name.strip()] = value.strip()
                if "flags" in fields:
                    break
    except OSError:
        return None
    flags = set(fields.get("flags", "").split())
    # Under an emulator, Linux describes the real processor. NumPy has asked the emulated one.
    if not flags or any((name in flags) != _numpys_features[name.upper()] for name in ("avx2", "avx512f")):
        return None
    wanted = frozenset(feature for level in LEVELS for feature in level.features)
    present = frozenset(feature for feature in wanted if _LINUX_NAMES.get(feature, feature) in flags)
    is_amd = fields.get("vendor_id") == "AuthenticAMD"
    is_zen = is_amd and int(fields.get("cpu family", 0)) >= _FIRST_ZEN_FAMILY
    return Host(is_zen=is_zen, present=present, absent=wanted - present)


def _as_numpy_reports() -> Host | None:
    """The features of an AArch64 processor. LLVM reports none on macOS, and none that an emulator adds."""
    if architecture() != "aarch64":
        return None
    if _numpys_features["ASIMDDP"]:
        return Host(is_zen=False, present=frozenset({"neon", "dotprod"}), absent=frozenset())
    return Host(is_zen=False, present=frozenset({"neon"}), absent=frozenset({"dotprod"}))


@cache
def _as_llvm_reports() -> Host:
    with using_linker():
        import llvmlite.binding as llvm

        features = llvm.get_host_cpu_features().flatten()
        is_zen = llvm.get_host_cpu_name().startswith("znver")
    return Host(is_zen=is_zen, present=_marked(features, "+"), absent=_marked(features, "-"))
