"""The groups of dtypes that kernels are written for."""

from math import inf

FLOAT32 = ("float32",)
HALVES = ("float16", "bfloat16")
REALS = ("float32", "float64")
"""The floats that the processor computes in. The halves are only stored."""
FLOATS = (*REALS, *HALVES)
BYTES = ("uint8", "int8")


def lowest(dtype: str) -> float:
    """The least value of a float or a byte."""
    return {"uint8": 0, "int8": -128}.get(dtype, -inf)
