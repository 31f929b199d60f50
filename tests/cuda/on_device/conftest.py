"""These checks run on a GPU under `make gpu-check`, and otherwise on the mock GPU and numba's simulator."""

import sys

import numpy as np

import mock_gpu
from kernelbay_cuda.driver import simulating

if mock_gpu.is_selected():
    mock_gpu.install()

if simulating():
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    def shared_array(self, shape, dtype, alignment=None):
        """The simulator's own is slow, races when threads switch often, and hides what was never written."""
        unwritten = np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype)
        return self._allocations.setdefault(sys._getframe(1).f_lineno, unwritten)

    FakeCUDAShared.array = shared_array
    sys.setswitchinterval(1e-5)  # at a barrier, each thread waits this long for one that spins
