"""What the attention and integer routines are specialised on."""

from typing import Literal, NamedTuple


class Attending(NamedTuple):
    is_single: bool
    """One query at a time, straight from keys and values that are not worth packing."""
    mask: Literal["added", "hiding"] | None
    """A mask that hides is 0 for a hidden key."""
    is_ranged: bool = False
    """Each query sees a range of keys, and one that sees none gives 0."""
    is_capped: bool = False
    zeroes_nan: bool = False


class Integers(NamedTuple):
    """How bytes share a 32-bit word. Every way is exact.

    pairs: two int16 on both sides, less their zero points.
    quads: four uint8 by four int8, for VNNI.
    small quads: the same on AVX2, where two products are added in 16 bits, for weights up to ±64.
    split quads: for any weights. Two uint8 that add up to 256 or less are safe, and a word with a larger
        pair is multiplied in two parts. After a Relu, such words are rare.
    """

    image: str
    result: str
    words: str

    @property
    def per_word(self) -> int:
        return 2 if self.words == "pairs" else 4
