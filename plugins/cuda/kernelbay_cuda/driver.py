"""NVIDIA's driver, through ctypes, which adds less to each call than any wrapper of it does.

Loading the library does not initialise CUDA. `first_gpu` does, and from then on a child of `fork` cannot
use a GPU. Run as a script, this module prints the first GPU's name, or fails with the reason that there is
none. That is why it imports Kernelbay only to raise its errors.
"""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3

_PARAMETERS = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [c_void_p],
    "cuGetErrorString": [c_int, c_void_p],
    "cuDeviceGet": [c_void_p, c_int],
    "cuDeviceGetName": [c_void_p, c_int, c_int],
    "cuDeviceGetAttribute": [c_void_p, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [c_void_p, c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [c_void_p],
    "cuCtxSynchronize": [],
    "cuMemAlloc_v2": [c_void_p, c_size_t],
    "cuMemFree_v2": [c_void_p],
    "cuMemHostAlloc": [c_void_p, c_size_t, c_uint],
    "cuMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuPointerGetAttribute": [c_void_p, c_int, c_void_p],
    "cuModuleLoadData": [c_void_p, c_char_p],
    "cuModuleGetFunction": [c_void_p, c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuStreamCreate": [c_void_p, c_uint],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamBeginCapture_v2": [c_void_p, c_int],
    "cuStreamEndCapture": [c_void_p, c_void_p],
    "cuGraphInstantiateWithFlags": [c_void_p, c_void_p, c_uint64],
    "cuGraphDestroy": [c_void_p],
    "cuGraphLaunch": [c_void_p, c_void_p],
    "cuGraphExecDestroy": [c_void_p],
    "cuEventCreate": [c_void_p, c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuEventElapsedTime": [c_void_p, c_void_p, c_void_p],
    "cuEventDestroy_v2": [c_void_p],
}
"""The functions that we call. Each returns a status, which is 0 on success."""


def simulating() -> bool:
    """Return whether numba's simulator stands in for the GPU."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@cache
def library() -> ctypes.CDLL:
    """Return the driver, or raise `BackendUnavailable`."""
    try:
        loaded = ctypes.CDLL(_LIBRARY)
        for name, parameters in _PARAMETERS.items():
            getattr(loaded, name).argtypes = parameters
    except (OSError, AttributeError) as error:
        raise _unavailable(f"no NVIDIA driver ({error})") from None
    return loaded


def first_gpu() -> tuple[int, str]:
    """Initialise CUDA. Return the first GPU's handle and name, or raise `BackendUnavailable`."""
    driver = library()
    gpu = c_int()
    name = ctypes.create_string_buffer(256)
    # This stops at the first call that fails.
    status = (
        driver.cuInit(0) or driver.cuDeviceGet(byref(gpu), 0) or driver.cuDeviceGetName(name, len(name), gpu)
    )
    if status:
        raise _unavailable(f"no usable GPU ({meaning(status)})")
    return gpu.value, name.value.decode()


@cache
def gpu_name_from_a_child() -> str:
    """As `first_gpu`, but another process asks, so that this one can still fork."""
    import subprocess

    child = subprocess.run([sys.executable, "-P", __file__], capture_output=True, text=True)
    if child.returncode:
        raise _unavailable(child.stderr.strip())
    return child.stdout.strip()


def meaning(status: int) -> str:
    """Return the driver's words for a status."""
    text = c_char_p()
    library().cuGetErrorString(status, byref(text))
    words = f"CUDA error {status}: {(text.value or b'').decode()}"
    if status == _NOT_INITIALIZED:
        words += "; a child of `fork` cannot use CUDA if its parent has, so start workers with `spawn`"
    return words


def _unavailable(reason: str) -> BaseException:
    if __name__ == "__main__":
        return SystemExit(reason)
    from kernelbay import BackendUnavailable

    return BackendUnavailable(reason)


if __name__ == "__main__":
    print(first_gpu()[1])
