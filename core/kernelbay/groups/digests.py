"""Short names for a model's graph and for a group in it, under which tunings are stored."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

import numpy as np

from kernelbay.graph.ir import Graph, Node

_DIGEST_BYTES = 8


def graph_digest(graph: Graph) -> str:
    """It follows the nodes and the weights' shapes. As in a call's signature, their values do not count."""
    digest = blake2b(digest_size=_DIGEST_BYTES)
    for part in _parts_of_graph(graph):
        digest.update(part)
    return digest.hexdigest()


def group_digest(model: str, compiler: str, nodes: Iterable[Node]) -> str:
    names = [model, compiler, *(node.name for node in nodes)]
    return blake2b(_text(names), digest_size=_DIGEST_BYTES).hexdigest()


def _parts_of_graph(graph: Graph) -> Iterator[bytes]:
    yield _text((graph.inputs, graph.outputs))
    for node in graph.nodes:
        weights = [graph.constants[name] for name in node.reads if name in graph.constants]
        yield _text([(weight.shape, weight.dtype.name) for weight in weights])
        yield _text((node.name, node.op.domain, node.op.name, node.op.opset, node.inputs, node.outputs))
        for name, value in node.op.attributes.items():
            yield _text(name)
            if not isinstance(value, np.ndarray):
                yield _text(value)
            else:
                yield _text(value.tolist()) if value.dtype.hasobject else value.tobytes()
        for body in node.subgraphs.values():
            yield from _parts_of_graph(body)


def _text(value: object) -> bytes:
    return ascii(value).encode()
