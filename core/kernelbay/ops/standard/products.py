"""Matrix products."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Emit, Input, coefficient, flag, index, operator
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcast, broadcasts_to
from kernelbay.tensors import FLOATS, NUMBERS, Spec, Tensor

# M, K and N: empty, single, and on either side of the usual tile sizes.
_SIZES = [(1, 1, 1), (1, 70, 33), (5, 7, 1), (6, 16, 64), (7, 19, 65), (29, 33, 15), (0, 3, 2), (7, 0, 17)]


def _matmul_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n)) for m, k, n in _SIZES)
    yield Case((9,), (9,))
    yield Case((9,), (2, 9, 5))
    yield Case((2, 4, 9), (9,))
    yield Case((0, 3), (3,))
    yield Case((3, 5, 4), (4, 6))
    yield Case((5, 4), (3, 4, 6))
    yield Case((2, 1, 5, 4), (3, 4, 6))


def _matmul_work(call: Call) -> int:
    return 2 * call.outputs[0].size * call.input(0).shape[-1]


@operator(
    "MatMul",
    [Input("A", NUMBERS), Input("B", NUMBERS)],
    family="product",
    cases=_matmul_cases,
    work=_matmul_work,
)
def matmul(a: Spec, b: Spec) -> Spec:
    """The matrix product, with leading axes broadcast, as `numpy.matmul`."""
    if not a.ndim or not b.ndim:
        raise ShapeError("each input needs at least one axis")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    if a.shape[-1] != inner:
        raise ShapeError("inner sizes differ")
    # An input with one axis is a vector, which gives the result no axis.
    rows = a.shape[-2:-1]
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return Spec(broadcast(a.shape[:-2], b.shape[:-2]) + rows + columns, a.dtype)


def _gemm_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n), (n,)) for m, k, n in _SIZES)
    yield from (Case((5, 7), (7, 9), c, alpha=0.5, beta=-2.0) for c in [None, (), (9,), (5, 1), (5, 9)])
    yield Case((7, 5), (7, 9), transA=1)
    yield Case((5, 37), (19, 37), (1, 19), transB=1)
    yield Case((7, 5), (9, 7), (5, 9), transA=1, transB=1)
    yield Case((2, 3), (3, 4), (4,), beta=0.0)


def _upgrade_gemm(op: Op, opset: int) -> Op:
    """Opset 29 lets A have any rank. That is an operator of its own, so kernels see only matrices."""
    # In a file, any number but 0 asks for a transposition.
    flags: dict[str, Any] = {key: 1 for key in ("transA", "transB") if op.attributes.get(key)}
    name, domain = ("Gemm", "") if opset < 29 else ("BatchedGemm", "kernelbay")
    return Op(name, domain=domain, outputs=op.outputs, **op.attributes | flags)


def _gemm_work(call: Call) -> int:
    return 2 * call.input(0).size * call.outputs[0].shape[1]


@operator(
    "Gemm",
    [Input("A", NUMBERS), Input("B", NUMBERS), Input("C", NUMBERS, optional=True)],
    attributes={
        "alpha": coefficient(1.0),
        "beta": coefficient(1.0),
        "transA": flag(0),
        "transB": flag(0),
    },
    family="product",
    cases=_gemm_cases,
    work=_gemm_work,
    upgrade=_upgrade_gemm,
)
def gemm(a: Spec, b: Spec, c: Spec | None, *, transA: int, transB: int, **_: float) -> Spec:
    """alpha · A · B + beta · C, with A and B transposed on request. C is not read when beta is 0."""
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError("A and B need two axes each (with opset=29, A may have any number)")
    rows, depth = a.shape[::-1] if transA else a.shape
    inner, columns = b.shape[::-1] if transB else b.shape
    if depth != inner:
        raise ShapeError("inner sizes differ")
    if c and not broadcasts_to(c.shape, (rows, columns)):
        raise ShapeError(f"C must broadcast to [{rows},{columns}]")
    return Spec((rows, columns), a.dtype)


def _as_one_gemm(emit: Emit, a: Tensor, b: Tensor, c: Tensor, *, transA: int, **attributes: Any) -> Tensor:
    """All the rows of A form one matrix, and the product is given their shape again."""
    rank = len(a.shape)
    if rank == 2:
        return emit(Op("Gemm", transA=transA, **attributes), a, b, c)
    if transA and rank > 2:
        a = emit(Op("Transpose", perm=[*range(rank - 2), rank - 1, rank - 2]), a)
    columns = emit(Op("Shape", end=1) if attributes["transB"] else Op("Shape", start=1), b)
    shape = emit(Op("Concat", axis=0), emit(Op("Shape", end=-1), a), columns)
    as_matrix = Op("Flatten", axis=-1)
    if c is not None:
        c = emit(as_matrix, emit("Expand", c, shape))
    product = emit(Op("Gemm", **attributes), emit(as_matrix, a), b, c)
    return emit(Op("Reshape", allowzero=1), product, shape)


def _batched_gemm_cases() -> Iterator[Case]:
    yield Case((7,), (7, 9), (9,), transA=1)
    yield Case((5, 7), (7, 9))
    yield Case((2, 0, 7), (7, 9))
    yield Case((2, 7, 5), (7, 9), (2, 1, 9), transA=1)
    yield Case((2, 5, 7), (9, 7), (), transB=1, beta=2.0)


@operator(
    "BatchedGemm",
    gemm.inputs,
    domain="kernelbay",
    attributes=gemm.attributes,
    family="product",
    cases=_batched_gemm_cases,
    decompose=_as_one_gemm,
)
def batched_gemm(a: Spec, b: Spec, c: Spec | None, *, transA: int, transB: int, **_: float) -> Spec:
    """Gemm from opset 29: A is a vector, a matrix or a batch of matrices."""
    if not a.ndim or b.ndim != 2:
        raise ShapeError("A needs at least one axis, and B two")
    a_shape = a.shape[:-2] + a.shape[-2:][::-1] if transA else a.shape
    *rows, depth = a_shape
    inner, columns = b.shape[::-1] if transB else b.shape
    if depth != inner:
        raise ShapeError("inner sizes differ")
    if c and not broadcasts_to(c.shape, (*rows, columns)):
        raise ShapeError(f"C must broadcast to {[*rows, columns]}")
    return Spec((*rows, columns), a.dtype)


def _grouped_cases() -> Iterator[Case]:
    chosen = [[0, 3], [3, 3], [1, 0]]
    yield Case((3, 7), (4, 7, 5), chosen)
    yield Case((3, 7), (4, 5, 7), chosen, (4, 5), transB=1)
    yield Case((2, 7), (4, 7, 5), [[], []])


@operator(
    "GroupedMatMul",
    [
        Input("input", FLOATS),
        Input("weights", FLOATS),
        index("group_indices"),
        Input("bias", FLOATS, optional=True),
    ],
    attributes={"transB": Attribute("int", 0)},
    family="product",
    cases=_grouped_cases,
    work=_matmul_work,
)
def grouped_matmul(x: Spec, weights: Spec, chosen: Spec, bias: Spec | None, *, transB: int) -> Spec:
    """Each row times each of the weight matrices chosen for it, as in a mixture of experts."""
    if (x.ndim, weights.ndim, chosen.ndim) != (2, 3, 2) or chosen.shape[0] != x.shape[0]:
        raise ShapeError("takes input [rows, depth], a stack of matrices and group_indices [rows, choices]")
    matrix = weights.shape[1:]
    inner, columns = matrix[::-1] if transB else matrix
    if inner != x.shape[1]:
        raise ShapeError("inner sizes differ")
    if bias and bias.shape != (weights.shape[0], columns):
        raise ShapeError(f"bias must have the shape {[weights.shape[0], columns]}")
    return Spec((*chosen.shape, columns), x.dtype)


@operator(
    "Det",
    [Input("X", FLOATS)],
    family="product",
    cases=lambda: (Case(shape) for shape in [(1, 1), (3, 3), (2, 3, 2, 2), (0, 2, 2)]),
)
def det(x: Spec) -> Spec:
    """The determinant of each square matrix."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError("the last two axes must have one size")
    return Spec(x.shape[:-2], x.dtype)
