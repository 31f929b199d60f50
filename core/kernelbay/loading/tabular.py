"""What loading does for tabular and text models: it checks them, and arranges them to run as one plan.

A plan holds numbers alone, and each node on text or maps ends one. So those nodes are moved to the start and
the end of the graph, and a classifier with text labels gives numbers that are named afterwards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelbay.errors import ArgumentError, KernelbayError, ModelError, at_node
from kernelbay.forks import delaying_forks
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import qualified
from kernelbay.ops.ml.tables import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.tensors import Spec

_INTEGER_LABELS = {
    "TreeEnsembleClassifier": "classlabels_int64s",
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
}
_TREES = ("TreeEnsemble", "TreeEnsembleRegressor", "TreeEnsembleClassifier")
_NUMBERS_FROM_TEXT = (
    "OneHotEncoder",
    "LabelEncoder",
    "CategoryMapper",
    "TfIdfVectorizer",
    "CountTokens",
    "MurmurHash3",
    "RegexFullMatch",
    "Equal",
    "Cast",
    "Shape",
)


def check_models(graph: Graph, catalog: Catalog) -> None:
    """Raises a `ModelError` if a node's attributes hold an unsound model, such as a tree with a cycle."""
    nodes = [node for node in all_nodes(graph) if node.op.domain == DOMAIN and is_tensor_node(node)]
    for node in nodes:
        _check_attributes(node, catalog)
    if any(node.op.name in _TREES for node in nodes):
        _check_features(graph, catalog)


def arranged(graph: Graph, catalog: Catalog) -> Graph:
    """The same graph in its quickest form. Its operators have been checked."""
    if any(node.op.name == "Tokenizer" for node in graph.nodes):
        with delaying_forks():
            from kernelbay.loading.token_counts import with_token_counts

        graph = with_token_counts(graph, _known_specs(graph, catalog, dynamic_size=2))
    if not any(node.op.domain == DOMAIN for node in graph.nodes):
        return graph
    nodes = [part for node in graph.nodes for part in _replacement(node, graph)]
    return replace(graph, nodes=tuple(_text_outermost(_without_copied_labels(nodes), graph)))


def _check_attributes(node: Node, catalog: Catalog) -> None:
    try:
        if qualified(DOMAIN, node.op.name) in catalog:
            catalog.resolve(node.op)
    except ArgumentError as error:
        raise at_node(ModelError(str(error)), node.op.name, node.name) from None


def _check_features(graph: Graph, catalog: Catalog) -> None:
    """Refuses trees that read a feature which their input cannot have. Otherwise the first run would.

    The shapes are worked out for two choices of the dynamic sizes. A width that does not follow those sizes
    is fixed.
    """
    with delaying_forks():
        from kernelbay.ops.ml.forest import features_read, too_few_features

    small, large = (_known_specs(graph, catalog, size) for size in (2, 3))
    for node in graph.nodes:
        if node.op.domain != DOMAIN or node.op.name not in _TREES or not node.inputs:
            continue
        x, other = small.get(node.inputs[0]), large.get(node.inputs[0])
        if x and other and x.ndim and x.shape[-1:] == other.shape[-1:]:
            needed = features_read(catalog.resolve(node.op).attributes)
            if x.shape[-1] < needed:
                raise at_node(ModelError(too_few_features(needed, x.shape[-1])), node.op.name, node.name)


def _known_specs(graph: Graph, catalog: Catalog, dynamic_size: int) -> dict[str | None, Spec]:
    """The specs that follow from the declared inputs without running anything."""
    specs: dict[str | None, Spec] = {
        name: Spec.of(value, known=True) for name, value in graph.constants.items()
    }
    for info in graph.inputs:
        specs.pop(info.name, None)
        if info.kind == "tensor" and info.dtype is not None and info.shape is not None:
            shape = tuple(size if isinstance(size, int) else dynamic_size for size in info.shape)
            specs[info.name] = Spec(shape, info.dtype)
    for node in filter(is_tensor_node, graph.nodes):
        if all(name in specs for name in node.reads):
            specs.update(
                zip(
                    node.outputs,
                    _outputs_of(node, [specs.get(name) if name else None for name in node.inputs], catalog),
                )
            )
    return specs


def _outputs_of(node: Node, given: Sequence[Spec | None], catalog: Catalog) -> Sequence[Spec]:
    """Nothing, where only a run can tell. A fault in the node is reported elsewhere."""
    try:
        operation = catalog.resolve(node.op)
        inputs = operation.arrange(given)
        for position, spec in enumerate(inputs):
            is_static = operation.definition.input_at(position).role == "static"
            if spec is not None and (not isinstance(spec, Spec) or (is_static and spec.value is None)):
                return ()
        return operation.bind(inputs).outputs
    except KernelbayError:
        return ()


def _replacement(node: Node, graph: Graph) -> Iterator[Node]:
    op = node.op
    if op.domain != DOMAIN or not node.inputs:
        yield node
    elif op.name in _INTEGER_LABELS and op.attributes.get("classlabels_strings"):
        labels = op.attributes["classlabels_strings"]
        numbered = _changed(op, classlabels_strings=None, **{_INTEGER_LABELS[op.name]: range(len(labels))})
        named, number = node.outputs[0], f"{node.name}::class number"
        yield replace(node, op=numbered, outputs=(number, *node.outputs[1:]))
        naming = Op("ClassNames", domain="kernelbay", outputs=1, labels=np.array(labels, object))
        yield Node(f"{node.name}::label", naming, (number,), (named,))
    elif op.name == "DictVectorizer":
        declared = {info.name: info.element.dtype for info in graph.inputs if info.element}
        yield replace(node, op=_changed(op, dtype=declared.get(node.inputs[0] or "")))
    else:
        yield node


def _changed(op: Op, **attributes: object) -> Op:
    return Op(op.name, domain=op.domain, opset=op.opset, outputs=op.outputs, **op.attributes | attributes)


def _without_copied_labels(nodes: Sequence[Node]) -> list[Node]:
    """Exporters pass text labels through an Identity or two. Each of those names the classes itself instead.

    A run then leaves out the nodes whose labels nothing reads.
    """
    makers: dict[str | None, Node] = {}
    changed = []
    for node in nodes:
        is_copy = not node.op.domain and node.op.name == "Identity"
        if is_copy and (maker := makers.get(node.inputs[0])):
            node = replace(node, op=maker.op, inputs=maker.inputs)
        if _names_a_class(node):
            makers[node.outputs[0]] = node
        changed.append(node)
    return changed


def _text_outermost(nodes: Sequence[Node], graph: Graph) -> list[Node]:
    """The nodes that read text from the inputs, then those on numbers, then those that give text or maps."""
    text = {info.name for info in graph.inputs if info.dtype is not None and info.dtype.hasobject}
    made_late: set[str | None] = set()
    first, middle, last = [], [], []
    for node in nodes:
        variable = {name for name in node.reads if name not in graph.constants}
        if variable and variable <= text:
            first.append(node)
            if node.op.name not in _NUMBERS_FROM_TEXT:
                text.update(filter(None, node.outputs))
        elif node.op.name == "ZipMap" or _names_a_class(node) or not made_late.isdisjoint(variable):
            last.append(node)
            made_late.update(node.outputs)
        else:
            middle.append(node)
    return first + middle + last


def _names_a_class(node: Node) -> bool:
    return node.op.domain == "kernelbay" and node.op.name == "ClassNames"
