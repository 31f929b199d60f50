"""The instruction sets, one row each. Kernels take their vector widths and block sizes from here."""

from collections.abc import Collection
from typing import NamedTuple


class Tile(NamedTuple):
    """The block of a product that is held in registers: MR rows by NR = vectors × lanes columns."""

    rows: int
    vectors: int


class InstructionSet(NamedTuple):
    """LLVM splits vectors that are too wide for the processor, so every row runs on every machine."""

    name: str
    features: tuple[str, ...]
    vector_bytes: int
    tiles: tuple[Tile, ...]
    """Default first. Each leaves registers for one row of B and one element of A."""
    unroll: int
    """Steps along K per loop, enough to hide the loop's own instructions."""
    depth: int
    """KC: the part of K that is multiplied at a time."""
    block_bytes: int
    """The most of A (MC × KC) that a task keeps in its level 2 cache."""
    has_vnni: bool = False
    """Whether one instruction adds four products of bytes to a 32-bit sum."""

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // (8 if dtype == "float64" else 4)


AVX512 = InstructionSet("avx512", ("avx512f", "avx512bw"), 64, (Tile(6, 4), Tile(8, 3)), 2, 768, 384 * 1024)
AVX2 = InstructionSet("avx2", ("avx2", "fma"), 32, (Tile(6, 2), Tile(4, 3)), 4, 1024, 192 * 1024)
NEON = InstructionSet("neon", ("neon",), 16, (Tile(5, 4), Tile(8, 2)), 4, 512, 256 * 1024)
BASELINE = InstructionSet("baseline", (), 16, (Tile(4, 2),), 4, 384, 128 * 1024)
AVX512_VNNI = AVX512._replace(name="avx512vnni", features=(*AVX512.features, "avx512vnni"), has_vnni=True)
AVX2_VNNI = AVX2._replace(name="avxvnni", features=(*AVX2.features, "avxvnni"), has_vnni=True)
INSTRUCTION_SETS = (AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, NEON, BASELINE)


def best_for(features: Collection[str]) -> InstructionSet:
    return next(isa for isa in INSTRUCTION_SETS if all(feature in features for feature in isa.features))
