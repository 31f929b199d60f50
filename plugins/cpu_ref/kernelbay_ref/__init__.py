"""The reference backend: each operator's definition, in NumPy."""

import numpy as np

import kernelbay


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    return [kernelbay.kernel("MatMul", name="numpy", priority=0)(lambda a, b: np.matmul(a, b))]
