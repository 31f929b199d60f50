"""Checking a graph's nodes against the operators that a runtime knows."""

import sys
from collections.abc import Iterable

from kernelbay.errors import KernelbayError, UnknownOperatorError, at_node
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import qualified

_DOMAINS_OF_ONNXRUNTIME = ("", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc")
ONNXRUNTIME_ADVICE = "the package kernelbay-onnxruntime adds the operators of ONNX Runtime"


def check_operators(graph: Graph, catalog: Catalog) -> None:
    """Raise for all the unknown operators at once, or else for the first node that misuses a known one."""
    nodes = [node for node in all_nodes(graph) if is_tensor_node(node)]
    first_users: dict[str, str] = {}
    for node in nodes:
        first_users.setdefault(qualified(node.op.domain, node.op.name), node.name)
    unknown = {name: f"{name} (node {user!r})" for name, user in first_users.items() if name not in catalog}
    if unknown:
        message = f"the model has operators that no backend defines: {', '.join(unknown.values())}"
        # The search for them has imported onnx, if it is installed.
        if sys.modules.get("onnx") is None and any(map(_may_be_in_onnx, unknown)):
            message += "; the package onnx may define them, and is not installed"
        elif may_be_in_onnxruntime(unknown):
            message += f"; {ONNXRUNTIME_ADVICE}"
        raise UnknownOperatorError(message)
    for node in nodes:
        if error := misuse(node, catalog):
            raise error


def _may_be_in_onnx(qualified_name: str) -> bool:
    return "." not in qualified_name or qualified_name.startswith("ai.onnx.")


def may_be_in_onnxruntime(operators: Iterable[str]) -> bool:
    """Whether any of these qualified names is in one of ONNX Runtime's domains."""
    return any(name.rpartition(".")[0] in _DOMAINS_OF_ONNXRUNTIME for name in operators)


def misuse(node: Node, catalog: Catalog) -> KernelbayError | None:
    """The error for a node whose attributes or inputs do not fit its operator."""
    try:
        catalog.resolve(node.op).arrange(node.inputs)
    except KernelbayError as error:
        return at_node(error, node.op.name, node.name)
    return None
