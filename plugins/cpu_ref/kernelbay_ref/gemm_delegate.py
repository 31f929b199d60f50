"""The "gemm" delegate of last resort runs NumPy's matrix product as one step."""

from typing import Any

import numpy as np

from kernelbay import Array, Context, Delegate, PerfRecord
from kernelbay.native import GemmProblem, GemmRoutine, Matrices, NativeLaunch, Step, python_step
from kernelbay.ops import DType, Shape


class _Memory:
    """This object shows NumPy an array that lies at an address."""

    def __init__(self, address: int, shape: Shape, strides: Shape | None, dtype: DType) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": dtype.str,
            "shape": shape,
            "strides": strides,
        }


class NumpyGemm(GemmRoutine):
    def __init__(self, context: Context, dtype: str) -> None:
        self._dtype = np.dtype(dtype)

    def add_steps(self, launch: NativeLaunch, problem: GemmProblem, packed: Any, record: PerfRecord) -> None:
        batch, m, n, k = problem.batch, problem.m, problem.n, problem.k

        def multiply(addresses: Any, _task: int) -> None:
            a = self._view(addresses[0], problem.a, batch, m, k)
            b = self._view(addresses[1], problem.b, batch, k, n)
            c = np.asarray(_Memory(addresses[2], (*batch, m, n), None, self._dtype))
            with np.errstate(all="ignore"):  # Infinity and NaN are answers.
                np.matmul(a, b, out=c)

        function, error = python_step(multiply)
        launch.add(Step(function, [problem.a.address, problem.b.address, problem.c], error=error))

    def _view(self, address: int, matrices: Matrices, batch: Shape, rows: int, columns: int) -> Array:
        batch_strides = matrices.batch_strides or [0] * len(batch)
        steps = (*batch_strides, matrices.row_stride, matrices.column_stride)
        strides = tuple(step * self._dtype.itemsize for step in steps)
        return np.asarray(_Memory(address, (*batch, rows, columns), strides, self._dtype))


DELEGATES = [Delegate("gemm", NumpyGemm, "numpy", dtype, priority=0) for dtype in ("float32", "float64")]
