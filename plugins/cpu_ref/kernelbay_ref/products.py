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
    if x.shape[-1] in (2, 3) and x.itemsize < 8:
        return _small_det(x.astype(np.float64)).astype(x.dtype)
    return np.linalg.det(x.astype(np.float64)).astype(x.dtype)


def _small_det(x: Array) -> Array:
    """By the formula, since LAPACK is called for each matrix. No product of float32s overflows a float64."""
    rows = np.moveaxis(x, (-2, -1), (0, 1))
    if len(rows) == 2:
        (a, b), (c, d) = rows
        return np.asarray(a * d - b * c)
    (a, b, c), (d, e, f), (g, h, i) = rows
    return np.asarray(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
