"""The determinants of many small matrices, as geometry and graphics need them. See docs/fast-kernels.md."""

from typing import NamedTuple

import kernelbay
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay_numba.toolkit import Elements, SimdKernel, Word, package_digest

LARGEST_ORDER = 4


class Arguments(NamedTuple):
    matrices: Elements
    determinants: Elements
    count: Word
    matrices_per_task: Word


class Det(SimdKernel):
    """Gaussian elimination, with a matrix in each lane of a vector."""

    op = "Det"
    name = "lanes"
    dtypes = ("float32",)
    contiguous = True
    priority = 110

    def declines(self, call: kernelbay.Call) -> str | None:
        if 1 <= call.input(0).shape[-1] <= LARGEST_ORDER:
            return None
        return f"takes matrices of 1 to {LARGEST_ORDER} rows"

    def reshape(
        self, call: kernelbay.Call, prepared: None, record: kernelbay.PerfRecord, context: kernelbay.Context
    ) -> NativeLaunch:
        target = self.target(context)
        order = call.input(0).shape[-1]
        count = call.outputs[0].size
        split = target.split(count, cost=count * order**3)
        arguments = Arguments(
            matrices=Address.input(0),
            determinants=Address.output(),
            count=count,
            matrices_per_task=split.items_per_task,
        )
        # The order is a size, but one with so few values can be a parameter.
        function = target.routine("simd_backend.routines:determinants", order)
        return NativeLaunch(Step(function, arguments, tasks=split.tasks))


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    return [Det()]


@kernelbay.hookimpl
def kernelbay_fingerprint() -> str:
    return package_digest(__name__)
