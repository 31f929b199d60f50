"""NVIDIA GPU kernels for Kernelbay, compiled by numba.cuda.

Only `gpu` and `device_code` load numba, and nothing imports them until a tensor is on the GPU.
"""

from collections.abc import Callable

import kernelbay
from kernelbay_cuda.driver import gpu_name


@kernelbay.hookimpl
def kernelbay_devices() -> list[kernelbay.Device]:
    name = gpu_name()  # without a GPU this raises, and the other hooks are not called
    from kernelbay_cuda.device import CudaDevice

    return [CudaDevice(name)]


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    from kernelbay_cuda.kernels import Add, MatMul

    return [Add(), MatMul()]


@kernelbay.hookimpl
def kernelbay_perf_records() -> dict[str, Callable[..., kernelbay.PerfRecord]]:
    from kernelbay_cuda.kernels import TileRecord

    return {"cuda.tile": TileRecord}
