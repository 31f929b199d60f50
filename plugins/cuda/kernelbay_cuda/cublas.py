"""NVIDIA's library of matrix products, through ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

import numpy as np

from kernelbay import KernelError, OutOfMemoryError
from kernelbay.native import delaying_forks
from kernelbay.ops import Tensor
from kernelbay_cuda.device import shared_device
from kernelbay_cuda.launch import LibraryCall, Queue, View

_LARGEST_INT = 2**31 - 1
_WORKSPACE_BYTES = 32 * 2**20

# The library's constants.
_DATA_TYPES = {"float32": 0, "float16": 2}
_SUMS_IN_FLOAT32 = 68
_SUMS_IN_FLOAT32_OF_TF32 = 77
_NO_NARROW_PARTIAL_SUMS = 16
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = 3

_MATRICES = [c_void_p, c_int, c_int, c_int64]
"""Their address, dtype, leading dimension and the stride from one to the next."""
_PARAMETERS = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasGemmStridedBatchedEx": [
        c_void_p,
        *[c_int] * 5,
        c_void_p,
        *_MATRICES,
        *_MATRICES,
        c_void_p,
        *_MATRICES,
        *[c_int] * 3,
    ],
}


@cache
def library() -> ctypes.CDLL | None:
    """Return cuBLAS, or None if it is not installed."""
    with delaying_forks():
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        loaded = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except DynamicLibNotFoundError:
        return None
    for name, parameters in _PARAMETERS.items():
        getattr(loaded, name).argtypes = parameters
    return loaded


def _check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise OutOfMemoryError("the GPU has no room for cuBLAS")
    if status:
        raise KernelError(f"cuBLAS failed with the status {status}")


class _Handle:
    """cuBLAS on one stream. With a workspace from us, it allocates nothing while a graph is captured."""

    def __init__(self, stream: int) -> None:
        cublas = library()
        assert cublas is not None, "a kernel declines without it"
        self.multiply = cublas.cublasGemmStridedBatchedEx
        self.pointer = c_void_p()
        self._workspace = shared_device().empty((_WORKSPACE_BYTES,), np.dtype(np.uint8))
        _check(cublas.cublasCreate_v2(byref(self.pointer)))
        _check(cublas.cublasSetStream_v2(self.pointer, stream))
        _check(cublas.cublasSetWorkspace_v2(self.pointer, self._workspace.address, _WORKSPACE_BYTES))
        _check(cublas.cublasSetMathMode(self.pointer, _NO_NARROW_PARTIAL_SUMS))


@cache
def _handle_for(stream: int) -> _Handle:
    return _Handle(stream)


class Storage(NamedTuple):
    """How a matrix lies in memory."""

    row_major: bool
    leading_dimension: int
    """The distance between its rows if it is row-major, and between its columns otherwise."""


def storage_of(matrices: View) -> Storage | None:
    """Return how each of the matrices is stored, or None if cuBLAS cannot take them where they lie."""
    batch, rows, columns = matrices.batch, matrices.rows, matrices.columns
    if not (batch.is_single and rows.is_single and columns.is_single) or batch.outer_stride < 0:
        return None
    if max(batch.length, rows.length, columns.length, rows.outer_stride, columns.outer_stride) > _LARGEST_INT:
        return None
    rows_are_contiguous = columns.length == 1 or columns.outer_stride == 1
    if rows_are_contiguous and (rows.length == 1 or rows.outer_stride >= columns.length):
        return Storage(row_major=True, leading_dimension=max(rows.outer_stride, columns.length))
    columns_are_contiguous = rows.length == 1 or rows.outer_stride == 1
    if columns_are_contiguous and columns.outer_stride >= rows.length:
        return Storage(row_major=False, leading_dimension=columns.outer_stride)
    return None


def multiplication(*, a: View, b: View, c: View, tf32: bool) -> LibraryCall:
    """Return the step for c = a · bᵀ, summed in float32. c is row-major, and `storage_of` takes all three.

    cuBLAS is column-major, so it sees a row-major matrix as its transpose. We ask it for cᵀ = b · aᵀ.
    """
    a_storage, b_storage, c_storage = storage_of(a), storage_of(b), storage_of(c)
    assert a_storage and b_storage and c_storage and c_storage.row_major
    transpose_b = b_storage.row_major
    transpose_a = not a_storage.row_major
    sizes = (c.columns.length, c.rows.length, a.columns.length)
    a_layout = (_DATA_TYPES[a.data.dtype], a_storage.leading_dimension, a.batch.outer_stride)
    b_layout = (_DATA_TYPES[b.data.dtype], b_storage.leading_dimension, b.batch.outer_stride)
    c_layout = (_DATA_TYPES[c.data.dtype], c_storage.leading_dimension, c.batch.outer_stride)
    matrices = c.batch.length
    arithmetic = _SUMS_IN_FLOAT32_OF_TF32 if tf32 else _SUMS_IN_FLOAT32
    alpha, beta = byref(c_float(1)), byref(c_float(0))

    def ready(stream: int) -> Queue:
        handle = _handle_for(stream)

        def queue(tensors: Sequence[Tensor]) -> None:
            status = handle.multiply(
                handle.pointer,
                transpose_b,
                transpose_a,
                *sizes,
                alpha,
                b.data.address(tensors),
                *b_layout,
                a.data.address(tensors),
                *a_layout,
                beta,
                c.data.address(tensors),
                *c_layout,
                matrices,
                arithmetic,
                _DEFAULT_ALGORITHM,
            )
            _check(status)

        return queue

    return LibraryCall(ready)
