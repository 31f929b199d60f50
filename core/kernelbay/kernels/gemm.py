"""The contract of the "gemm" delegate: whole matrix products, given as native steps."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from kernelbay.kernels.record import PerfRecord
from kernelbay.kernels.steps import Address, NativeLaunch
from kernelbay.tensors import Array, Shape


class Matrices(NamedTuple):
    """A batch of matrices in memory. Strides count elements, and may be zero or negative."""

    address: Address
    row_stride: int
    column_stride: int
    batch_strides: Shape = ()


class Epilogue(NamedTuple):
    """c = activation(alpha · a · b + bias + residual)."""

    alpha: float = 1.0
    bias: Address | None = None
    """One contiguous row of n."""
    residual: Address | None = None
    """Laid out as c is."""
    activation: str | None = None
    """The name of an elementwise function of one input, as in `FusedConv`."""
    parameters: tuple[float, ...] = ()
    """Clip's bounds, or LeakyRelu's slope."""


class GemmProblem(NamedTuple):
    """c[batch, m, n] = a[batch, m, k] · b[batch, k, n], where c is contiguous and no size is zero."""

    batch: Shape
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    c: Address
    constant_b: bool = False
    """b is one matrix that never changes, so `pack` is called with it."""
    epilogue: Epilogue = Epilogue()


class GemmRoutine:
    """What the factory of a "gemm" delegate returns."""

    has_epilogue = False
    """Without one, the routine is given none, and the kernel adds a step of its own."""

    def declines(self, problem: GemmProblem) -> str | None:
        """Why the routine cannot do this product, or None if it can."""
        return None

    def configs(self, problem: GemmProblem) -> Iterable[PerfRecord]:
        """The settings worth timing, default first."""
        return (PerfRecord(),)

    def packing(self, record: PerfRecord) -> Hashable:
        """Records with equal packing share what `pack` returned."""
        return record

    def pack(self, b: Array, record: PerfRecord) -> Any:
        """A constant b[k, n] in the routine's own layout. With None, `problem.b` is read on each run."""
        return None

    def add_steps(self, launch: NativeLaunch, problem: GemmProblem, packed: Any, record: PerfRecord) -> None:
        """Add to `launch` the steps that compute the product. `packed` is what `pack` returned, or None."""
        raise NotImplementedError
