"""Whether there is a GPU, asked of the driver itself: asking numba would cost every CPU run its import."""

import ctypes
import os
import sys

from kernelbay import BackendUnavailable

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
SIMULATOR = "numba's CUDA simulator"


def simulating() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def gpu_name() -> str:
    """The name of the first GPU. Raises `BackendUnavailable` with the reason if there is none."""
    if simulating():
        return SIMULATOR
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise BackendUnavailable(f"no NVIDIA driver ({error})") from None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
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
