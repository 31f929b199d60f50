"""Public names for backends that take whole groups of a model's nodes, through a `GroupCompiler`.

It imports onnx, which takes a while. So import it where a model is first met, and not beside the hooks.
"""

from kernelbay.graph.groups import Group, Known
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.loading.exporter import to_onnx

__all__ = ["Graph", "Group", "Known", "Node", "ValueInfo", "to_onnx"]
