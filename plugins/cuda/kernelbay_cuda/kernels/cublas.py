"""cuBLAS as a rival to the tiled product. It serves a call once it has won a tuning."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

from kernelbay import Call, KernelError
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.driver import simulating
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.copies import looping
from kernelbay_cuda.kernels.products import OPERATORS, product_of
from kernelbay_cuda.launch import Launch, Step, View

_LARGEST = 2**31 - 1


@cache
def _library() -> Any:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except DynamicLibNotFoundError:
        return None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise KernelError(f"{name} failed with the status {status}")


@cache
def _handle(stream: int) -> ctypes.c_void_p:
    """A new handle is in the default math mode, which never uses TF32."""
    handle = ctypes.c_void_p()
    _call("cublasCreate_v2", ctypes.byref(handle))
    _call("cublasSetStream_v2", handle, ctypes.c_void_p(stream))
    return handle


def _layout(matrices: View) -> tuple[int, int] | None:
    """For the matrix [columns, rows], which cuBLAS stores by columns: whether to transpose, and the pitch."""
    if any(len(axes.sizes) > 1 for axes in matrices[1:]):
        return None
    ((rows,), (row_stride,)), ((columns,), (column_stride,)) = matrices.rows, matrices.columns
    if (columns == 1 or column_stride == 1) and (rows == 1 or row_stride >= columns):
        return 0, max(row_stride, columns)
    if (rows == 1 or row_stride == 1) and column_stride >= rows:
        return 1, column_stride
    return None


def multiply(stream: int, a: View, b: View, c: View, m: int, n: int, k: int) -> None:
    """c stored by rows is cᵀ stored by columns, and cᵀ = b · aᵀ."""
    layouts = [layout for layout in map(_layout, (b, a, c)) if layout]
    left, right, result = (
        (ctypes.c_void_p(each.data), pitch, ctypes.c_longlong(each.batch.strides[0]))
        for each, (_, pitch) in zip((b, a, c), layouts)
    )
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    form = 1 - layouts[0][0], layouts[1][0], n, m, k
    _call(
        "cublasSgemmStridedBatched", _handle(stream), *form, one, *left, *right, zero, *result, *c.batch.sizes
    )


class Cublas(CudaKernel):
    """NVIDIA's product in true float32, with the epilogue as a second step."""

    name = "cublas"
    dtypes = ("float32",)
    priority = 90

    def declines(self, call: Call) -> str | None:
        if not all(spec.size for spec in call.inputs if spec):
            return "has nothing to multiply"
        for matrices in product_of(call)[:3]:
            assert isinstance(matrices, View)
            layout, counts = _layout(matrices), [axes.sizes[0] for axes in matrices[1:]]
            if not layout or matrices.batch.strides[0] < 0 or max(*layout, *counts) > _LARGEST:
                return "needs evenly spaced matrices with contiguous rows or columns"
        return None if _library() else "cuBLAS is not installed"

    def plan(self, call: Call, record: None, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.epilogue import separate

        product = product_of(call)
        steps = [Step(multiply, 1, 0, (product.a, product.b, product.c, *product.sizes))]
        if product.alpha != 1 or any(product.terms) or product.activation:
            routine, count = separate(product.terms, product.activation), call.outputs[0].size
            steps.append(
                looping(device, routine, count, product.c.data, product.epilogue, count, *product.sizes[:2])
            )
        return Launch(steps)


def kernels() -> Iterator[CudaKernel]:
    return map(Cublas, () if simulating() else OPERATORS)
