"""Matrix products."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay_ref.common import reference


@reference("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@reference("Gemm")
def gemm(
    a: Array, b: Array, c: Array | None, *, alpha: float, beta: float, transA: int, transB: int
) -> Array:
    y: Array = _scaled((a.T if transA else a) @ (b.T if transB else b), alpha)
    if c is not None and beta != 0:
        y = y + _scaled(c, beta)
    return y.astype(a.dtype, copy=False)


def _scaled(x: Array, factor: float) -> Any:
    """A whole factor keeps integers out of floating point, where they would lose their low bits."""
    if x.dtype.kind != "f" and factor.is_integer():
        return x * np.array(int(factor)).astype(x.dtype)
    return x if factor == 1 else x * factor
