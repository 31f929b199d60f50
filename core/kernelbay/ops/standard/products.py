"""Matrix products."""

from collections.abc import Iterator

from kernelbay.errors import ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, flag, operator
from kernelbay.ops.shapes import broadcast, broadcasts_to
from kernelbay.tensors import NUMBERS, Spec

# M, K and N: empty, single, and on either side of the usual tile sizes.
_SIZES = [(1, 1, 1), (1, 70, 33), (5, 7, 1), (6, 16, 64), (7, 19, 65), (29, 33, 15), (0, 3, 2), (7, 0, 17)]


def _matmul_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n)) for m, k, n in _SIZES)
    yield from (Case((9,), (9,)), Case((9,), (2, 9, 5)), Case((2, 4, 9), (9,)), Case((0, 3), (3,)))
    yield from (Case((3, 5, 4), (4, 6)), Case((5, 4), (3, 4, 6)), Case((2, 1, 5, 4), (3, 4, 6)))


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
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ShapeError("inner sizes differ")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return Spec((*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns), a.dtype)


def _gemm_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n), (n,)) for m, k, n in _SIZES)
    yield from (Case((5, 7), (7, 9), c, alpha=0.5, beta=-2.0) for c in [None, (), (9,), (5, 1), (5, 9)])
    yield from (Case((7, 5), (7, 9), transA=1), Case((5, 37), (19, 37), (1, 19), transB=1))
    yield from (Case((7, 5), (9, 7), (5, 9), transA=1, transB=1), Case((2, 3), (3, 4), (4,), beta=0.0))


def _gemm_work(call: Call) -> int:
    return 2 * call.input(0).size * call.outputs[0].shape[1]


@operator(
    "Gemm",
    [Input("A", NUMBERS), Input("B", NUMBERS), Input("C", NUMBERS, optional=True)],
    attributes={
        "alpha": Attribute("float", 1.0),
        "beta": Attribute("float", 1.0),
        "transA": flag(0),
        "transB": flag(0),
    },
    family="product",
    cases=_gemm_cases,
    work=_gemm_work,
)
def gemm(a: Spec, b: Spec, c: Spec | None, *, transA: int, transB: int, **_: float) -> Spec:
    """alpha · A · B + beta · C, with A and B transposed on request. C is not read when beta is 0."""
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError("A and B need two axes each")
    rows, depth = a.shape[::-1] if transA else a.shape
    inner, columns = b.shape[::-1] if transB else b.shape
    if depth != inner:
        raise ShapeError("inner sizes differ")
    if c and not broadcasts_to(c.shape, (rows, columns)):
        raise ShapeError(f"C must broadcast to [{rows},{columns}]")
    return Spec((rows, columns), a.dtype)
