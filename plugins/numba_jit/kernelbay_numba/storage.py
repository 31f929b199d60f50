"""How packed weights are stored. A panel is [k, NR], in one of these forms."""

from typing import NamedTuple


class Storage(NamedTuple):
    """Floats, or with a `block`, unsigned levels of `bits` each.

    A block is a row of float32 scales, a row of float32 zero points, and then `block` rows of levels, packed
    down each column into 32-bit words, lowest bits first. A weight is (level - zero point) · scale.
    """

    dtype: str
    bits: int
    block: int = 0

    @property
    def name(self) -> str:
        return f"int{self.bits}" if self.block else self.dtype

    @property
    def is_narrow(self) -> bool:
        return self.bits < 32

    @property
    def bytes_per_128(self) -> int:
        return 16 * self.bits + (128 * 8 // self.block if self.block else 0)
