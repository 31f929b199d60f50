"""Native steps for kernels that are functions, because the shapes of their results depend on the data."""

from collections.abc import Callable

import numpy as np

from kernelbay import Array, Context
from kernelbay.native import NativeLaunch, Step, Tape
from kernelbay_numba.pool import replay_on_pool


def as_function(step: Step, context: Context, inputs: int) -> Callable[..., None]:
    """A function that runs a step, which cannot fail, on its inputs and its one output."""
    locations = [(1 + number, 0) for number in range(inputs + 1)]  # Buffer 0 is the workspace.
    (tape,) = Tape.of(NativeLaunch(step), context.threads, inputs, np.array([locations]))
    replay = replay_on_pool(context, tape)
    memory_size = tape.memory_size
    workspace = context.workspace

    def run(*arrays: Array) -> None:
        replay(workspace.peek(memory_size), *arrays)

    return run
