"""What the kernels that rank numbers share: the order, and the room in which the best are picked out."""

from typing import NamedTuple

from kernelbay import Call
from kernelbay.ops import round_up
from kernelbay_numba.arguments import Word
from kernelbay_numba.dtypes import REALS

RANKED = (*REALS, "int32", "int64")
"""The dtypes that are ranked."""

CANDIDATES_PER_PLACE = 4
LEAST_CANDIDATES = 256
"""The candidates for the best `k` are thinned out when there are `CANDIDATES_PER_PLACE · k`, or this many."""

# A whole vector of candidates may be added before they are counted.
_SPARE_CANDIDATES = 32
# A candidate is a key of up to eight bytes and a position of four, and sorting needs a second copy.
_BYTES_PER_CANDIDATE = 2 * (8 + 4)


class Order(NamedTuple):
    """Which numbers come first. Each field is 0 or 1."""

    least_first: Word
    nan_first: Word


def declines_long_lines(call: Call, axis: int, position: int = 0) -> str | None:
    """Positions are held in 32 bits."""
    return "takes an axis of under 2**30 elements" if call.input(position).shape[axis] >= 2**30 else None


def candidate_room(size: int, k: int) -> int:
    """The most candidates that are held while the best `k` of `size` numbers are picked out."""
    return round_up(min(size, max(CANDIDATES_PER_PLACE * k, LEAST_CANDIDATES)) + _SPARE_CANDIDATES, 16)


def candidate_bytes(room: int) -> int:
    return room * _BYTES_PER_CANDIDATE
