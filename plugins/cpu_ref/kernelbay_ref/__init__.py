"""The reference backend computes each operator's definition in NumPy.

Every module of this package is searched for kernels, so a new one needs no entry in a list.
"""

from importlib import import_module
from pkgutil import iter_modules

import kernelbay
from kernelbay_ref.gemm_delegate import DELEGATES


@kernelbay.hookimpl
def kernelbay_kernels() -> list[kernelbay.Kernel]:
    modules = [import_module(f"{__name__}.{family.name}") for family in iter_modules(__path__)]
    found = (value for module in modules for value in vars(module).values())
    # One family may import another's kernel, which must still be offered once.
    return list(dict.fromkeys(value for value in found if isinstance(value, kernelbay.Kernel)))


@kernelbay.hookimpl
def kernelbay_delegates() -> list[kernelbay.Delegate]:
    return DELEGATES
