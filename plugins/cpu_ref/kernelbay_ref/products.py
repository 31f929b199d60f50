"""Matrix products."""

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference


@reference("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@reference("Gemm")
def gemm(
    a: Array, b: Array, c: Array | None, *, alpha: float, beta: float, transA: int, transB: int
) -> Array:
    left = a.T if transA else a
    right = b.T if transB else b
    y = _scaled(left @ right, alpha)
    if c is not None and beta != 0:
        y = y + _scaled(c, beta)
    return y.astype(a.dtype, copy=False)


def _scaled(x: Array, factor: float) -> Array:
    """A whole factor keeps integers out of floating point, where they would lose their low bits."""
    if x.dtype.kind != "f" and factor.is_integer():
        return x * np.array(int(factor)).astype(x.dtype)
    return x if factor == 1 else x * factor


@reference("GroupedMatMul")
def grouped_matmul(x: Array, weights: Array, chosen: Array, bias: Array | None, *, transB: int) -> Array:
    check_indices("group_indices", chosen, len(weights))
    weights = weights.mT if transB else weights
    y = np.empty((*chosen.shape, weights.shape[2]), x.dtype)
    for group in np.unique(chosen):
        rows, choices = np.nonzero(chosen == group)
        y[rows, choices] = x[rows] @ weights[group]
    return y if bias is None else y + bias[chosen]


@reference("Einsum")
def einsum(*inputs: Array, equation: str) -> Array:
    return np.asarray(np.einsum(equation.replace(" ", ""), *inputs, optimize=True), inputs[0].dtype)


@reference("Det")
def det(x: Array) -> Array:
    return np.linalg.det(x.astype(np.float64)).astype(x.dtype)
