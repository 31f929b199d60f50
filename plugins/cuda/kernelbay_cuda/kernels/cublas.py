"""cuBLAS as a rival to the tiled product. It serves a call once it has won a tuning."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from kernelbay import Call, KernelError, PerfRecord
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.driver import simulating
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.products import OPERATORS, product_of
from kernelbay_cuda.launch import Launch, LibraryCall, Step, View

_LARGEST_INT = 2**31 - 1


@cache
def _library() -> ctypes.CDLL | None:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except DynamicLibNotFoundError:
        return None


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise KernelError(f"{name} failed with the status {status}")


@cache
def _handle(stream: int) -> ctypes.c_void_p:
    """Return cuBLAS's handle for a stream. A new handle is in the default math mode, which has no TF32."""
    handle = ctypes.c_void_p()
    _call("cublasCreate_v2", ctypes.byref(handle))
    _call("cublasSetStream_v2", handle, ctypes.c_void_p(stream))
    return handle


class _Storage(NamedTuple):
    """How a matrix lies in memory."""

    row_major: bool
    leading_dimension: int
    """The distance between its rows if it is row-major, and between its columns otherwise."""


def _storage(matrices: View) -> _Storage | None:
    """Return how each of the matrices is stored, or None if cuBLAS has no way to describe it."""
    if any(len(axes.sizes) > 1 for axes in (matrices.batch, matrices.rows, matrices.columns)):
        return None
    rows, row_stride = matrices.rows.sizes[0], matrices.rows.strides[0]
    columns, column_stride = matrices.columns.sizes[0], matrices.columns.strides[0]
    if (columns == 1 or column_stride == 1) and (rows == 1 or row_stride >= columns):
        return _Storage(row_major=True, leading_dimension=max(row_stride, columns))
    if (rows == 1 or row_stride == 1) and column_stride >= rows:
        return _Storage(row_major=False, leading_dimension=column_stride)
    return None


def _can_take(matrices: View) -> bool:
    """Return whether cuBLAS can read or write these matrices where they lie."""
    storage = _storage(matrices)
    if storage is None or matrices.batch.strides[0] < 0:
        return False
    sizes = storage.leading_dimension, matrices.batch.length, matrices.rows.length, matrices.columns.length
    return max(sizes) <= _LARGEST_INT


def multiply(stream: int, *, a: View, b: View, c: View, m: int, n: int, k: int) -> None:
    """Queue c = a · bᵀ.

    cuBLAS is column-major, so it sees a row-major matrix as its transpose. We ask it for cᵀ = b · aᵀ.
    """
    a_storage, b_storage, c_storage = _storage(a), _storage(b), _storage(c)
    assert a_storage and b_storage and c_storage, "`declines` has checked these"
    transpose_b = b_storage.row_major
    transpose_a = not a_storage.row_major
    alpha, beta = ctypes.c_float(1), ctypes.c_float(0)
    _call(
        "cublasSgemmStridedBatched",
        _handle(stream),
        int(transpose_b),
        int(transpose_a),
        n,
        m,
        k,
        ctypes.byref(alpha),
        ctypes.c_void_p(b.data),
        b_storage.leading_dimension,
        ctypes.c_longlong(b.batch.strides[0]),
        ctypes.c_void_p(a.data),
        a_storage.leading_dimension,
        ctypes.c_longlong(a.batch.strides[0]),
        ctypes.byref(beta),
        ctypes.c_void_p(c.data),
        c_storage.leading_dimension,
        ctypes.c_longlong(c.batch.strides[0]),
        c.batch.length,
    )


class Cublas(CudaKernel):
    """NVIDIA's product in true float32, with the epilogue as a second step."""

    name = "cublas"
    dtypes = ("float32",)
    priority = 90

    def declines(self, call: Call) -> str | None:
        if not all(spec.size for spec in call.inputs if spec):
            return "has nothing to multiply"
        product = product_of(call)
        assert isinstance(product.b, View)
        if not all(_can_take(matrices) for matrices in (product.a, product.b, product.c)):
            return "needs evenly spaced matrices with contiguous rows or columns"
        return None if _library() else "cuBLAS is not installed"

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        from kernelbay_cuda.routines.epilogue import in_place_epilogue

        product = product_of(call)
        multiplication = LibraryCall(
            multiply,
            {"a": product.a, "b": product.b, "c": product.c, "m": product.m, "n": product.n, "k": product.k},
        )
        if not product.has_epilogue:
            return Launch([multiplication])
        count = call.outputs[0].size
        epilogue = Step(
            in_place_epilogue(product.epilogue_kind),
            device.limits.looping_grid(count),
            c=product.c.data,
            epilogue=product.epilogue_arguments,
            count=count,
            m=product.m,
            n=product.n,
        )
        return Launch([multiplication, epilogue])


def kernels() -> Iterator[CudaKernel]:
    if not simulating():
        for op in OPERATORS:
            yield Cublas(op)
