"""A mock GPU, on which the backend's real path through the driver and its compiled routines run.

`build` makes stand-ins for NVIDIA's driver and for cuBLAS, and gives the environment in which a process finds
them. That process then calls `install`. Each routine is still compiled and assembled for a GPU, and the same
LLVM code is compiled for the host, where it runs at a GPU's block sizes. Nothing here shows a GPU's speed.
"""

import ctypes
import os
import subprocess
from pathlib import Path

_SOURCES = Path(__file__).parent
_FOLDER_VARIABLE = "KERNELBAY_MOCK_GPU"
_DRIVER = "libcuda.so.1"
_CUBLAS = "libcublas.so.13"


def build(folder):
    """Compile the stand-ins into `folder`, and return the environment variables that select them."""

    def link(name, *inputs):
        options = ["-O2", "-march=native", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name]
        subprocess.run(["cc", *options, *inputs, "-lm"], check=True)

    link(_DRIVER, _SOURCES / "driver.c", _SOURCES / "threads.c")
    link(_CUBLAS, _SOURCES / "cublas.c", folder / _DRIVER)
    link("libcublasLt.so.13", folder / _CUBLAS)  # It is never called, but whoever looks for cuBLAS wants it.
    return {
        _FOLDER_VARIABLE: str(folder),
        "LD_LIBRARY_PATH": str(folder),
        "NUMBA_ENABLE_CUDASIM": "0",
        "CUDA_VISIBLE_DEVICES": "0",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_SOURCES.parent), os.environ.get("PYTHONPATH")])),
    }


def is_selected():
    return _FOLDER_VARIABLE in os.environ


def driver():
    return ctypes.CDLL(str(Path(os.environ[_FOLDER_VARIABLE], _DRIVER)), ctypes.RTLD_GLOBAL)


def variable(name):
    """One of the integers at the top of driver.c."""
    return ctypes.c_int.in_dll(driver(), f"mock_{name}")


compiled = []
"""The routines that this process has compiled."""


def install():
    from kernelbay_cuda.machines import code_cache

    driver()
    for library in ("libcublasLt.so.13", _CUBLAS):  # Once these are loaded, real ones are passed over.
        ctypes.CDLL(library)
    compile_for_a_gpu = code_cache.CodeCache._compile
    toolchain = code_cache._toolchain

    def compile_for_both(cache, step):
        from mock_gpu.hosting import host_image, recording_llvm_code

        compiled.append(step.routine)
        with recording_llvm_code() as modules:
            routine = compile_for_a_gpu(cache, step)
        return routine._replace(cubin=host_image(modules, routine.entry, step.grid.threads))

    code_cache.CodeCache._compile = compile_for_both
    code_cache._toolchain = lambda: f"mock {toolchain()}"
