"""NVIDIA GPU kernels for Kernelbay, compiled by numba.cuda.

    kernels/   what the runtime sees: each turns a call into a `Launch`, which is plain data
    routines/  the code that runs on the GPU
    machines/  what carries a launch out: a real GPU, or numba's simulator

Only `routines` and `machines` load numba, and nothing imports them until a tensor is on the GPU.
"""

from collections.abc import Callable

import kernelbay
from kernelbay_cuda.driver import gpu_name


@kernelbay.hookimpl
def kernelbay_devices() -> list[kernelbay.Device]:
    name = gpu_name()  # without a GPU this raises, and the other hooks are not called
    from kernelbay_cuda.device import device_named

    return [device_named(name)]


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    from kernelbay_cuda.kernels import attention, cublas, elementwise, movement, products, rows, windows

    modules = (attention, cublas, elementwise, movement, products, rows, windows)
    return [kernel for module in modules for kernel in module.kernels()]


@kernelbay.hookimpl
def kernelbay_delegates() -> list[kernelbay.Delegate]:
    from kernelbay_cuda.kernels.base import captured

    return [kernelbay.Delegate("sequence", captured, "graph", device="cuda", priority=100)]


@kernelbay.hookimpl
def kernelbay_perf_records() -> dict[str, Callable[..., kernelbay.PerfRecord]]:
    from kernelbay_cuda.kernels.tiles import Tiles

    return {"cuda.tiles": Tiles}
