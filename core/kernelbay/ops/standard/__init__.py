"""ONNX's operators, one module to a family."""

from importlib import import_module
from pkgutil import iter_modules

from kernelbay.ops.definition import OpDefinition


def definitions() -> list[OpDefinition]:
    modules = [import_module(f"{__name__}.{family.name}") for family in iter_modules(__path__)]
    return [value for module in modules for value in vars(module).values() if isinstance(value, OpDefinition)]
