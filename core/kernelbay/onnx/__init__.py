"""Standing in for ONNX Runtime. The names here are public."""

from kernelbay.onnx.backend import Backend
from kernelbay.onnx.replace import replace_onnxruntime
from kernelbay.onnx.session import InferenceSession, SessionOptions

__all__ = ["Backend", "InferenceSession", "SessionOptions", "replace_onnxruntime"]
