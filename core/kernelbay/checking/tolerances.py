"""How far a kernel may be from the float64 reference: the one place where that is stated."""

from math import sqrt
from typing import NamedTuple

from kernelbay.ops.call import Call
from kernelbay.ops.precision import HIGH
from kernelbay.tensors import DType, dtype_name


class Precision(NamedTuple):
    """How fine a floating-point type is, and how much error is allowed in it."""

    epsilon: float
    negligible: float
    """Differences below this do not count: subnormal sums may be flushed to zero."""
    sum_epsilon: float
    """That of the type in which sums accumulate."""
    allowance: dict[str, int]
    """The error allowed to each family of operators, in epsilons."""


# Elementwise functions get room for a polynomial, and products for a fast transform such as Winograd's.
# In float32, 256 epsilons are 3e-5: a tenth of what inputs rounded to TF32 or float16 give.
_WIDE = {"elementwise": 16, "reduction": 64, "product": 256}
# Half precision is computed in float32, so only the rounding of results shows.
_HALF = {"elementwise": 2, "reduction": 4, "product": 4}

PRECISIONS = {
    "float64": Precision(epsilon=2**-52, negligible=2**-1022, sum_epsilon=2**-52, allowance=_WIDE),
    "float32": Precision(epsilon=2**-23, negligible=2**-126, sum_epsilon=2**-23, allowance=_WIDE),
    "float16": Precision(epsilon=2**-10, negligible=2**-24, sum_epsilon=2**-23, allowance=_HALF),
    "bfloat16": Precision(epsilon=2**-7, negligible=2**-126, sum_epsilon=2**-23, allowance=_HALF),
}


def tolerance(call: Call, dtype: DType) -> float:
    """The largest error, relative to an element's scale, in a float output of an inexact operator.

    It is for a kernel that meets the call's precision.
    """
    family = call.definition.family
    # A float32 result of half-precision inputs, or a float64 one of float32 inputs, is only as fine as they.
    names = [name for name in (dtype_name(dtype), call.dtype) if name in PRECISIONS]
    if call.precision == HIGH:  # The error of float16 passes, and bfloat16's, eight times as much, does not.
        names.append("float16")
    precision = max((PRECISIONS[name] for name in names), key=lambda found: found.epsilon)
    allowed = precision.allowance[family] * precision.epsilon
    if family == "elementwise":
        return allowed
    # Rounding errors in a sum add up as a random walk. A dropped term shows as 1 / sqrt(terms), which
    # stays above this bound up to a million terms in float32.
    return allowed + 2 * precision.sum_epsilon * sqrt(_terms(call))


def _terms(call: Call) -> int:
    """An estimate from above of the length of the sum behind one output element."""
    longest_axis = max((size for spec in call.inputs if spec for size in spec.shape), default=1)
    output_size = call.outputs[0].size if call.outputs else 1
    return max(longest_axis, call.work // max(output_size, 1))
