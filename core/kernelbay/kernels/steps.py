"""Native steps: the convention by which compiled code joins a launch, whatever its language.

    int64_t step(const int64_t *arguments, int64_t task, void *scratch);

Every task in `range(tasks)` is called once, in any order and on any thread; a step starts when the one
before it has ended. It returns 0, or a status that stops the launch.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernelbay.devices.device import CACHE_LINE
from kernelbay.errors import KernelbayError, KernelError
from kernelbay.tensors import round_up

StepFunction = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_void_p
)
"""The ctypes type of a step's function."""

INPUT, OUTPUT, WORKSPACE = range(3)


class Address(NamedTuple):
    """A place in memory that is known only when the launch runs."""

    space: int
    """Whether it lies in an input, in an output, or in the launch's workspace."""
    position: int = 0
    """Which input or output."""
    offset: int = 0
    """In bytes, from the tensor's first element."""

    @classmethod
    def input(cls, position: int) -> "Address":
        """The first element of the input at this position."""
        return cls(INPUT, position)

    @classmethod
    def output(cls, position: int = 0) -> "Address":
        """The first element of the output at this position."""
        return cls(OUTPUT, position)

    def plus(self, offset: int) -> "Address":
        """The address `offset` bytes further on."""
        return Address(self.space, self.position, self.offset + offset)


class Step(NamedTuple):
    """A native step: a C function that is called once for each of its tasks, on the runtime's threads."""

    function: Any
    """The C function: its address, or a ctypes function, which the step keeps alive."""
    arguments: Sequence[Any]
    """One 64-bit word each: an int, a float (as a double), an `Address`, or an array (its address, and the
    array is kept alive). None is a null pointer. A tuple of ints is laid out in place."""
    tasks: int = 1
    """How many pieces the work is divided into."""
    scratch: int = 0
    """Bytes that each task may use at `scratch`, which is aligned to a cache line."""
    error: Callable[[int], KernelbayError] | None = None
    """Makes the exception for a status other than 0."""


class NativeLaunch:
    """A launch made of native steps. A kernel fills it in `reshape`, and nothing changes it afterwards."""

    def __init__(self, *steps: Step, routine: str = "") -> None:
        self.steps = list(steps)
        """They run one after another."""
        self.routine = routine
        """The inner routine's name, for profiles."""
        self.workspace = 0
        """The bytes that have been reserved."""

    def add(self, step: Step) -> None:
        """Append a step."""
        self.steps.append(step)

    def reserve(self, size: int) -> Address:
        """`size` bytes that all steps of this launch share, aligned to a cache line."""
        address = Address(WORKSPACE, 0, self.workspace)
        self.workspace += round_up(size, CACHE_LINE)
        return address


def python_step(function: Callable[[Any, int], None]) -> tuple[Any, Callable[[int], KernelbayError]]:
    """A step's `function` and `error`, for `function(arguments, task)` written in Python.

    It runs inside a replay, whose memory and threads are in use, so it must not call a runtime.
    """
    failures: list[BaseException] = []

    def guarded(arguments: Any, task: int, _scratch: int) -> int:
        try:
            function(arguments, task)
        except BaseException as failure:  # nothing may unwind through native frames
            failures[:] = [failure]
            return 1
        return 0

    def error(_status: int) -> KernelbayError:
        if not isinstance(failures[0], Exception):
            raise failures[0]
        if isinstance(failures[0], KernelbayError):
            return failures[0]
        return KernelError(f"{type(failures[0]).__name__}: {failures[0]}")

    return StepFunction(guarded), error
