"""MatMul, Gemm and FusedMatMul."""

from collections.abc import Iterable, Iterator

from kernelbay import Call, Context, Spec
from kernelbay.ops import broadcast_strides
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel, device_of
from kernelbay_cuda.kernels.copies import pointer
from kernelbay_cuda.kernels.tiles import Product, Tiles
from kernelbay_cuda.launch import OUTPUT, Launch, View

OPERATORS = ("MatMul", "Gemm", "kernelbay.FusedMatMul")


def _transposed(spec: Spec) -> Spec:
    return Spec(spec.shape[::-1], spec.dtype, spec.strides[::-1])


def product_of(call: Call) -> Product:
    attributes, c = call.attributes, call.outputs[0]
    a = _transposed(call.input(0)) if attributes.get("transA") else call.input(0)
    b = _transposed(call.input(1)) if attributes.get("transB") else call.input(1)
    axes = range(c.ndim)
    # c's axes are the batch, then a's rows and b's columns unless those are vectors.
    columns = axes[-1:] if b.ndim > 1 else axes[:0]
    leading = axes[: c.ndim - len(columns)]
    rows = leading if b.ndim <= 2 else leading[-1:] if a.ndim > 1 else axes[:0]  # one b: one tall product
    batch = leading[: len(leading) - len(rows)]

    def like_c(tensor: int, spec: Spec | None) -> View | None:
        return spec and View.of(pointer(tensor, spec), c.shape, broadcast_strides(spec, c.shape), batch, rows)

    k, outer = a.shape[-1], c.shape[: len(batch)]
    a_shape = (*outer, *(c.shape[axis] for axis in rows), k) if a.ndim > 1 else (*outer, k)
    a_view = View.of(pointer(0, a), a_shape, broadcast_strides(a, a_shape), batch, rows)
    b_shape = (*outer, *b.shape[-2:])
    lines = range(len(outer) + 1, len(b_shape))
    b_view = View.of(pointer(1, b), b_shape, broadcast_strides(b, b_shape), batch, lines)
    bias, residual = (*call.inputs, None, None)[2:4]
    beta = attributes.get("beta", 1.0)
    return Product(
        a_view,
        b_view,
        View.of(pointer(OUTPUT, c), c.shape, c.strides, batch, rows),
        attributes.get("alpha", 1.0),
        beta,
        like_c(2, bias if beta else None),
        like_c(3, residual),
        attributes.get("activation"),
    )


class Tiled(CudaKernel):
    """The product, tiled in shared memory and registers, with its epilogue."""

    name = "tiled"
    product = staticmethod(product_of)

    def configs(self, call: Call, context: Context) -> Iterable[Tiles]:
        return self.product(call).choices(device_of(context))

    def plan(self, call: Call, record: Tiles, device: CudaDevice) -> Launch:
        return Launch([self.product(call).step(record)])


def kernels() -> Iterator[CudaKernel]:
    return map(Tiled, OPERATORS)
