"""A graph as plans. A node whose output shapes depend on the data, or that runs a subgraph, ends a stage."""

import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelbay.bounded import remember
from kernelbay.errors import KernelbayError, at_node
from kernelbay.graph.interpreter import Evaluator, is_tensor_node
from kernelbay.graph.ir import Graph, Node
from kernelbay.graph.order import needed_nodes
from kernelbay.planning.bucket import Bucket, Form, Layout
from kernelbay.planning.plan import Plan
from kernelbay.planning.planner import Planner
from kernelbay.planning.watching import PlannedStep, current_watcher
from kernelbay.plugins.backend import REFERENCE
from kernelbay.progress import showing_compilation
from kernelbay.tensors import CHANNELS_LAST, Array
from kernelbay.tracing.constants import known
from kernelbay.tracing.shape_values import SHAPE_ARITHMETIC
from kernelbay.tracing.tracer import DEAD_NODES, Untraceable

MOST_PLANS, MOST_BUCKETS = 128, 16
"""Kept for each stage."""

_planning = threading.RLock()  # so that threads that arrive together do not each pack the weights


def _forget_lock() -> None:
    global _planning
    _planning = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


class Program(Evaluator):
    """What a plan cannot hold is run node by node. Subgraphs are programs too."""

    def __init__(self, planner: Planner, graph: Graph, outer: Mapping[str, Array] | None = None) -> None:
        super().__init__(planner.runtime.host_runner.prepare, graph, outer)
        self.planner = planner
        self.is_nested = outer is not None
        self._routes: dict[Hashable, tuple[Layout, dict[int, Stage]]] = {}

    def run(self, values: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        wanted = self._outputs if outputs is None else tuple(outputs)
        key = (wanted, self.planner.dispatcher.generation, *values)
        if key not in self._routes:
            with _planning:
                if key not in self._routes:
                    self._routes = {old: route for old, route in self._routes.items() if old[1] == key[1]}  # type: ignore[index]
                    remember(self._routes, key, (self._layout(values, wanted), {}), 16)
        layout, stages = self._routes.get(key) or (self._layout(values, wanted), {})
        live, position = dict(values), 0
        while position < len(layout.nodes):
            stage = stages.get(position) or stages.setdefault(position, Stage(self, layout, position))
            position = stage.run(live)
        return {name: live[name] if name in live else layout.constants[name] for name in wanted}

    def _for_subgraph(self, graph: Graph, outer: Mapping[str, Array]) -> Evaluator:
        return Program(self.planner, graph, outer)

    def run_alone(self, node: Node, layout: Layout, live: dict[str, Any]) -> None:
        given = {name: live[name] if name in live else layout.constants[name] for name in node.reads}

        def run() -> list[Any]:
            results = self.run_node(node, given)
            live.update((name, value) for name, value in zip(node.outputs, results) if name)
            return results

        watcher = current_watcher.get()
        if is_tensor_node(node) and (watcher or node not in self._prepared):
            inputs = [given[name] if name else None for name in node.inputs]
            try:
                choice = self.planner.runtime.host_runner.explain(node.op, inputs)
                on_reference = choice.chosen.backend == REFERENCE
            except KernelbayError as error:
                raise at_node(error, node.op.name, node.name) from error.__cause__
            names = tuple(name or "" for name in node.outputs)
            step = PlannedStep((node.name,), names, choice, is_nested=self.is_nested)
            if on_reference:
                self.planner.note_fallback(step)
            if watcher:
                watcher(step, inputs, run)
                return
        run()

    def _layout(self, values: Mapping[str, Any], wanted: Sequence[str]) -> Layout:
        self.planner.has_planned = True
        constants = {
            name: array for name, array in self._defaults.items() if name not in values
        } | self._fixed
        every = DEAD_NODES in self.planner.disabled
        needed = self.graph.nodes if every else needed_nodes(self.graph, wanted)
        nodes = [node for node in needed if not self._fold(node, constants)]
        last_read = {name: position for position, node in enumerate(nodes) for name in node.reads}
        last_read |= dict.fromkeys(wanted, len(nodes))
        labels = {info.name: info.shape for info in self.graph.inputs if info.shape and not self.is_nested}
        return Layout(nodes, constants, last_read, self._shape_deciders(nodes), labels)

    def _fold(self, node: Node, constants: dict[str, Array]) -> bool:
        """What depends on no input is folded here, once, so that it is a constant in every stage."""
        if not is_tensor_node(node) or any(
            name not in constants or constants[name].dtype.hasobject for name in node.reads
        ):
            return False
        try:
            results = self.planner.tracer().apply(
                node.op, [name and known(constants[name]) for name in node.inputs]
            )
        except (
            KernelbayError,
            Untraceable,
        ):  # the error comes again, with the node's name, when it is traced
            return False
        arrays = {name: value.constant for name, value in zip(node.outputs, results) if name}
        if any(array is None for array in arrays.values()):
            return False
        constants.update(arrays)  # type: ignore[arg-type]
        return True

    def _shape_deciders(self, nodes: Sequence[Node]) -> set[str]:
        """The names whose values reach an input such as Reshape's shape."""
        catalog = self.planner.runtime.registry.catalog
        names: set[str] = set()
        for node in filter(is_tensor_node, reversed(nodes)):
            definition = catalog.resolve(node.op).definition
            passes_on = node.op.name in SHAPE_ARITHMETIC and not names.isdisjoint(node.outputs)
            for position, name in enumerate(node.inputs):
                if name and (passes_on or definition.input_at(position).role == "static"):
                    names.add(name)
        return names


class Stage:
    """The nodes from one position on, as far as the first trace got, and then the node that stopped it."""

    def __init__(self, program: Program, layout: Layout, start: int) -> None:
        self._program, self._layout, self._start = program, layout, start
        self._limit = len(layout.nodes)
        self._names: list[tuple[str, bool]] | None = None
        """What its buckets may read, and whether each decides shapes."""
        self._buckets: list[Bucket] = []
        self._plans: dict[Hashable, tuple[Plan, Bucket]] = {}

    def run(self, live: dict[str, Any]) -> int:
        """Put its results in `live`, and give the position of the next stage."""
        nodes, end = self._layout.nodes, self._start
        if self._limit > end:
            key = None if self._names is None else self._key(live)
            plan, bucket = self._plans.get(key) or self._planned(live)
            inputs = [_dense(live[name], form) for name, form in bucket.forms.items()]
            live.update(plan.run(inputs, current_watcher.get(), nested=self._program.is_nested))
            end = bucket.end
        if end == len(nodes):
            return end
        # A node that waited only for a shape, which has now been computed, can begin the next stage.
        if end == self._start:
            self._program.run_alone(nodes[end], self._layout, live)
            end += 1
        for name in [name for name in live if self._layout.last_read.get(name, -1) < end]:
            del live[name]
        return end

    def _key(self, live: Mapping[str, Any]) -> Hashable:
        return tuple([Form.of(live.get(name), decides) for name, decides in self._names or ()])

    def _planned(self, live: Mapping[str, Any]) -> tuple[Plan, Bucket]:
        with _planning, showing_compilation():
            if self._names is None:
                first = Bucket(self._program.planner, self._layout, self._start, self._limit, live)
                self._buckets, self._limit = [first], first.end
                self._names = [(name, name in self._layout.decides_shapes) for name in first.forms]
            key = self._key(live)
            found = self._plans.get(key) or self._new_plan(dict(zip(dict(self._names), key)), live)  # type: ignore[call-overload]
            return remember(self._plans, key, found, MOST_PLANS)

    def _new_plan(self, forms: Mapping[str, Form | None], live: Mapping[str, Any]) -> tuple[Plan, Bucket]:
        for bucket in self._buckets:
            if plan := bucket.plan(forms):
                return plan, bucket
        bucket = Bucket(self._program.planner, self._layout, self._start, self._limit, live)
        self._buckets = [bucket, *self._buckets[: MOST_BUCKETS - 1]]
        plan = bucket.plan(forms)
        assert plan, "a bucket holds the call that it was traced from"
        return plan, bucket


def _dense(array: Array, form: Form) -> Array:
    if form.layout == CHANNELS_LAST:
        return np.moveaxis(array, 1, -1)
    return array if array.flags.c_contiguous else array.copy()
