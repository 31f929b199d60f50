"""Public names whose modules are imported on first use. A saved model starts without most of them."""

import sys
from collections.abc import Iterable, Mapping
from importlib import import_module

from kernelbay.forks import delaying_forks


class LazyNames:
    """Gives a package its `__getattr__` and `__dir__`. `names_by_module` says where each name is defined."""

    def __init__(self, package: str, names_by_module: Mapping[str, Iterable[str]]) -> None:
        self._package = sys.modules[package]
        self._modules = {name: module for module, names in names_by_module.items() for name in names}

    def get(self, name: str) -> object:
        if name not in self._modules:
            raise AttributeError(f"module {self._package.__name__!r} has no attribute {name!r}")
        with delaying_forks():
            value = getattr(import_module(self._modules[name]), name)
        setattr(self._package, name, value)
        return value

    def listing(self) -> list[str]:
        return sorted({*vars(self._package), *self._modules})
