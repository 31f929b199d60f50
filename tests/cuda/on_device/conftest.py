"""These checks run on a GPU under `make gpu-check`, and on numba's simulator under `make test`."""

import sys

import numpy as np

from kernelbay_cuda.driver import simulating

if simulating():
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    def shared_array(self, shape, dtype):
        """The simulator's own is slow, races when threads switch often, and hides what was never written."""
        unwritten = np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype)
        return self._allocations.setdefault(sys._getframe(1).f_lineno, unwritten)

    FakeCUDAShared.array = shared_array
    sys.setswitchinterval(1e-5)  # at a barrier, each thread waits this long for one that spins
