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
    image: str
    result: str
    per_word: int
    """2: both sides are int16, less their zero points. 4: uint8 by int8, for VNNI."""
    activation: str | None = None
