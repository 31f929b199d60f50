"""Atomic operations on words."""

from numba import types

from kernelbay_numba.simd.bridge import inline
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.values import Numeric, Value, as_value, builder


@inline
def acquire(word: Ref) -> Value:
    return Value(builder().load_atomic(word.ir, "acquire", 8), types.int64)


@inline
def release(word: Ref, value: Numeric) -> None:
    builder().store_atomic(as_value(value).ir, word.ir, "release", 8)


@inline
def fetch_add(word: Ref, amount: Numeric) -> Value:
    return Value(builder().atomic_rmw("add", word.ir, as_value(amount).ir, "acq_rel"), types.int64)


@inline
def swap_if(word: Ref, expected: Numeric, new: Numeric) -> Value:
    """Whether `word` held `expected`, and so now holds `new`."""
    outcome = builder().cmpxchg(word.ir, as_value(expected).ir, as_value(new).ir, "acq_rel", "acquire")
    return Value(builder().extract_value(outcome, 1), types.boolean)
