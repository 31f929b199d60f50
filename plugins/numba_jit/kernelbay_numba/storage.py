"""How packed weights are stored. A panel is a strip of [k, NR] weights, in one of these forms."""

from typing import NamedTuple

_HEADER_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "": 0}


class Storage(NamedTuple):
    """A panel holds floats of `dtype` or, if there is a `block`, unsigned levels of `bits` each.

    A block is a row of scales in `dtype`, a row of zero points if there are any, and then `block` rows of
    levels, packed down each column into 32-bit words, lowest bits first. A weight is
    (level - zero point) · scale.
    """

    dtype: str
    bits: int
    block: int = 0
    zero_points: str = ""
    """The dtype of the zero points. It is empty if they are all the middle level, and are not stored."""

    @property
    def name(self) -> str:
        return f"int{self.bits}" if self.block else self.dtype

    @property
    def is_narrow(self) -> bool:
        """Whether the weights must be unpacked before the micro-kernel can read them."""
        return self.bits < 32

    @property
    def middle_level(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def scale_bytes(self) -> int:
        return _HEADER_BYTES[self.dtype]

    @property
    def header_bytes(self) -> int:
        """The room for the scale and the zero point of one column of a block."""
        return self.scale_bytes + _HEADER_BYTES[self.zero_points]

    @property
    def block_bytes(self) -> int:
        """The room for one column of a block."""
        return self.header_bytes + self.block * self.bits // 8

    @property
    def bytes_per_128(self) -> int:
        """The room that 128 weights take, which is a whole number of bytes in every form."""
        return self.block_bytes * 128 // self.block if self.block else 128 * self.bits // 8
