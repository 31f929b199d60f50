"""NVIDIA GPU kernels for Kernelbay, compiled by numba.cuda.

Each part imports only those below it:

    kernels/   what the runtime sees: each turns a call into a launch
    device.py  the `cuda` device, with its tensors (array.py, dlpack.py) and their memory (memory.py)
    steps.py   the building blocks of launches
    machines/  what carries a launch out: a real GPU, or numba's simulator
    routines/  the code that runs on the GPU
    launch.py  what a launch is: a list of steps, as plain data

Only `routines` and `machines` load numba, and nothing imports them until a tensor is on the GPU.
"""

from collections.abc import Callable

import kernelbay
from kernelbay_cuda.driver import gpu_name


@kernelbay.hookimpl
def kernelbay_devices() -> list[kernelbay.Device]:
    name = gpu_name()  # Without a GPU this raises, and the other hooks are not called.
    from kernelbay_cuda.device import device_named

    return [device_named(name)]


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    from kernelbay_cuda.kernels import attention, cublas, elementwise, movement, products, rows, windows

    modules = (attention, cublas, elementwise, movement, products, rows, windows)
    return [kernel for module in modules for kernel in module.kernels()]


@kernelbay.hookimpl
def kernelbay_delegates() -> list[kernelbay.Delegate]:
    from kernelbay_cuda.kernels.running import capture

    graph = kernelbay.Delegate("sequence", capture, implementation="graph", device="cuda", priority=100)
    return [graph]


@kernelbay.hookimpl
def kernelbay_perf_records() -> dict[str, Callable[..., kernelbay.PerfRecord]]:
    from kernelbay_cuda.kernels.tiles import Tiles

    return {"cuda.tiles": Tiles}
