"""Joining the nodes that count a text's words into one, at load.

Exporters write a Reshape, a StringNormalizer, a Tokenizer, a Flatten and a TfIdfVectorizer. Between them
lies a table of tokens that is padded to the longest text, and whose shape changes with every input.
"""

from collections.abc import Mapping
from dataclasses import replace

from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import needed_nodes
from kernelbay.ops.definition import qualified
from kernelbay.ops.op import Op
from kernelbay.tensors import Spec


def with_token_counts(graph: Graph, specs: Mapping[str | None, Spec]) -> Graph:
    """`specs` are those that are known at load, with a size above 1 for each dynamic one."""
    chain = _Chains(graph, specs)
    nodes = tuple(chain.joined(node) or node for node in graph.nodes)
    if nodes == graph.nodes:
        return graph
    graph = replace(graph, nodes=nodes)
    return replace(graph, nodes=tuple(needed_nodes(graph, [output.name for output in graph.outputs])))


class _Chains:
    def __init__(self, graph: Graph, specs: Mapping[str | None, Spec]) -> None:
        self._specs = specs
        self._makers = {node.outputs[0]: node for node in graph.nodes if node.inputs}

    def _maker(self, name: str | None, operator: str) -> Node | None:
        node = self._makers.get(name)
        return node if node and qualified(node.op.domain, node.op.name) == operator else None

    def joined(self, counter: Node) -> Node | None:
        """The one node that does the work of the chain which ends at `counter`, if there is such a chain."""
        if not self._maker(counter.outputs[0], "TfIdfVectorizer"):
            return None
        flatten = self._maker(counter.inputs[0], "Flatten")
        if flatten and flatten.op.attributes.get("axis", 1) != 1:
            return None
        tokenizer = self._maker((flatten or counter).inputs[0], "com.microsoft.Tokenizer")
        if tokenizer is None:
            return None
        attributes = dict(tokenizer.op.attributes)
        # The joined node has no padding and no marks, which matters only if they could be counted.
        if attributes.pop("mark") or attributes.pop("pad_value") in counter.op.attributes.get(
            "pool_strings", ()
        ):
            return None

        texts = tokenizer.inputs[0]
        normalizer = self._maker(texts, "StringNormalizer")
        spec = self._specs.get((normalizer or tokenizer).inputs[0])
        is_a_column = spec is not None and spec.shape[1:] == (1,) and flatten is not None and not normalizer
        if spec is None or not (spec.ndim == 1 or is_a_column):
            return None
        if normalizer and not normalizer.op.attributes.get("stopwords"):  # those would drop whole texts
            texts = normalizer.inputs[0]
            for name in ("case_change_action", "locale"):
                attributes[name] = normalizer.op.attributes.get(name)
        if (reshape := self._maker(texts, "Reshape")) and texts in self._specs and self._flattens(reshape):
            texts = reshape.inputs[0]
        op = Op("CountTokens", domain="kernelbay", outputs=1, **attributes, **counter.op.attributes)
        return replace(counter, op=op, inputs=(texts,))

    def _flattens(self, reshape: Node) -> bool:
        shape = self._specs.get(reshape.inputs[-1])
        return shape is not None and shape.value is not None and shape.tolist() == [-1]
