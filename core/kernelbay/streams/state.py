"""Finding a model's state: the inputs that take what its outputs gave in the run before."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kernelbay.errors import ArgumentError, suggestion
from kernelbay.graph.ir import Graph, Node, ValueInfo
from kernelbay.graph.order import all_nodes
from kernelbay.ops.fused import DOMAIN

_PAST_AND_PRESENT = (("past_key_values", "present"), ("past", "present"))
"""What an input's name holds, and what its output's name has in that place."""
_ENCODER_MARKS = (".encoder.", "_cross_")
_LENGTH_MARKS = ("past", "seq", "len")
_ROWS_AXIS = 2
"""In a cache of [batch, heads, rows, head size]."""


class State(NamedTuple):
    """One input that a stream keeps."""

    input: ValueInfo
    output: str | None
    """None for an encoder's keys or values that the model only takes."""
    axis: int | None
    """The axis along which it grows, if it is a cache."""
    is_fixed: bool
    """Whether it is an encoder's keys or values, which stay as the first run left them."""
    is_appended_to: bool
    """Whether an attention operator extends it, whose earlier rows are known to stay valid."""

    @property
    def name(self) -> str:
        return self.input.name

    @property
    def is_cache(self) -> bool:
        return self.axis is not None and not self.is_fixed


def find_state(graph: Graph, given: Mapping[str, str] | None) -> list[State]:
    """The state that `given` names, as inputs by outputs; or else the one that exporters' names imply."""
    outputs = _by_names(graph) if given is None else _checked_pairs(graph, given)
    if not any(outputs.values()):
        raise ArgumentError(
            "the model has no state: no input such as 'past_key_values.0.key' has an output such as "
            "'present.0.key'. If some of its outputs feed its inputs, name them: "
            f"stream(state={_likely_pairs(graph)})"
        )
    readers: dict[str, list[Node]] = {name: [] for name in outputs}
    for node in all_nodes(graph):
        for name in node.inputs:
            if name in readers:
                readers[name].append(node)
    feed_labels = {size for info in graph.inputs if info.name not in outputs for size in info.shape or ()}
    states = []
    for info in graph.inputs:
        if info.name in outputs:
            is_appended_to = any(map(_is_attention, readers[info.name]))
            state = State(
                input=info,
                output=outputs[info.name],
                axis=_growing_axis(info, readers[info.name], feed_labels, is_named_as_cache=given is None),
                is_fixed=_is_from_encoder(info.name),
                is_appended_to=is_appended_to,
            )
            states.append(state)
    return states


def _by_names(graph: Graph) -> dict[str, str | None]:
    output_names = {info.name for info in graph.outputs}
    outputs: dict[str, str | None] = {}
    for info in graph.inputs:
        if info.kind != "tensor":
            continue
        if _is_from_encoder(info.name):
            outputs[info.name] = None
        for past, present in _PAST_AND_PRESENT:
            if past in info.name and info.name.replace(past, present) in output_names:
                outputs[info.name] = info.name.replace(past, present)
                break
    return outputs


def _is_from_encoder(name: str) -> bool:
    return name.startswith("past") and any(mark in name for mark in _ENCODER_MARKS)


def _checked_pairs(graph: Graph, given: Mapping[str, str]) -> dict[str, str | None]:
    if not isinstance(given, Mapping) or not given:
        raise ArgumentError(f"`state` takes a dict from outputs' names to inputs' names, got {given!r}")
    outputs: dict[str, str | None] = {}
    for output_name, input_name in given.items():
        output = _named("output", output_name, graph.outputs)
        target = _named("input", input_name, graph.inputs)
        if input_name in outputs:
            raise ArgumentError(
                f"`state` feeds {input_name!r} from both {outputs[input_name]!r} and {output_name!r}"
            )
        if output.kind != "tensor" or target.kind != "tensor":
            raise ArgumentError(f"`state` takes tensors, and {output_name!r} to {input_name!r} is not one")
        if output.dtype is not None and target.dtype is not None and output.dtype != target.dtype:
            raise ArgumentError(
                f"output {output_name!r} is {output.dtype}, "
                f"so it cannot feed {input_name!r}, which is {target.dtype}"
            )
        outputs[input_name] = output_name
    return outputs


def _named(what: str, name: str, declared: Sequence[ValueInfo]) -> ValueInfo:
    for info in declared:
        if info.name == name:
            return info
    known = [info.name for info in declared]
    raise ArgumentError(
        f"`state` maps outputs to inputs, and the model has no {what} {name!r}: "
        f"it has {', '.join(map(repr, known))}{suggestion(str(name), known)}"
    )


def _likely_pairs(graph: Graph) -> dict[str, str]:
    """For a message: the outputs that are named after an input of their own type, or else an example."""
    pairs = {
        output.name: info.name
        for output in graph.outputs
        for info in graph.inputs
        if output.name.startswith(info.name) and (output.dtype, output.shape) == (info.dtype, info.shape)
    }
    return pairs or {"output name": "input name"}


def _is_attention(node: Node) -> bool:
    """The lowering of GroupQueryAttention reads its caches with operators of our own domain."""
    return node.op.name == "Attention" or (node.op.domain == DOMAIN and not node.subgraphs)


def _growing_axis(
    info: ValueInfo, readers: Sequence[Node], feed_labels: Collection[object], is_named_as_cache: bool
) -> int | None:
    """The dynamic axis that the nodes extend, or else one that is labelled as a length of its own."""
    if not info.shape:
        return None
    rank = len(info.shape)
    dynamic = [axis for axis, size in enumerate(info.shape) if not isinstance(size, int)]
    for node in readers:
        if node.op.name == "Concat" and node.op.attributes.get("axis", 1) % rank in dynamic:
            axis: int = node.op.attributes.get("axis", 1) % rank
            return axis
        if _is_attention(node) and rank == 4 and _ROWS_AXIS in dynamic:
            return _ROWS_AXIS
    for axis in dynamic:
        label = str(info.shape[axis]).lower()
        is_length = "batch" not in label and any(mark in label for mark in _LENGTH_MARKS)
        if is_length and info.shape[axis] not in feed_labels:
            return axis
    if is_named_as_cache and rank >= 4 and rank - 2 in dynamic:
        return rank - 2
    return None
