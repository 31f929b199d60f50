"""A model's way in: read, import, lower and check it. No protobuf gets past `read_model`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kernelbay.errors import KernelbayError, ModelError, UnknownOperatorError
from kernelbay.graph.feeds import required_inputs
from kernelbay.graph.file_copies import FileCopy
from kernelbay.graph.groups import OWN, is_group, with_bodies
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import About, Graph, Node
from kernelbay.graph.operators import ONNXRUNTIME_ADVICE, check_operators, misuse
from kernelbay.graph.order import all_nodes
from kernelbay.graph.sequences import with_containers_marked
from kernelbay.graph.weights import WeightStore
from kernelbay.loading.background_copies import BackgroundCopies, CopyFailed
from kernelbay.loading.files import Source, opened_model
from kernelbay.loading.importer import Importer, Scope, opsets_of
from kernelbay.loading.initializers import Replacements
from kernelbay.loading.lowering import Lowering, lowered
from kernelbay.loading.microsoft import lowering_of
from kernelbay.loading.protos import ModelProto, check_opset
from kernelbay.loading.size_check import TOO_DEEP, SizeCheck
from kernelbay.loading.tabular import arranged, check_models
from kernelbay.loading.values import ValueReader
from kernelbay.ops.catalog import Catalog
from kernelbay.ops.definition import qualified
from kernelbay.tensors import Array

_GATHERS = ("Gather", "GatherElements", "GatherND", "GatherBlockQuantized")


def read_model(
    source: object, get_catalog: Callable[[], Catalog], initializers: Mapping[str, Array] | None = None
) -> tuple[Graph, About]:
    """The graph of a path, bytes or a ModelProto, as it was written. `runnable` makes it ready to run.

    `get_catalog` is called while the weights are being copied, so its imports cost no further time.
    """
    with _damage_reported(), opened_model(source) as (model, origin):
        try:
            with BackgroundCopies() as copies:
                graph = _imported(model, origin, Replacements(initializers), get_catalog, copies)
                get_catalog()
        except CopyFailed:  # One weight at a time, a full disk can be passed over for another place.
            graph = _imported(model, origin, Replacements(initializers), get_catalog, copies=None)
    about = About(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        domain=model.domain,
        description=model.doc_string,
        graph_description=model.graph.doc_string,
        version=model.model_version,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )
    return graph, about


def runnable(graph: Graph, catalog: Catalog) -> Graph:
    """The graph lowered and arranged, once every operator outside its groups is known to `catalog`."""
    with _damage_reported():
        try:
            graph = with_containers_marked(_lowered(graph, catalog))
        except ModelError as error:
            raise ModelError(f"{error}; {ONNXRUNTIME_ADVICE}") from None
        check_models(graph, catalog)
        check_operators(graph, catalog)
        return _arranged(graph, catalog)


def refusals_in(graph: Graph, catalog: Catalog) -> dict[str, KernelbayError]:
    """The error for each node, by its name, that may be sound although no kernel can serve it.

    Such a node has an unknown operator, or uses more of another runtime's operator than is known here.
    """
    refusals: dict[str, KernelbayError] = {}
    with _damage_reported():
        for node in filter(is_tensor_node, all_nodes(_lowered(graph, catalog, refusals))):
            operator = qualified(node.op.domain, node.op.name)
            if operator not in catalog:
                refusals.setdefault(node.name, UnknownOperatorError(operator))
            elif node.op.domain == "com.microsoft" and (error := misuse(node, catalog)):
                refusals[node.name] = error
    return refusals


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except KernelbayError:
        raise
    except RecursionError:  # a type inside a type, and so on
        raise ModelError(TOO_DEEP) from None
    except MemoryError as error:
        raise ModelError(f"the model does not fit in memory: {error}") from None
    except (TypeError, ValueError) as error:  # protobuf gives damaged names as bytes, for one
        raise ModelError(f"the model is damaged: {' '.join(str(error).split())}") from error


def _imported(
    model: ModelProto,
    source: Source,
    replacements: Replacements,
    get_catalog: Callable[[], Catalog],
    copies: BackgroundCopies | None,
) -> Graph:
    """The graph as the file has it, with its functions inlined and its weights in their lasting place."""
    opsets = opsets_of(model.opset_import)
    check_opset(opsets.get("", 0))
    reader = ValueReader(source, WeightStore(), copies)
    importer = Importer(reader, model.functions, replacements, is_defined=lambda name: name in get_catalog())
    SizeCheck(importer.called_function).measure(model.graph.node)
    graph = importer.graph(model.graph, Scope(opsets))
    replacements.check_all_met()
    if reader.source_files:
        graph = replace(_with_tables_private(graph), source_files=tuple(reader.source_files.values()))
    if graph.outer_names:
        raise ModelError(f"nothing in the graph defines {', '.join(map(repr, graph.outer_names))}")
    if model.ir_version < 4:  # which had to list every initialiser as an input
        return replace(graph, inputs=required_inputs(graph))
    return graph


def _with_tables_private(graph: Graph) -> Graph:
    """The graph with an ordinary copy of each `FileCopy` that is gathered from.

    Every run reads such a table, even if a kernel also packs it, as when an embedding table is a decoder's
    last layer too. A run should not read from a file that someone can cut short under it.
    """
    tables = {node.inputs[0] for node in all_nodes(graph) if node.op.name in _GATHERS and node.inputs}
    constants = dict(graph.constants)
    for name, array in graph.constants.items():
        if name in tables and isinstance(array.base, FileCopy):
            constants[name] = array.copy()
            constants[name].flags.writeable = False
    return replace(graph, constants=constants)


def _lowered(graph: Graph, catalog: Catalog, refusals: dict[str, KernelbayError] | None = None) -> Graph:
    def choose(node: Node) -> Lowering | None:
        return lowering_of(node.op, catalog)

    return lowered(graph, choose, refusals) if any(map(choose, all_nodes(graph))) else graph


def _arranged(graph: Graph, catalog: Catalog) -> Graph:
    """A group's own body is arranged with the inputs and constants that it would have outside the group."""
    nodes = []
    for node in graph.nodes:
        if is_group(node) and OWN in node.subgraphs:
            own = node.subgraphs[OWN]
            in_place = replace(own, inputs=graph.inputs, constants={**graph.constants, **own.constants})
            node = with_bodies(node, {OWN: replace(own, nodes=_arranged(in_place, catalog).nodes)})
        nodes.append(node)
    return arranged(replace(graph, nodes=tuple(nodes)), catalog)
