"""A stage: a run of nodes that one plan can hold, with the plans and templates that it has needed so far."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelbay.bounded import remember
from kernelbay.execution.executor import Executor
from kernelbay.execution.resources import Resources
from kernelbay.execution.stopping import current_should_stop
from kernelbay.execution.watching import current_watcher
from kernelbay.forks import cached_property
from kernelbay.planning.input_key import InputKey
from kernelbay.planning.pipeline import make_template
from kernelbay.planning.plan import Plan
from kernelbay.planning.prepared_graph import PreparedGraph
from kernelbay.planning.steps import PlannedStep
from kernelbay.planning.template import PlanTemplate
from kernelbay.plugins.backend import REFERENCE
from kernelbay.progress import showing_compilation
from kernelbay.tensors import CHANNELS_LAST, Array
from kernelbay.tracing.sizes import Sizes

MOST_PLANS = 128
MOST_TEMPLATES = 16
"""Both limits are for each stage."""

StageKey = tuple[InputKey | None, ...]


class ReadyPlan:
    """A plan's executor, with the template and the sizes that the plan was made from."""

    def __init__(self, template: PlanTemplate, sizes: Sizes, executor: Executor, is_nested: bool) -> None:
        self.template = template
        self.sizes = sizes
        self.executor = executor
        self._is_nested = is_nested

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
        return self.executor.run(inputs)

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
        self._templates: list[PlanTemplate] = []
        """Newest first."""
        self._plans: dict[StageKey, ReadyPlan] = {}
        self._generation = self._dispatcher.generation
        self._outdated: list[PlanTemplate | ReadyPlan] = []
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
            if self._inputs is None:
                first = self._new_template(values)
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
        for template in self._templates:
            if ready := self._from_template(template, keys):
                return ready
        ready = self._from_template(self._new_template(values), keys)
        assert ready is not None, "a template serves the inputs that it was traced from"
        return ready

    def _new_template(self, values: Mapping[str, Any]) -> PlanTemplate:
        planning = self._resources.planning
        template = make_template(planning, self._graph, start=self._start, limit=self._limit, values=values)
        self._templates = [template, *self._templates[: MOST_TEMPLATES - 1]]
        return template

    def _from_template(self, template: PlanTemplate, keys: Mapping[str, InputKey | None]) -> ReadyPlan | None:
        sizes = template.inputs.sizes_for(keys)
        if sizes is None:
            return None
        plan = template.plan(sizes)
        if plan is None:
            return None
        self._note_fallbacks(template, plan, sizes)
        return ReadyPlan(template, sizes, self._resources.executor_for(plan), self._is_nested)

    def _note_fallbacks(self, template: PlanTemplate, plan: Plan, sizes: Sizes) -> None:
        for group in plan.groups:
            if group.kernel.backend == REFERENCE:
                for index in range(len(group.members)):
                    self._resources.fallbacks.note(template.describe(plan, sizes, group, index))

    def _forget_outdated(self) -> None:
        """Drop what a tuning may have overtaken since the last look, and nothing else.

        A template serves many sizes, so any new record for one of its operators outdates it. A plan is
        outdated only by a record for its own sizes.
        """
        generation = self._dispatcher.generation
        if generation == self._generation:
            return
        templates = []
        for template in self._templates:
            if self._dispatcher.changed_since(self._generation, template.operators):
                self._outdated.append(template)
            else:
                templates.append(template)
        plans = {}
        for key, ready in self._plans.items():
            changed = self._dispatcher.changed_since(self._generation, ready.template.operators)
            if ready.template.has_records(ready.sizes, changed):
                self._outdated.append(ready)
            else:
                plans[key] = ready
        self._templates = templates
        self._plans = plans
        self._generation = generation


def _dense(array: Array, key: InputKey) -> Array:
    """The array with its axes in the order that they have in memory, copied if it has gaps."""
    if key.layout == CHANNELS_LAST:
        return np.moveaxis(array, 1, -1)
    return array if array.flags.c_contiguous else array.copy()
