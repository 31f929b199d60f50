"""How packed weights are stored. A panel is a strip of [k, NR] weights, in one of these forms."""

from typing import NamedTuple


class Storage(NamedTuple):
    """A panel holds floats or, if there is a `block`, unsigned levels of `bits` each.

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
        """Whether the weights must be unpacked before the micro-kernel can read them."""
        return self.bits < 32

    @property
    def bytes_per_128(self) -> int:
        """The room that 128 weights take, which is a whole number of bytes in every form."""
        size = 128 * self.bits // 8
        if self.block:
            scale_and_zero_point = 8
            size += scale_and_zero_point * 128 // self.block
        return size
