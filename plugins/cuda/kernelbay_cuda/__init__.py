"""NVIDIA GPU kernels for Kernelbay, compiled by numba.cuda.

Each part imports only those below it:

    kernels/     what the runtime sees: each turns a call into a launch
    device.py    the `cuda` device, with its tensors (array.py, dlpack.py) and their memory (memory.py)
    steps.py     the building blocks of launches
    machines/    what carries a launch out: a real GPU, or numba's simulator
    compiler.py  from a routine to the GPU's machine code
    routines/    the code that runs on the GPU
    launch.py    what a launch is: a list of steps, as plain data
    driver.py    NVIDIA's driver

Only a routine that is missing from the code cache loads numba.
"""

from collections.abc import Callable

import kernelbay
from kernelbay_cuda import driver


@kernelbay.hookimpl
def kernelbay_devices() -> list[kernelbay.Device]:
    if not driver.simulating():
        driver.library()  # Without a driver this raises, and the other hooks are not called.
    from kernelbay_cuda.device import shared_device

    return [shared_device()]


@kernelbay.hookimpl
def kernelbay_obstacle() -> str | None:
    from kernelbay_cuda.device import shared_device

    try:
        shared_device().describe()
    except kernelbay.BackendUnavailable as error:
        return str(error)
    return None


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    from kernelbay_cuda.kernels import (
        attention,
        convolution,
        elementwise,
        gathers,
        movement,
        pad,
        pooling,
        products,
        resize,
        rows,
        transposed,
    )

    modules = (
        attention,
        convolution,
        elementwise,
        gathers,
        movement,
        pad,
        pooling,
        products,
        resize,
        rows,
        transposed,
    )
    return [kernel for module in modules for kernel in module.kernels()]


@kernelbay.hookimpl
def kernelbay_delegates() -> list[kernelbay.Delegate]:
    from kernelbay_cuda.kernels.running import LaunchSequence

    graph = kernelbay.Delegate(
        "sequence", LaunchSequence, implementation="graph", device="cuda", priority=100
    )
    return [graph]


@kernelbay.hookimpl
def kernelbay_perf_records() -> dict[str, Callable[..., kernelbay.PerfRecord]]:
    from kernelbay_cuda.kernels.tiles import Tiles

    return {"cuda.tiles": Tiles}
