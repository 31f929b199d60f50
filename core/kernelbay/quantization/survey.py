"""One run of the float32 model on each sample, which finds its products and calibrates their inputs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelbay.execution.graph_runner import GraphRunner
from kernelbay.execution.watching import watched_by
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.steps import PlannedStep
from kernelbay.quantization.accuracy import require_finite
from kernelbay.quantization.layers import Layer, find_layers
from kernelbay.quantization.ranges import ChannelStatistics
from kernelbay.quantization.samples import Sample, blamed_on_sample

# The operators whose first input is that of the layers that they were made from.
_CONVOLUTIONS = ("Conv", "kernelbay.FusedConv")
_MATRIX_PRODUCTS = ("MatMul", "Gemm", "kernelbay.FusedMatMul")
_RESIDUAL_POSITION = 3


class Residual(NamedTuple):
    """A tensor that is added to a convolution's result."""

    addition: Node
    name: str
    seen: ChannelStatistics


@dataclass(eq=False)
class Product:
    """A step of the float32 model that sums products. It gets one precision as a whole."""

    nodes: tuple[str, ...]
    """The names of all the nodes whose work it does."""
    op: str
    result: str
    """The name of its first output."""
    kind: Hashable
    """Equal for steps that have the same operator and shapes, and so take the same time."""
    multiplying_nodes: tuple[str, ...]
    """Those of `nodes` that have a precision. Attention has two, and merged projections have several."""
    layers: tuple[Layer, ...] = ()
    """One for each of `multiplying_nodes`, or none if it has no int8 form."""
    seen: ChannelStatistics | None = None
    """The statistics of the input that the layers multiply."""
    residual: Residual | None = None
    samples: list[Sample] = field(default_factory=list)
    """Those that reach it. A branch of an If is not reached by all."""

    @property
    def has_int8_form(self) -> bool:
        return self.seen is not None and self.seen.is_usable and not self.lacks_samples

    @property
    def lacks_samples(self) -> bool:
        """Whether it could be int8, but all the samples that reach it are held out, or none is."""
        return self.seen is not None and len({sample.is_held_out for sample in self.samples}) < 2


class Survey:
    """Watches the float32 model as it runs."""

    def __init__(self, runner: GraphRunner, graph: Graph, context: PlanningContext) -> None:
        """`runner` runs `graph`, with every node in float32."""
        self.products: list[Product] = []
        """In the order in which they first ran."""
        self._runner = runner
        self._catalog = context.catalog
        self._layers = find_layers(context, graph)
        self._nodes = {node.name: node for node in all_nodes(graph)}
        self._product_of: dict[str, Product] = {}

    def run(self, sample: Sample) -> dict[str, Any]:
        """The model's outputs. A sample that is held out leaves the statistics as they are."""

        def watch(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
            call = step.choice.call
            if call.definition.family == "product" and call.dtype == "float32":
                self._note(step, inputs, sample)
            run()

        with blamed_on_sample(sample.number), watched_by(watch):
            outputs = self._runner.run(sample.feeds)
            require_finite(outputs)
        return outputs

    def _note(self, step: PlannedStep, inputs: Sequence[Any], sample: Sample) -> None:
        names = tuple(name for name in step.nodes if self._multiplies(name))
        if not names:
            return
        known = [self._product_of[name] for name in names if name in self._product_of]
        # Other sizes may fuse the nodes in another way. The first way stands.
        product = known[0] if known else self._new_product(step, names)
        if not product.samples or product.samples[-1] is not sample:
            product.samples.append(sample)
        if sample.is_held_out or product.seen is None or step.choice.call.name != product.op:
            return
        tensors = step.on_host(inputs)
        assert tensors[0] is not None
        product.seen.add(tensors[0], axis=1 if product.layers[0].is_convolution else -1)
        if product.residual and (residual := tensors[_RESIDUAL_POSITION]) is not None:
            product.residual.seen.add(residual, axis=1)

    def _multiplies(self, name: str) -> bool:
        node = self._nodes.get(name)
        if node is None or not is_tensor_node(node):
            return False
        return self._catalog.resolve(node.op).definition.family == "product"

    def _new_product(self, step: PlannedStep, names: tuple[str, ...]) -> Product:
        call = step.choice.call
        product = Product(
            nodes=step.nodes,
            op=call.name,
            result=step.outputs[0],
            kind=(call.op, tuple(spec.shape if spec else None for spec in call.inputs)),
            multiplying_nodes=names,
        )
        self.products.append(product)
        self._product_of.update(dict.fromkeys(names, product))
        if not all(name in self._layers for name in names):
            return product
        layers = tuple(self._layers[name] for name in names)
        operators, axis = (_CONVOLUTIONS, 1) if layers[0].is_convolution else (_MATRIX_PRODUCTS, -1)
        if call.definition.qualified_name not in operators:
            return product
        channels = call.input(0).shape[axis]
        if all(layer.channels == channels for layer in layers):
            product.layers = layers
            product.seen = ChannelStatistics(channels)
            product.residual = self._residual_of(step)
        return product

    def _residual_of(self, step: PlannedStep) -> Residual | None:
        call = step.choice.call
        if call.name != "FusedConv" or call.inputs[_RESIDUAL_POSITION] is None:
            return None
        nodes = [self._nodes[name] for name in step.nodes if name in self._nodes]
        own = {name for node in nodes for name in node.outputs}
        # An earlier addition, if there is one, became the bias.
        additions = [node for node in nodes if node.op.name in ("Add", "Sum")]
        outer = [name for name in additions[-1].reads if name not in own] if additions else []
        if len(outer) != 1:
            return None
        return Residual(additions[-1], outer[0], ChannelStatistics(call.outputs[0].shape[1]))
