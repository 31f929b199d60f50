"""ONNX's operators, one module to a family."""

from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

from kernelbay.forks import delaying_forks
from kernelbay.ops.definition import OpDefinition

_COMMON_FAMILIES = (
    "attention",
    "casts",
    "convolution",
    "elementwise",
    "generators",
    "indexing",
    "movement",
    "normalization",
    "pooling",
    "products",
    "quantization",
    "reductions",
    "reshaping",
    "softmax",
)


def definitions() -> list[OpDefinition]:
    return _definitions_in(family.name for family in iter_modules(__path__))


def common_definitions() -> list[OpDefinition]:
    """Those that are enough for most neural networks, which so need not wait for the others' import."""
    return _definitions_in(_COMMON_FAMILIES)


def _definitions_in(families: Iterable[str]) -> list[OpDefinition]:
    with delaying_forks():
        modules = [import_module(f"{__name__}.{family}") for family in families]
    return [value for module in modules for value in vars(module).values() if isinstance(value, OpDefinition)]
