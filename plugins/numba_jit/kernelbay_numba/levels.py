"""Levels of processor features. Code is made for a level, and so serves every processor of that level."""

from typing import NamedTuple


class Level(NamedTuple):
    name: str
    architecture: str
    """As the first part of LLVM's target triple."""
    model: str
    """The name of the processor that LLVM schedules instructions for."""
    marks: tuple[str, ...]
    """The features that tell this level from those below it."""
    implied: tuple[str, ...]
    """The features that every real processor with those marks has too."""
    tuning: tuple[str, ...] = ()
    """LLVM's switches that change the choice of instructions, but not which processors can run them."""

    @property
    def features(self) -> tuple[str, ...]:
        return (*self.marks, *self.implied)


_V2 = ("sse3", "ssse3", "sse4.1", "popcnt", "cx16")
_V3 = (*_V2, "sse4.2", "avx", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx2", "fma", "avx512vl", "avx512dq", "avx512cd")
# Without this, LLVM splits VNNI's multiply-add of int16 in two, to shorten a chain that tiles already hide.
_WHOLE_VNNI = "+fast-dpwssd"
_WIDE_LOOPS = "-prefer-256-bit"

LEVELS = (
    Level(
        name="x86-64-v4-vnni",
        architecture="x86_64",
        model="x86-64-v4",
        marks=("avx512f", "avx512bw", "avx512vnni"),
        implied=_V4,
        tuning=(_WIDE_LOOPS, _WHOLE_VNNI),
    ),
    Level(
        name="x86-64-v4",
        architecture="x86_64",
        model="x86-64-v4",
        marks=("avx512f", "avx512bw"),
        implied=_V4,
        tuning=(_WIDE_LOOPS,),
    ),
    Level(
        name="x86-64-v3-vnni",
        architecture="x86_64",
        model="x86-64-v3",
        marks=("avx2", "fma", "avxvnni"),
        implied=_V3,
        tuning=(_WHOLE_VNNI, "+fast-gather"),
    ),
    Level(name="x86-64-v3", architecture="x86_64", model="x86-64-v3", marks=("avx2", "fma"), implied=_V3),
    Level(name="x86-64-v2", architecture="x86_64", model="x86-64-v2", marks=("sse4.2",), implied=_V2),
    Level(name="x86-64", architecture="x86_64", model="x86-64", marks=(), implied=()),
    Level(
        name="aarch64-dotprod", architecture="aarch64", model="generic", marks=("dotprod",), implied=("neon",)
    ),
    Level(name="aarch64", architecture="aarch64", model="generic", marks=(), implied=("neon",)),
)
"""Of an architecture's levels, the best comes first, and the last is one that all its processors have."""

_BY_NAME = {level.name: level for level in LEVELS}


def level_named(name: str | None) -> Level | None:
    """The level that a context asks for. It is None for no name, and for that of another backend's level."""
    return _BY_NAME.get(name) if name else None
