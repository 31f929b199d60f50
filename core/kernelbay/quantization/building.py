"""The graph for a choice of precisions. It is an ordinary one, so it runs, pickles and saves as any does.

A matrix product in int8 becomes QuantizeRows and ScaledMatMul, and a convolution QuantizeLinear and
ScaledConv. The nodes around them stay as they are, and the rewrite rules fuse them in later.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes, needed_nodes
from kernelbay.graph.weights import WeightStore
from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.ops.precision import HIGH, HIGHEST
from kernelbay.quantization.layers import Layer
from kernelbay.quantization.ranges import ChannelStatistics
from kernelbay.quantization.report import INT8
from kernelbay.quantization.scales import (
    ActivationScales,
    QuantizedWeights,
    channel_importance,
    fixed_scales,
    quantized_weights,
    row_scales,
    winograd_weights,
)
from kernelbay.quantization.survey import Product
from kernelbay.tensors import Array

Choice: TypeAlias = Mapping[Product, str]
"""The precision of each product that is not to stay in float32."""
WINOGRAD = "int8 by Winograd"
"""In a choice, this counts as a precision below int8: it is faster still, and rounds once more."""


class _Source(NamedTuple):
    """A tensor that is quantised. All the layers that read it share its bytes."""

    graph: Graph
    name: str
    is_image: bool

    @classmethod
    def of(cls, layer: Layer) -> "_Source":
        return cls(layer.graph, layer.source, layer.is_convolution)


class Int8Forms:
    """The scales and the weights of a model's layers. They do not depend on which layers are chosen."""

    def __init__(self, products: Sequence[Product]) -> None:
        self._store = WeightStore()
        self._weights: dict[tuple[Layer, int, bool], QuantizedWeights] = {}
        self._seen: dict[_Source, ChannelStatistics] = {}
        readers: dict[_Source, list[Layer]] = defaultdict(list)
        residuals = set()
        for product in products:
            if not product.has_int8_form:
                continue
            assert product.seen is not None
            for layer in product.layers:
                readers[_Source.of(layer)].append(layer)
                self._seen[_Source.of(layer)] = product.seen
            if product.residual and product.residual.seen.is_usable:
                source = _Source(product.layers[0].graph, product.residual.name, is_image=True)
                residuals.add(source)
                self._seen.setdefault(source, product.residual.seen)

        self.scales: dict[_Source, ActivationScales] = {}
        for source, seen in self._seen.items():
            importance = channel_importance(readers[source]) if readers[source] else np.ones(len(seen.mean))
            if source in residuals:  # Later layers may need a channel that these have no use for.
                importance = np.maximum(importance, np.median(importance))
            self.scales[source] = (fixed_scales if source.is_image else row_scales)(seen, importance)

    def weights(self, layer: Layer, largest: int, *, for_winograd: bool) -> QuantizedWeights:
        """The same arrays each time, so that all trials share what kernels pack from them."""
        key = (layer, largest, for_winograd)
        if key not in self._weights:
            source = _Source.of(layer)
            quantize = winograd_weights if for_winograd else quantized_weights
            with np.errstate(all="ignore"):  # A result that is not finite fails its trial.
                arrays = quantize(layer, self.scales[source], self._seen[source].mean, largest)
            self._weights[key] = QuantizedWeights(*map(self._store.keep, arrays))
        return self._weights[key]


