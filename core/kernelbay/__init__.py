"""Kernelbay: tensor operators and ONNX models, on kernels that arrive as pip packages.

The names here are public. So are those of `kernelbay.ops`, `kernelbay.native` and the other
modules that the API reference lists.
"""

from typing import TYPE_CHECKING

from kernelbay._runtime import Runtime
from kernelbay.devices.device import Device
from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.errors import (
    ArgumentError,
    BackendUnavailable,
    DTypeError,
    KernelbayError,
    KernelbayWarning,
    KernelError,
    ModelError,
    NoKernelError,
    OutOfMemoryError,
    OutOfRangeError,
    PluginError,
    RunCancelled,
    ShapeError,
    StoreError,
    StreamBusyError,
    UnknownOperatorError,
)
from kernelbay.kernels.delegates import BoundLaunch, Delegate
from kernelbay.kernels.function import kernel
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.lazy import LazyKernels
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.ops.op import Op
from kernelbay.plugins.compilers import GroupCompiler
from kernelbay.plugins.hookspecs import hookimpl
from kernelbay.tensors import Array, Spec
from kernelbay.version import __version__

runtime = Runtime()
"""The default runtime. It is set up on first use."""

if TYPE_CHECKING:
    from kernelbay.model import Model
else:

    def __getattr__(name: str) -> type:
        """`Model` is imported when it is first named, since it brings in onnx, which takes a while."""
        if name == "Model":
            from kernelbay.model import Model

            return Model
        raise AttributeError(f"module 'kernelbay' has no attribute {name!r}")


__all__ = [
    "ArgumentError",
    "Array",
    "BackendUnavailable",
    "BoundLaunch",
    "Call",
    "Candidate",
    "Choice",
    "Context",
    "DTypeError",
    "Delegate",
    "Device",
    "GroupCompiler",
    "Kernel",
    "KernelError",
    "KernelbayError",
    "KernelbayWarning",
    "LazyKernels",
    "Model",
    "ModelError",
    "NoKernelError",
    "Op",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PerfRecord",
    "PluginError",
    "RunCancelled",
    "Runtime",
    "ShapeError",
    "Spec",
    "StoreError",
    "StreamBusyError",
    "UnknownOperatorError",
    "__version__",
    "hookimpl",
    "kernel",
    "runtime",
]
