"""What a kernel needs in order to get code: an instruction set and the cache."""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from kernelbay import Context, Kernel
from kernelbay_numba.code.cache import address_of
from kernelbay_numba.code.locks import using_linker
from kernelbay_numba.isa import InstructionSet, best_for


@cache
def host_isa() -> InstructionSet:
    """The best instruction set that this machine's processor has."""
    with using_linker():
        from kernelbay_numba.code.machine import processor

        return best_for(processor().enabled)


class Target(NamedTuple):
    isa: InstructionSet
    context: Context

    @property
    def threads(self) -> int:
        return self.context.threads

    def routine(self, name: str, *parameters: Hashable) -> int:
        """The address of `routines.<name>(isa, *parameters)`."""
        return address_of(self.context.cache_dir, name, self.isa, *parameters)

    def task_count(self, cost: int) -> int:
        """How many tasks to make of work that is worth `cost` simple operations on one element.

        Several to a thread let a fast thread take over from a slow one; too small a task costs more to
        hand over than to do.
        """
        return max(1, min(cost // 16_384, 16 * self.threads)) if self.threads > 1 else 1


class NumbaKernel(Kernel):
    priority = 100
    shares_launches = True
    dispensable = True

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        self.domain, _, self.op = op.rpartition(".")
        self._isa = isa

    def target(self, context: Context) -> Target:
        return Target(self._isa or host_isa(), context)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return count + -count % size
