"""What the kernels that multiply with cuBLAS share."""

from collections.abc import Iterator, Sequence

from kernelbay import Call
from kernelbay.ops import ceil_div, round_up
from kernelbay_cuda import cublas
from kernelbay_cuda.driver import simulating
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.tiles import Product
from kernelbay_cuda.launch import SCRATCH, Axes, Pointer, Routine, Step, View
from kernelbay_cuda.steps import GridLimits

FLOAT32_BYTES = 4
_ROWS_PER_THREAD = 4
_ROW_ALIGNMENT = 8
"""In elements. The tensor cores' best kernels need rows that begin on 16 bytes."""


class CublasKernel(CudaKernel):
    """A kernel whose sums are cuBLAS's, in float32. It multiplies float16 on the tensor cores.

    With `tf32`, it does that with float32 too, rounded to 10 bits, and serves only calls that accept "high".
    """

    def __init__(self, qualified_op: str, *, tf32: bool) -> None:
        super().__init__(qualified_op)
        self.tf32 = tf32
        self.name = "cublas"
        self.priority = 104
        if tf32:
            self.name = "cublas_tf32"
            self.priority = 106
            self.dtypes = ("float32",)
            self.precision = "high"

    @classmethod
    def variants(cls, qualified_ops: Sequence[str]) -> Iterator[CudaKernel]:
        if not simulating():
            for op in qualified_ops:
                yield cls(op, tf32=False)
                yield cls(op, tf32=True)

    def operands(self, call: Call) -> Sequence[View]:
        """Return the matrices that cuBLAS would have to take as they are."""
        raise NotImplementedError

    def declines(self, call: Call) -> str | None:
        if not (call.input(0).size and call.input(1).size):
            return "has nothing to multiply"
        if not all(cublas.storage_of(matrices) for matrices in self.operands(call)):
            return "needs evenly spaced matrices with contiguous rows or columns"
        return None if cublas.library() else "cuBLAS is not installed"


def aligned_pitch(columns: int) -> int:
    return round_up(columns, _ROW_ALIGNMENT)


def scratch_matrices(data: Pointer, *, batch: int, rows: int, columns: int, pitch: int) -> View:
    """Return row-major matrices whose rows lie `pitch` apart."""
    return View(
        data=data,
        batch=Axes.merged([batch], [rows * pitch]),
        rows=Axes.merged([rows], [pitch]),
        columns=Axes.merged([columns], [1]),
    )


def transposed(matrices: View) -> View:
    return matrices._replace(rows=matrices.columns, columns=matrices.rows)


def scratch_sums(product: Product, *, columns: int) -> tuple[View, int]:
    """Return the matrices at the start of the scratch for so many columns of a product, and their bytes."""
    batch = product.c.batch.length
    pitch = aligned_pitch(columns)
    sums = scratch_matrices(
        Pointer(SCRATCH, "float32"), batch=batch, rows=product.m, columns=columns, pitch=pitch
    )
    return sums, batch * product.m * pitch * FLOAT32_BYTES


def finishing_step(limits: GridLimits, product: Product, sums: View, *, first_column: int = 0) -> Step:
    """Return the step that takes what `scratch_sums` gave through the product's epilogue, and into its c."""
    columns = sums.columns.length
    count = sums.batch.length * ceil_div(product.m, _ROWS_PER_THREAD) * columns
    return Step(
        Routine("epilogue.finishing", kind=product.epilogue_kind, rows_per_thread=_ROWS_PER_THREAD),
        limits.looping_grid(count),
        sums=sums.data,
        c=product.c,
        epilogue=product.epilogue_arguments,
        count=count,
        m=product.m,
        columns=columns,
        pitch=aligned_pitch(columns),
        first_column=first_column,
    )