class Builder:
    """Makes the graph for one choice. The weights' levels lie within ±`largest`."""

    def __init__(self, graph: Graph, choice: Choice, forms: Int8Forms, largest: int) -> None:
        self.owners: dict[str, Product] = {}
        """For each node that was added, the product that it was added for."""
        self._choice = choice
        self._forms = forms
        self._largest = largest
        in_int8 = [product for product, precision in choice.items() if precision in (INT8, WINOGRAD)]
        in_high = [product for product, precision in choice.items() if precision == HIGH]
        self._high_nodes = {name for product in in_high for name in product.multiplying_nodes}
        self._layers = {layer.node: (product, layer) for product in in_int8 for layer in product.layers}
        self._additions = _additions_of_bytes(in_int8, forms)
        self._taken_names = set(_names_in(graph))
        self._quantized: dict[_Source, tuple[str, ...]] = {}
        self._constants: dict[Graph, dict[str, Array]] = defaultdict(dict)
        self.graph = self._rebuilt(graph)

    def _rebuilt(self, graph: Graph) -> Graph:
        nodes = []
        for node in graph.nodes:
            for new in self._in_place_of(node):
                nodes.append(replace(new, precision=HIGH if new.name in self._high_nodes else HIGHEST))
        # The float weights of an int8 layer go, with whatever computed them.
        outputs = [info.name for info in graph.outputs]
        nodes = needed_nodes(replace(graph, nodes=tuple(nodes)), outputs)
        used = {*outputs, *(info.name for info in graph.inputs)}
        used.update(name for node in nodes for name in node.reads)
        constants = {**graph.constants, **self._constants[graph]}
        kept = {name: array for name, array in constants.items() if name in used}
        return replace(graph, nodes=tuple(nodes), constants=kept)

    def _in_place_of(self, node: Node) -> Iterator[Node]:
        if node in self._layers:
            product, layer = self._layers[node]
            yield from self._quantizing(_Source.of(layer), product)
            yield from self._in_int8(layer, product)
        elif node in self._additions:
            product, source = self._additions[node]
            yield from self._quantizing(source, product)
            restored = self._new_name(f"{source.name}#dequantized")
            yield self._added(product, Op("DequantizeLinear"), self._quantized[source], (restored,))
            inputs = tuple(restored if name == source.name else name for name in node.inputs)
            yield replace(node, inputs=inputs)
        elif node.subgraphs:
            bodies = {key: self._rebuilt(body) for key, body in node.subgraphs.items()}
            captures = dict.fromkeys(name for body in bodies.values() for name in body.outer_names)
            yield replace(node, subgraphs=bodies, captures=tuple(captures))
        else:
            yield node

    def _quantizing(self, source: _Source, product: Product) -> Iterator[Node]:
        """The node that gives the source's levels, scale and zero point, unless there is one already."""
        if source in self._quantized:
            return
        scales = self._forms.scales[source]
        levels = self._new_name(f"{source.name}#levels")
        if source.is_image:
            scale = self._constant(source.graph, f"{source.name}#scale", scales.scale)
            zeros = np.full(len(scales.scale), scales.zero, np.uint8)
            zero = self._constant(source.graph, f"{source.name}#zero", zeros)
            self._quantized[source] = (levels, scale, zero)
            yield self._added(product, Op("QuantizeLinear"), (source.name, scale, zero), (levels,))
        else:
            offset = self._constant(source.graph, f"{source.name}#offset", scales.offset)
            factor = self._constant(source.graph, f"{source.name}#factor", 1 / scales.scale)
            outputs = (levels, self._new_name(f"{source.name}#scale"), self._new_name(f"{source.name}#zero"))
            self._quantized[source] = outputs
            op = Op("QuantizeRows", domain=DOMAIN, outputs=len(outputs))
            yield self._added(product, op, (source.name, offset, factor), outputs)

    def _in_int8(self, layer: Layer, product: Product) -> Iterator[Node]:
        node = layer.node
        source = _Source.of(layer)
        levels, row_scale, row_zero = self._quantized[source]
        uses_winograd = self._choice[product] == WINOGRAD
        arrays = self._forms.weights(layer, self._largest, for_winograd=uses_winograd)
        weights = self._constant(layer.graph, f"{node.name}#weights", arrays.levels)
        scale = self._constant(layer.graph, f"{node.name}#scale", arrays.scale)
        bias = self._constant(layer.graph, f"{node.name}#bias", arrays.bias)
        if layer.is_convolution:
            zero = self._constant(layer.graph, f"{node.name}#zero", np.uint8(self._forms.scales[source].zero))
            op = Op(
                "ScaledWinogradConv" if uses_winograd else "ScaledConv", domain=DOMAIN, **node.op.attributes
            )
            yield Node(node.name, op, (levels, weights, zero, scale, bias), node.outputs)
            return
        op = Op("ScaledMatMul", domain=DOMAIN)
        inputs = (levels, weights, row_zero, None, scale, bias, None, row_scale)
        term = next(iter(node.inputs[2:]), None)
        beta = node.op.attributes.get("beta", 1)
        if term is None or beta == 0:
            yield Node(node.name, op, inputs, node.outputs)
            return
        result = self._new_name(f"{node.name}#product")
        yield Node(node.name, op, inputs, (result,))
        if beta != 1:
            factor = self._constant(layer.graph, f"{node.name}#beta", np.float32(beta))
            scaled = self._new_name(f"{node.name}#term")
            yield self._added(product, Op("Mul"), (term, factor), (scaled,))
            term = scaled
        yield self._added(product, Op("Add"), (result, term), node.outputs)

    def _added(
        self, product: Product, op: Op, inputs: tuple[str, ...], outputs: tuple[str | None, ...]
    ) -> Node:
        name = self._new_name(f"{product.multiplying_nodes[0]}#{op.name}")
        self.owners[name] = product
        return Node(name, op, inputs, outputs)

    def _constant(self, graph: Graph, stem: str, value: Array | np.generic) -> str:
        name = self._new_name(stem)
        array = np.asarray(value)
        array.flags.writeable = False
        self._constants[graph][name] = array
        return name

    def _new_name(self, stem: str) -> str:
        """A name that no node or tensor has, in any of the model's graphs."""
        names = (f"{stem}{number or ''}" for number in count())
        name = next(name for name in names if name not in self._taken_names)
        self._taken_names.add(name)
        return name


def _names_in(graph: Graph) -> Iterator[str]:
    graphs = [graph]
    for node in all_nodes(graph):
        yield node.name
        yield from filter(None, node.outputs)
        graphs += node.subgraphs.values()
    for each in graphs:
        yield from each.constants
        yield from (info.name for info in each.inputs)


def _additions_of_bytes(in_int8: Sequence[Product], forms: Int8Forms) -> dict[Node, tuple[Product, _Source]]:
    """The additions whose residual is to come in bytes, each with its product and that residual.

    That costs accuracy, and saves time only where an int8 convolution then need not write floats at all.
    """
    convolutions = [product for product in in_int8 if product.layers[0].is_convolution]
    results = {_Source(product.layers[0].graph, product.result, is_image=True) for product in convolutions}
    byte_reads = {(layer.node, layer.source) for product in convolutions for layer in product.layers}
    additions = {}
    for product in convolutions:
        if product.residual:
            source = _Source(product.layers[0].graph, product.residual.name, is_image=True)
            if source in results and source in forms.scales:
                additions[product.residual.addition] = (product, source)
                byte_reads.add((product.residual.addition, source.name))
    needed_as_floats: set[_Source] = set()
    for graph in {source.graph for _, source in additions.values()}:
        names = [name for node in graph.nodes for name in node.reads if (node, name) not in byte_reads]
        names += [info.name for info in graph.outputs]
        needed_as_floats.update(_Source(graph, name, is_image=True) for name in names)
    return {node: found for node, found in additions.items() if found[1] not in needed_as_floats}
