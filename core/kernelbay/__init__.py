"""Kernelbay: tensor operators and ONNX models, on kernels that arrive as pip packages.

The names here are public. So are those of `kernelbay.ops`, `kernelbay.native` and the other
modules that the API reference lists.
"""

from typing import TYPE_CHECKING

from kernelbay._runtime import Runtime
from kernelbay.devices.device import Device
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
from kernelbay.lazy_names import LazyNames
from kernelbay.ops.call import Call
from kernelbay.ops.op import Op
from kernelbay.tensors import Array, Spec
from kernelbay.version import __version__

runtime = Runtime()
"""The default runtime. It is set up on first use."""

if TYPE_CHECKING:
    from kernelbay.dispatch.choice import Candidate, Choice
    from kernelbay.model import Model
    from kernelbay.plugins.compilers import GroupCompiler
    from kernelbay.plugins.hookspecs import hookimpl
else:
    _lazy = LazyNames(
        __name__,
        {
            "kernelbay.dispatch.choice": ["Candidate", "Choice"],
            "kernelbay.model": ["Model"],
            "kernelbay.plugins.compilers": ["GroupCompiler"],
            "kernelbay.plugins.hookspecs": ["hookimpl"],
        },
    )
    __getattr__ = _lazy.get
    __dir__ = _lazy.listing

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
