"""Standing in for ONNX Runtime. The names here are public."""

from kernelbay.onnx.backend import Backend
from kernelbay.onnx.binding import IOBinding
from kernelbay.onnx.errors import UnsupportedSessionError
from kernelbay.onnx.handover import SessionRecord
from kernelbay.onnx.metadata import NodeArg
from kernelbay.onnx.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from kernelbay.onnx.replace import Replacement, replace_onnxruntime
from kernelbay.onnx.session import InferenceSession, get_available_providers
from kernelbay.onnx.values import OrtValue

__all__ = [
    "Backend",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "NodeArg",
    "OrtValue",
    "Replacement",
    "RunOptions",
    "SessionOptions",
    "SessionRecord",
    "UnsupportedSessionError",
    "get_available_providers",
    "replace_onnxruntime",
]
