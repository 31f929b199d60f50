"""What a kernel needs in order to get code: an instruction set and the code cache."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Self

from kernelbay import Context, Kernel, KernelError
from kernelbay.ops import ceil_div
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.code.host import host_level
from kernelbay_numba.fingerprint import PACKAGE, remember_source
from kernelbay_numba.isa import InstructionSet, best_for
from kernelbay_numba.levels import level_named

FMAS_PER_OPERATION = 6
"""The multiply-adds that the micro-kernel does in the time of one simple operation on an element."""

# Handing over a smaller task than this costs more than doing it.
_OPERATIONS_PER_TASK = 16_384
# Several tasks to a thread let a fast thread take over from a slow one.
_TASKS_PER_THREAD = 16


def host_isa() -> InstructionSet:
    """The best instruction set that this machine's processor has."""
    return isa_at(None)


@cache
def isa_at(level_name: str | None) -> InstructionSet:
    """The instruction set for a context's `level`."""
    level = level_named(level_name) or host_level()
    return best_for(level.features)


class Split(NamedTuple):
    """How some items of work are shared out. A routine goes through its own with `items_of_task`."""

    tasks: int
    items_per_task: int


class Target(NamedTuple):
    """The instruction set and the threads that a launch is made for."""

    isa: InstructionSet
    context: Context

    @property
    def threads(self) -> int:
        """How many threads share a step's tasks."""
        return self.context.threads

    def routine(self, name: str, *parameters: Hashable) -> int:
        """The address of a routine, which is compiled if it is not in the code cache.

        Args:
            name: "module:function", where `function(isa, *parameters)` gives the routine. This backend's own
                are named "file.function", after their place in `routines`.
            *parameters: What the code is specialised on: integers, strings, None and tuples of those. Code
                is never freed, so they should have few values, and sizes belong among the arguments.
        """
        level = level_named(self.context.level)
        return address_of(self.context.cache_dir, name, self.isa, *parameters, level=level)

    def microkernel(self, dtype: str) -> int:
        """The address of the micro-kernel for "float32" or "float64", which `multiply_panel` takes."""
        return self.routine("microkernel.multiply", dtype, self.isa.tiles[0], "strided")

    def split(self, items: int, cost: int) -> Split:
        """Share out so many items, which together are worth `cost` simple operations on one element."""
        items_per_task = max(1, ceil_div(items, self.task_count(cost)))
        return Split(tasks=ceil_div(items, items_per_task), items_per_task=items_per_task)

    def task_count(self, cost: int) -> int:
        """How many tasks to make of work that is worth `cost` simple operations on one element."""
        if self.threads == 1:
            return 1
        return max(1, min(cost // _OPERATIONS_PER_TASK, _TASKS_PER_THREAD * self.threads))


class SimdKernel(Kernel):
    """A kernel whose `reshape` returns native steps that run routines.

    Saved models hold its launches and its code. So an address must reach a step only as an `Address`, as an
    array, or as the very number that its `Target` gave. A kernel that cannot keep to that sets `can_be_saved`
    to False.
    """

    can_be_saved = True
    isa: InstructionSet | None = None
    """The instruction set to plan for. By default it is the best of the runtime's level."""

    def __init_subclass__(cls) -> None:
        # Code is stored under its source's digest, which has to be that of the source that is running.
        package, _, _ = cls.__module__.partition(".")
        if package != PACKAGE:
            with suppress(KernelError):  # A class in a notebook has no source, but its routines may have.
                remember_source(package)

    def target(self, context: Context) -> Target:
        """What gives the kernel its routines, and tells it how many tasks to make."""
        return Target(self.isa or isa_at(context.level), context)


class NumbaKernel(SimdKernel):
    """The base of this backend's kernels. `op` may start with a domain, and `isa` is the host's if None."""

    priority = 100
    shares_launches = True
    compiles_in_reshape = True
    takes_recorded_sizes = True
    dispensable = True

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        self.domain, _, self.op = op.rpartition(".")
        self.isa = isa

    @classmethod
    def variants(cls, op: str, isa: InstructionSet | None) -> list[Self]:
        """The kernels of this class for an operator."""
        return [cls(op, isa)]


def even_part(count: int, most: int) -> int:
    """The size of a part, when `count` is cut into the fewest nearly equal parts of at most `most`."""
    return ceil_div(count, ceil_div(count, most))
