"""Public names for writing routines: vectors, pointers and control flow, at any vector width.

A routine is plain Python that runs once, while the routine compiles, on `Value`s whose operators emit LLVM
instructions. There, Python's own `for` and `if` unroll and specialise, while `loop`, `spans` and `when`
become control flow at run time. No fast-math flag is ever set, so NaN and infinity behave as in NumPy.

A dtype is a name such as "float32", and a kind is the numba type of a value. The elementary functions, from
`exp` to `tanh`, are for float32. The modules inside this package are not public.
"""

from kernelbay_numba.simd.bridge import Routine, call_with, emitted_step
from kernelbay_numba.simd.flow import (
    Span,
    Variable,
    branches,
    endless,
    fold,
    in_groups,
    items_of_task,
    loop,
    repeated,
    section,
    spans,
    when,
)
from kernelbay_numba.simd.lanes import count_lanes, gather, set_lanes, truncated
from kernelbay_numba.simd.math import erf, exp, floor, log, nearest, polynomial, sigmoid, tanh
from kernelbay_numba.simd.memory import Ref, first_lanes, is_given, pointer_at, prefetch, stack
from kernelbay_numba.simd.values import (
    Numeric,
    Value,
    across,
    any_lane,
    at_least,
    at_most,
    ceil_div,
    clamp,
    constant,
    filled,
    fma,
    is_nan,
    lane_numbers,
    maximum,
    minimum,
    round_down,
    round_up,
    select,
    shuffle,
    sqrt,
    transposed,
)

__all__ = [
    "Numeric",
    "Ref",
    "Routine",
    "Span",
    "Value",
    "Variable",
    "across",
    "any_lane",
    "at_least",
    "at_most",
    "branches",
    "call_with",
    "ceil_div",
    "clamp",
    "constant",
    "count_lanes",
    "emitted_step",
    "endless",
    "erf",
    "exp",
    "filled",
    "first_lanes",
    "floor",
    "fma",
    "fold",
    "gather",
    "in_groups",
    "is_given",
    "is_nan",
    "items_of_task",
    "lane_numbers",
    "log",
    "loop",
    "maximum",
    "minimum",
    "nearest",
    "pointer_at",
    "polynomial",
    "prefetch",
    "repeated",
    "round_down",
    "round_up",
    "section",
    "select",
    "set_lanes",
    "shuffle",
    "sigmoid",
    "spans",
    "sqrt",
    "stack",
    "tanh",
    "transposed",
    "truncated",
    "when",
]
