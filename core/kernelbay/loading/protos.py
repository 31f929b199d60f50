"""ONNX's protobuf messages, without the rest of the onnx package.

Importing that package takes a fifth of a small model's start, for tools that reading a file does not need.
So its generated module is run alone. protobuf keeps one class for each message, so these are the very classes
that `onnx` has, whether it is imported before or after.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

from kernelbay.errors import ModelError
from kernelbay.forks import delaying_forks

_GENERATED = "onnx.onnx_ml_pb2"
_OPSET_OF_OLDEST_ONNX = 29
"""Every release of onnx that this package accepts knows this opset."""


def _generated_module() -> ModuleType:
    if "onnx" not in sys.modules and (package := find_spec("onnx")):
        spec = PathFinder.find_spec(_GENERATED, package.submodule_search_locations)
        if spec is not None and spec.loader is not None:
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    import onnx

    return onnx


if TYPE_CHECKING:
    from onnx import AttributeProto as AttributeProto
    from onnx import FunctionProto as FunctionProto
    from onnx import GraphProto as GraphProto
    from onnx import ModelProto as ModelProto
    from onnx import NodeProto as NodeProto
    from onnx import OperatorSetIdProto as OperatorSetIdProto
    from onnx import SparseTensorProto as SparseTensorProto
    from onnx import TensorProto as TensorProto
    from onnx import TypeProto as TypeProto
else:
    _messages = _generated_module()
    AttributeProto = _messages.AttributeProto
    FunctionProto = _messages.FunctionProto
    GraphProto = _messages.GraphProto
    ModelProto = _messages.ModelProto
    NodeProto = _messages.NodeProto
    OperatorSetIdProto = _messages.OperatorSetIdProto
    SparseTensorProto = _messages.SparseTensorProto
    TensorProto = _messages.TensorProto
    TypeProto = _messages.TypeProto


def check_opset(opset: int) -> None:
    """Raise unless the installed onnx knows this version of the default domain."""
    if opset <= _OPSET_OF_OLDEST_ONNX:
        return
    with delaying_forks():
        from onnx.defs import onnx_opset_version

    if opset > onnx_opset_version():
        raise ModelError(
            f"the model needs opset {opset}, and the installed onnx knows up to {onnx_opset_version()}"
        )
