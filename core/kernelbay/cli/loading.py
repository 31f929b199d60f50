"""Loading the model that a command names, which is an ONNX file or a saved model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernelbay._runtime import Runtime
from kernelbay.errors import ArgumentError

if TYPE_CHECKING:
    from kernelbay.model import Model

SAVED_SUFFIX = ".kbay"


def is_saved_model(name: str) -> bool:
    """It goes by the name alone, so that a stranger's model.onnx cannot have its machine code run."""
    return name.lower().endswith(SAVED_SUFFIX)


def load(runtime: Runtime, path: str, *, disable: Sequence[str] = (), pins: str | None = None) -> "Model":
    if not is_saved_model(path):
        return runtime.load(path, disable=disable, pins=pins)
    if disable or pins:
        raise _kept("--disable" if disable else "--pins")
    model = runtime.load_saved(path)
    default = Runtime()
    if runtime.precision != default.precision and runtime.precision != model.runtime.precision:
        raise _kept("--precision")
    if runtime.weights != default.weights and runtime.weights != model.runtime.weights:
        raise _kept("--weights")
    return model


def _kept(option: str) -> ArgumentError:
    return ArgumentError(f"a saved model keeps the {option} that it was saved with: save the ONNX file again")
