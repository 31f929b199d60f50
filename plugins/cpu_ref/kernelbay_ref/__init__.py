"""The reference backend computes each operator's definition in NumPy.

A new operator's kernel needs its name in `families.py`.
"""

from importlib import import_module

import kernelbay
from kernelbay_ref.families import FAMILY_OF
from kernelbay_ref.gemm_delegate import DELEGATES


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.LazyKernels]:
    return [kernelbay.LazyKernels(FAMILY_OF, _kernels_of)]


def _kernels_of(op: str) -> list[kernelbay.Kernel]:
    family = import_module(f"{__name__}.{FAMILY_OF[op]}")
    domain, _, name = op.rpartition(".")
    kernels = (value for value in vars(family).values() if isinstance(value, kernelbay.Kernel))
    return [kernel for kernel in kernels if kernel.op == name and kernel.domain == domain]


@kernelbay.hookimpl
def kernelbay_delegates() -> list[kernelbay.Delegate]:
    return DELEGATES
