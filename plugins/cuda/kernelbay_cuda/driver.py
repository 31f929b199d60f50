"""Finds out whether there is a GPU. It asks the driver, so that no run on the CPU has to import numba."""

import ctypes
import os
import sys

from kernelbay import BackendUnavailable

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
SIMULATOR = "numba's CUDA simulator"


def simulating() -> bool:
    """Return whether numba's simulator stands in for the GPU."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def gpu_name() -> str:
    """Return the name of the first GPU, or raise `BackendUnavailable` with the reason that there is none."""
    if simulating():
        return SIMULATOR
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise BackendUnavailable(f"no NVIDIA driver ({error})") from None
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    # Each call returns 0 on success, so this stops at the first that fails.
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    if status:
        cause = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(cause))
        raise BackendUnavailable(f"no usable GPU (CUDA error {status}: {(cause.value or b'').decode()})")
    return name.value.decode()
