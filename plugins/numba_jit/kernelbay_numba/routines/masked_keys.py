"""Finding the keys that attention can leave out because a mask gives them a weight of exactly 0.

A mask is data, so this is decided at run time. Such a key's term is at most `_HIDDEN`, while another key of
the same row has one of at least `_SHOWN`. If no product of a query and a key is beyond `LARGEST_SCORE`, the
gap between the two is so wide that the exponential underflows. A row that has no such other key is left
whole, because a softmax over nothing but hidden keys still weighs them.
"""

from collections.abc import Callable

from kernelbay_numba.simd import (
    Ref,
    Span,
    Value,
    Variable,
    across,
    any_lane,
    at_least,
    at_most,
    filled,
    first_lanes,
    loop,
    repeated,
    round_down,
    select,
    spans,
)

_HIDDEN = -1e9
_SHOWN = -1e8
LARGEST_SCORE = 1e8
_ALL_BUT_THE_SIGN = 0x7FFFFFFF


def keys_needed(terms: Callable[[Span], Value], keys: Value, lanes: int) -> Value:
    """How many of a row's first keys are needed, to a whole vector. `terms` gives what the mask adds."""
    start = Variable(round_down(keys - 1, lanes))
    needed = Variable(keys)
    with repeated() as goes_on:
        span = Span(start.value, lanes, first_lanes(at_most(keys - start.value, lanes), lanes))
        vector = span.inside(terms(span), _HIDDEN)
        needed.value = select(any_lane(vector >= _SHOWN), at_most(span.start + lanes, keys), keys)
        is_all_hidden = ~any_lane(~(vector <= _HIDDEN))  # A NaN is not hidden.
        goes_on.value = is_all_hidden & (span.start > 0)
        start.value -= lanes
    return needed.value


class LargestMagnitude:
    """Of some float32 matrices. Magnitudes are compared by their bits, in which a NaN is the largest."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._bits = Variable(filled(0, "int32", lanes))

    def include(self, matrix: Ref, *, rows: Value, columns: Value, stride: Value | int) -> None:
        for row in loop(0, rows):
            for span in spans(columns, self._lanes):
                magnitudes = span.load(matrix + row * stride).bits_as("int32") & _ALL_BUT_THE_SIGN
                self._bits.value = at_least(self._bits.value, magnitudes)

    @property
    def value(self) -> Value:
        return across(self._bits.value, at_least).bits_as("float32")
