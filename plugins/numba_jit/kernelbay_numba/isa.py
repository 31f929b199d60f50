"""The instruction sets, one entry each. Kernels take their vector widths and block sizes from here.

The sizes have the names that BLIS gave them. A tile of MR × NR sums is held in registers, and a block of
MC × KC elements of A stays in the level 2 cache while it meets NC columns of B.
"""

from collections.abc import Collection
from typing import NamedTuple


class Tile(NamedTuple):
    """The part of a product that is held in registers: MR rows by NR = vectors × lanes columns."""

    rows: int
    vectors: int


class InstructionSet(NamedTuple):
    """LLVM splits vectors that are too wide for the processor, so every entry runs on every machine."""

    name: str
    features: tuple[str, ...]
    vector_bytes: int
    tiles: tuple[Tile, ...]
    """The default comes first. Each tile leaves registers for one row of B and one element of A."""
    unroll: int
    """How far along K one pass of the inner loop goes: far enough to hide the loop's own instructions."""
    depth: int
    """KC: the part of K that is multiplied at a time."""
    block_bytes: int
    """The most of A (MC × KC) that a task keeps in its level 2 cache."""
    has_vnni: bool = False
    """Whether one instruction adds four products of bytes to a 32-bit sum."""
    int16_percent: int = 200
    """The time of a multiply-add in int16, against 100 for float32. It decides where precision "high" uses
    int16, whose one instruction of its own is in `simd.integers.add_pairs`."""

    def lanes(self, dtype: str) -> int:
        """The elements in a vector. Whatever is narrower than 32 bits is computed on in 32."""
        return self.vector_bytes // (8 if dtype == "float64" else 4)

    def panel_width(self, dtype: str) -> int:
        """NR of the default tile."""
        return self.tiles[0].vectors * self.lanes(dtype)


AVX512 = InstructionSet(
    name="avx512",
    features=("avx512f", "avx512bw"),
    vector_bytes=64,
    tiles=(Tile(rows=6, vectors=4), Tile(rows=8, vectors=3)),
    unroll=2,
    depth=768,
    block_bytes=384 * 1024,
    int16_percent=100,
)
AVX2 = InstructionSet(
    name="avx2",
    features=("avx2", "fma"),
    vector_bytes=32,
    tiles=(Tile(rows=6, vectors=2), Tile(rows=4, vectors=3)),
    unroll=4,
    depth=1024,
    block_bytes=192 * 1024,
    int16_percent=68,
)
NEON = InstructionSet(
    name="neon",
    features=("neon",),
    vector_bytes=16,
    tiles=(Tile(rows=5, vectors=4), Tile(rows=8, vectors=2)),
    unroll=4,
    depth=512,
    block_bytes=256 * 1024,
    int16_percent=120,
)
BASELINE = InstructionSet(
    name="baseline",
    features=(),
    vector_bytes=16,
    tiles=(Tile(rows=4, vectors=2),),
    unroll=4,
    depth=384,
    block_bytes=128 * 1024,
)
AVX512_VNNI = AVX512._replace(
    name="avx512vnni", features=(*AVX512.features, "avx512vnni"), has_vnni=True, int16_percent=52
)
AVX2_VNNI = AVX2._replace(
    name="avxvnni", features=(*AVX2.features, "avxvnni"), has_vnni=True, int16_percent=52
)
NEON_DOT = NEON._replace(name="neondot", features=("neon", "dotprod"), has_vnni=True)

INSTRUCTION_SETS = (AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, NEON_DOT, NEON, BASELINE)
"""The best comes first."""


def best_for(features: Collection[str]) -> InstructionSet:
    return next(isa for isa in INSTRUCTION_SETS if all(feature in features for feature in isa.features))
