"""Holding a model to its pins. Each pin either decides the kernel of its tensor, or raises.

A pin that another release saved warns instead, so that an upgrade never stops a model from running.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from kernelbay.errors import ArgumentError, NoKernelError
from kernelbay.graph.groups import facts_of, is_group, without_optional_groups
from kernelbay.graph.interpreter import is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import all_nodes
from kernelbay.kernels.ids import KernelId
from kernelbay.ops.call import Call
from kernelbay.ops.definition import qualified
from kernelbay.planning.pins import OtherReleasesPins, stem_of, warn_of_lost_pins
from kernelbay.planning.schedule import ScheduledCall
from kernelbay.plugins.compilers import is_group_id
from kernelbay.tracing.dataflow import Apply, Dataflow, Value


class Pins:
    """Kernel ids, by the names of the tensors that those kernels are to compute.

    A pin is for a call's final form. The rules may have yet to give it that: the output of a Relu is
    rightly pinned to a FusedMatMul kernel if the Relu will be fused. So a pin that does not fit a node is
    an error only once the rules have run.
    """

    def __init__(self, kernels: Mapping[str, str], graph: Graph) -> None:
        self.kernels = kernels
        self._ids = {name: KernelId.parse(text) for name, text in kernels.items() if not is_group_id(text)}
        self.backends = {pin.backend for pin in self._ids.values()}
        self._is_from_other_release = isinstance(kernels, OtherReleasesPins)
        self._reported: set[str] = set()
        if kernels:
            _check_group_pins(kernels, graph)
        nodes = list(all_nodes(without_optional_groups(graph))) if kernels else []
        makers = Counter(name for node in nodes for name in node.outputs if name in kernels)
        self._ambiguous = {name for name, count in makers.items() if count > 1}
        """Sibling subgraphs may use one name for different tensors. A pin is for the one that it fits."""
        for node in nodes:
            if not is_tensor_node(node):
                self._refuse_pins_on(node)

    def for_call(self, outputs: Iterable[str], call: Call) -> str | None:
        """The kernel that is pinned to one of these outputs, if it is for the call's operator and dtype."""
        for name in outputs:
            if name in self._ids and _fits(self._ids[name], call):
                return self.kernels[name]
        return None

    def for_apply(self, apply: Apply) -> str | None:
        if not self._ids:
            return None
        return self.for_call([value.name for value in apply.outputs], apply.bound)

    def for_lone_node(self, node: Node) -> str | None:
        """The kernel for a node that runs outside any plan. No rule changes it, so a misfit will raise."""
        op = qualified(node.op.domain, node.op.name)
        for name in self._pinned_outputs(node):
            if self._ids[name].op == op:
                return self.kernels[name]
            if name not in self._ambiguous:
                if not self._is_from_other_release:
                    return self.kernels[name]
                self._warn_once([name])
        return None

    def is_on(self, node: Node) -> bool:
        """Whether any of the node's outputs is pinned, to whatever kernel."""
        return bool(self._pinned_outputs(node))

    def wants_as_written(self, node: Node) -> bool:
        """Whether the node is pinned to a kernel for its own operator, and so must not be folded away."""
        op = qualified(node.op.domain, node.op.name)
        return any(self._ids[name].op == op for name in self._pinned_outputs(node))

    def wants_norm_in_parts(self, old: Sequence[Apply], new: Sequence[Apply]) -> bool:
        """Whether a mean among `new` is pinned, under the name that it gets if they replace `old`."""
        stem = old[-1].outputs[0].name
        means = {f"{stem}#{number}": apply for number, apply in enumerate(new) if apply.op == "ReduceMean"}
        return any(self.for_call([name], apply.bound) for name, apply in means.items())

    def due_in(self, flow: Dataflow, values: Mapping[str, Value]) -> list[str]:
        """The pinned names among a trace's results, apart from those that nothing needs computed."""
        names = []
        for name in self._ids:
            # The steps that rules add come and go with the shapes, so only their loss by an upgrade is told.
            value = values.get(stem_of(name) if self._is_from_other_release else name)
            if value is not None and (value.producer is None or value.producer in flow.applies):
                names.append(name)
        return names

    def unheld(self, due: Collection[str], flow: Dataflow, calls: Sequence[ScheduledCall]) -> dict[str, str]:
        """Each pin that is for another operator or dtype than its tensor came to have, with the reason."""
        reasons: dict[str, str] = {}
        if not self._ids:
            return reasons
        for call in calls:
            for name in call.output_names:
                if name in self._ids and call.pin != self.kernels[name]:
                    reasons[name] = f"which is computed by {call.offered}"
        # A call that its pin fitted is never rewritten, so if it has gone, nothing needs it any more.
        fitted = {
            value.name
            for apply in flow.ever_added
            for value in apply.outputs
            if self.for_call([value.name], apply.bound)
        }
        for name in due:
            if name not in fitted:
                reasons.setdefault(name, "which another operator computes")
        return {name: reason for name, reason in reasons.items() if name not in self._ambiguous}

    def refuse(self, unheld: Mapping[str, str]) -> None:
        """Raise for the first of these pins, or warn of them all if another release saved them."""
        if self._is_from_other_release:
            self._warn_once(unheld)
        elif unheld:
            name, reason = next(iter(unheld.items()))
            raise NoKernelError(f"{self.kernels[name]} is pinned to {name!r}, {reason}")

    def _warn_once(self, names: Iterable[str]) -> None:
        if lost := {name: self.kernels[name] for name in names if name not in self._reported}:
            warn_of_lost_pins(lost)
            self._reported.update(lost)

    def _pinned_outputs(self, node: Node) -> list[str]:
        return [name for name in node.outputs if name is not None and name in self._ids]

    def _refuse_pins_on(self, node: Node) -> None:
        for name in self._pinned_outputs(node):
            if name not in self._ambiguous:
                raise ArgumentError(
                    f"{self.kernels[name]} is pinned to {name!r}, "
                    f"which comes from {node.op.name}, an operator that runs on no kernel"
                )


def _check_group_pins(kernels: Mapping[str, str], graph: Graph) -> None:
    groups = {(node.outputs[0], facts_of(node).compiler) for node in all_nodes(graph) if is_group(node)}
    for name, kernel in kernels.items():
        if is_group_id(kernel) and (name, kernel) not in groups:
            raise NoKernelError(
                f"{kernel} is pinned to {name!r}, which is not the first output of one of its groups, "
                "or is that of a group with other pins inside it"
            )


def _fits(pin: KernelId, call: Call) -> bool:
    return (pin.op, pin.dtype) == (call.definition.qualified_name, call.dtype)
