"""A stage: a run of nodes that one plan can hold, with the plans and templates that it has needed so far."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from kernelbay.bounded import remember
from kernelbay.execution.executor import Executor
from kernelbay.execution.resizing import Resized, Resizer
from kernelbay.execution.resources import Resources
from kernelbay.execution.stopping import current_should_stop
from kernelbay.execution.watching import current_watcher
from kernelbay.forks import cached_property
from kernelbay.planning.input_key import InputKey
from kernelbay.planning.pipeline import make_template
from kernelbay.planning.prepared_graph import PreparedGraph
from kernelbay.planning.steps import PlannedStep
from kernelbay.progress import showing_compilation
from kernelbay.tensors import CHANNELS_LAST, Array
from kernelbay.tracing.sizes import Sizes

MOST_PLANS = 128
MOST_TEMPLATES = 16
"""Both limits are for each stage."""

StageKey = tuple[InputKey | None, ...]


class ReadyPlan:
    """A template at exact sizes, ready to run: on its own plan's executor, or by patching another's."""

    def __init__(self, resizer: Resizer, sizes: Sizes, way: Executor | Resized, is_nested: bool) -> None:
        self.resizer = resizer
        self.template = resizer.template
        self.sizes = sizes
        self.run_plain = way.run if isinstance(way, Executor) else partial(resizer.run, way)
        """Takes the dense inputs, for a run that is neither watched nor stoppable."""
        self._way = way
        self._is_nested = is_nested

    @cached_property
    def executor(self) -> Executor:
        """That of the plan for these very sizes, which a plain run may do without."""
        return self._way if isinstance(self._way, Executor) else self.resizer.required_exact(self.sizes)

    def dense_inputs(self, values: Mapping[str, Any]) -> list[Array]:
        """The values that the plan reads, as its executor takes them."""
        return [_dense(values[name], key) for name, key in self.template.inputs.keys.items()]

    def run(self, values: Mapping[str, Any]) -> dict[str, Array]:
        inputs = self.dense_inputs(values)
        results = self._run_on(inputs)
        for name, region in self.template.schedule.grown.items():
            assert region.storage.buffer is not None
            buffer = inputs[region.storage.buffer - 1]  # Buffer 0 is the workspace.
            results[name] = buffer[tuple(map(slice, self.sizes.of(region.spec.shape)))]
        return results

    def _run_on(self, inputs: list[Array]) -> dict[str, Array]:
        watcher = current_watcher.get()
        if watcher is not None:
            return self.executor.run_watched(inputs, self.steps, watcher)
        if current_should_stop.get() is not None:
            return self.executor.run_stoppable(inputs)
        return self.run_plain(inputs)

    @cached_property
    def steps(self) -> list[PlannedStep]:
        """In running order. A plain run never asks for them."""
        plan = self.executor.plan
        steps = {}
        for group in plan.groups:
            for index, member in enumerate(group.members):
                step = self.template.describe(plan, self.sizes, group, index)
                steps[member.position] = step._replace(is_nested=self._is_nested)
        return [steps[position] for position in range(plan.call_count)]


class Stage:
    """The nodes from one position on, as far as the first trace got. It may hold none."""

    def __init__(self, resources: Resources, graph: PreparedGraph, start: int, is_nested: bool) -> None:
        self._resources = resources
        self._dispatcher = resources.dispatcher
        self._graph = graph
        self._start = start
        self._is_nested = is_nested
        self._limit = len(graph.nodes)
        self._inputs: list[tuple[str, bool]] | None = None
        """The names that its plans may read, and whether each decides shapes. The first trace finds them."""
        self._resizers: list[Resizer] = []
        """One for each template, newest first."""
        self._plans: dict[StageKey, ReadyPlan] = {}
        self._generation = self._dispatcher.generation
        self._withdrawn = self._dispatcher.registry.withdrawn
        self._outdated: list[Resizer | ReadyPlan] = []
        """Kept until the next plan has been made, so that it finds their packed weights."""

    @property
    def is_empty(self) -> bool:
        """Whether a trace has shown that the first node cannot be part of a plan."""
        return self._limit == self._start

    def plan_for(self, values: Mapping[str, Any]) -> ReadyPlan | None:
        """The plan for these values, or None if the first node cannot be part of one."""
        if self._limit == self._start:
            return None
        if self._inputs is not None and self._generation == self._dispatcher.generation:
            ready = self._plans.get(self._key(values))
            if ready is not None:
                return ready
        with self._resources.planning_lock.held(), showing_compilation():
            self._forget_outdated()
            if self._withdrawn != self._dispatcher.registry.withdrawn:
                # A template keeps the kernels that it has chosen, and some may be of a backend that has gone.
                self._withdrawn = self._dispatcher.registry.withdrawn
                self._resizers = []
            if self._inputs is None:
                first = self._new_template(values).template
                self._limit = first.end
                self._inputs = [(name, name in self._graph.decides_shapes) for name in first.inputs.keys]
            key = self._key(values)
            ready = self._plans.get(key)
            if ready is None:
                ready = remember(self._plans, key, self._new_plan(key, values), MOST_PLANS)
                self._outdated = []
            return ready

    def _key(self, values: Mapping[str, Any]) -> StageKey:
        assert self._inputs is not None
        return tuple([InputKey.of(values.get(name), decides_shapes) for name, decides_shapes in self._inputs])

    def _new_plan(self, key: StageKey, values: Mapping[str, Any]) -> ReadyPlan:
        assert self._inputs is not None
        keys = {name: own for (name, _), own in zip(self._inputs, key)}
        for resizer in self._resizers:
            if ready := self._from_template(resizer, keys):
                return ready
        ready = self._from_template(self._new_template(values), keys)
        assert ready is not None, "a template serves the inputs that it was traced from"
        return ready

    def _new_template(self, values: Mapping[str, Any]) -> Resizer:
        planning = self._resources.planning
        template = make_template(planning, self._graph, start=self._start, limit=self._limit, values=values)
        resizer = Resizer(self._resources, template)
        self._resizers = [resizer, *self._resizers[: MOST_TEMPLATES - 1]]
        return resizer

    def _from_template(self, resizer: Resizer, keys: Mapping[str, InputKey | None]) -> ReadyPlan | None:
        variables = resizer.template.inputs.variables_for(keys)
        planned = None if variables is None else resizer.plan(variables)
        if planned is None:
            return None
        sizes, way = planned
        return ReadyPlan(resizer, sizes, way, self._is_nested)

    def _forget_outdated(self) -> None:
        """Drop what a tuning may have overtaken since the last look, and nothing else.

        A template serves many sizes, so any new record for one of its operators outdates it. A plan is
        outdated only by a record for its own sizes.
        """
        generation = self._dispatcher.generation
        if generation == self._generation:
            return
        resizers = []
        for resizer in self._resizers:
            if self._dispatcher.changed_since(self._generation, resizer.template.operators):
                self._outdated.append(resizer)
            else:
                resizers.append(resizer)
        plans = {}
        for key, ready in self._plans.items():
            changed = self._dispatcher.changed_since(self._generation, ready.template.operators)
            if ready.template.has_records(ready.sizes, changed):
                self._outdated.append(ready)
            else:
                plans[key] = ready
        self._resizers = resizers
        self._plans = plans
        self._generation = generation


def _dense(array: Array, key: InputKey) -> Array:
    """The array with its axes in the order that they have in memory, copied if it has gaps."""
    if key.layout == CHANNELS_LAST:
        return np.moveaxis(array, 1, -1)
    return array if array.flags.c_contiguous else array.copy()
