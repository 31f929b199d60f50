"""The kernels for MatMul, Gemm and FusedMatMul."""

from collections.abc import Iterable, Iterator, Sequence

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay_cuda import cublas
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel, optional_input
from kernelbay_cuda.kernels.cublas import CublasKernel, finishing_step, scratch_sums
from kernelbay_cuda.kernels.running import device_of
from kernelbay_cuda.kernels.tiles import Product, Tiles
from kernelbay_cuda.launch import OUTPUT, Launch, View, input_slot
from kernelbay_cuda.steps import GridLimits, view

OPERATORS = ("MatMul", "Gemm", "kernelbay.FusedMatMul")


def _transposed(spec: Spec) -> Spec:
    return Spec(spec.shape[::-1], spec.dtype, spec.strides[::-1])


def _batch_and_row_axes(a: Spec, b: Spec, c: Spec) -> tuple[range, range]:
    """Return the axes of c that count its matrices, and those that count a matrix's rows.

    c has the batch's axes, then one for a's rows unless a is a vector, and one for b's columns likewise.
    """
    before_columns = c.ndim if b.ndim == 1 else c.ndim - 1
    if b.ndim <= 2:
        first_row_axis = 0  # Every matrix of a meets the same b, so together they are one tall matrix.
    elif a.ndim == 1:
        first_row_axis = before_columns
    else:
        first_row_axis = before_columns - 1
    return range(first_row_axis), range(first_row_axis, before_columns)


def product_of(call: Call) -> Product:
    """Describe a call of one of `OPERATORS` as a product."""
    attributes = call.attributes
    a = _transposed(call.input(0)) if attributes.get("transA") else call.input(0)
    b = _transposed(call.input(1)) if attributes.get("transB") else call.input(1)
    c = call.outputs[0]
    batch, rows = _batch_and_row_axes(a, b, c)

    batch_shape = c.shape[: len(batch)]
    a_shape = (*c.shape[: rows.stop], a.shape[-1])
    b_shape = batch_shape + b.shape[-2:]
    # A product takes b transposed, so the view's rows are b's last axis. A vector has only the summed one.
    b_rows = [len(b_shape) - 1] if b.ndim > 1 else []

    def like_c(position: int) -> View | None:
        spec = optional_input(call, position)
        return None if spec is None else view(input_slot(position), spec, c.shape, batch=batch, rows=rows)

    beta = attributes.get("beta", 1.0)
    return Product(
        a=view(input_slot(0), a, a_shape, batch=batch, rows=rows),
        b=view(input_slot(1), b, b_shape, batch=batch, rows=b_rows),
        c=view(OUTPUT, c, batch=batch, rows=rows),
        alpha=attributes.get("alpha", 1.0),
        beta=beta,
        bias=like_c(2) if beta != 0 else None,  # With a beta of 0, a NaN in the bias must not show.
        residual=like_c(3),
        activation=attributes.get("activation"),
    )


class Tiled(CudaKernel):
    """The product, tiled in shared memory and registers, with its epilogue."""

    name = "tiled"

    def product(self, call: Call) -> Product:
        return product_of(call)

    def configs(self, call: Call, context: Context) -> Iterable[Tiles]:
        return self.product(call).choices(device_of(context))

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        assert isinstance(record, Tiles)
        return Launch([self.product(call).step(record)])


def launch_on_cublas(limits: GridLimits, product: Product, *, tf32: bool) -> Launch:
    """Return the launch of a product of matrices. Sums that have an epilogue wait for it in float32."""
    assert isinstance(product.b, View)
    c_storage = cublas.storage_of(product.c)
    if not product.has_epilogue and c_storage is not None and c_storage.row_major:
        return Launch([cublas.multiplication(a=product.a, b=product.b, c=product.c, tf32=tf32)])
    sums, sums_bytes = scratch_sums(product, columns=product.n)
    multiplying = cublas.multiplication(a=product.a, b=product.b, c=sums, tf32=tf32)
    return Launch([multiplying, finishing_step(limits, product, sums)], scratch_bytes=sums_bytes)


class OnCublas(CublasKernel):
    """NVIDIA's product, with the epilogue as a second step."""

    def operands(self, call: Call) -> Sequence[View]:
        product = product_of(call)
        assert isinstance(product.b, View)
        return [product.a, product.b]

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        return launch_on_cublas(device.limits, product_of(call), tf32=self.tf32)


def kernels() -> Iterator[CudaKernel]:
    for op in OPERATORS:
        yield Tiled(op)
    yield from OnCublas.variants(OPERATORS)
