"""What a kernel needs in order to get code: an instruction set and the code cache."""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple, Self

from kernelbay import Context, Kernel
from kernelbay.ops import ceil_div
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.code.host import host_level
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


class Target(NamedTuple):
    """The instruction set and the threads that a launch is made for."""

    isa: InstructionSet
    context: Context

    @property
    def threads(self) -> int:
        return self.context.threads

    def routine(self, name: str, *parameters: Hashable) -> int:
        """The address of `routines.<name>(isa, *parameters)`, which is compiled if it is new."""
        level = level_named(self.context.level)
        return address_of(self.context.cache_dir, name, self.isa, *parameters, level=level)

    def task_count(self, cost: int) -> int:
        """How many tasks to make of work that is worth `cost` simple operations on one element."""
        if self.threads == 1:
            return 1
        return max(1, min(cost // _OPERATIONS_PER_TASK, _TASKS_PER_THREAD * self.threads))


class NumbaKernel(Kernel):
    """The base of this backend's kernels. `op` may start with a domain, and `isa` is the host's if None."""

    priority = 100
    shares_launches = True
    can_be_saved = True
    takes_recorded_sizes = True
    dispensable = True

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        self.domain, _, self.op = op.rpartition(".")
        self.isa = isa

    @classmethod
    def variants(cls, op: str, isa: InstructionSet | None) -> list[Self]:
        """The kernels of this class for an operator."""
        return [cls(op, isa)]

    def target(self, context: Context) -> Target:
        return Target(self.isa or isa_at(context.level), context)


def even_part(count: int, most: int) -> int:
    """The size of a part, when `count` is cut into the fewest nearly equal parts of at most `most`."""
    return ceil_div(count, ceil_div(count, most))
