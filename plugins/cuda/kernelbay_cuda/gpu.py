"""The one module that imports numba.cuda."""

import threading
import warnings
from typing import Any

from numba import cuda

__all__ = ["cuda", "launch", "launch_for_each"]

_BLOCK = 256
_one_at_a_time = threading.Lock()  # the simulator allows no more, and a GPU's default stream does no more


def launch(kernel: Any, blocks: int, threads: int | tuple[int, int], *arguments: Any) -> None:
    """Run a kernel to its end, so that a caller on any stream may read its outputs and reuse its inputs."""
    if not blocks:
        return
    with _one_at_a_time:
        with warnings.catch_warnings(action="ignore"):  # numba warns of small grids, which small tensors need
            configured = kernel[blocks, threads]
        configured(*arguments)
        cuda.synchronize()


def launch_for_each(kernel: Any, count: int, *arguments: Any) -> None:
    """Run a kernel on at least `count` threads."""
    launch(kernel, -(-count // _BLOCK), min(count, _BLOCK), *arguments)
