"""Kernelbay: tensor operators and ONNX models, on kernels that arrive as pip packages.

The names here are public. So are those of `kernelbay.ops`, `kernelbay.native` and `kernelbay.onnx`.
"""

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
    OutOfRangeError,
    PluginError,
    ShapeError,
    StoreError,
    UnknownOperatorError,
)
from kernelbay.kernels.delegates import BoundLaunch, Delegate
from kernelbay.kernels.function import kernel
from kernelbay.kernels.kernel import Context, Kernel
from kernelbay.kernels.record import PerfRecord
from kernelbay.ops.call import Call
from kernelbay.ops.op import Op
from kernelbay.plugins.hookspecs import hookimpl
from kernelbay.tensors import Array, Spec
from kernelbay.version import __version__

runtime = Runtime()
"""The default runtime. It is set up on first use."""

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
    "Kernel",
    "KernelError",
    "KernelbayError",
    "KernelbayWarning",
    "ModelError",
    "NoKernelError",
    "Op",
    "OutOfRangeError",
    "PerfRecord",
    "PluginError",
    "Runtime",
    "ShapeError",
    "Spec",
    "StoreError",
    "UnknownOperatorError",
    "__version__",
    "hookimpl",
    "kernel",
    "runtime",
]
