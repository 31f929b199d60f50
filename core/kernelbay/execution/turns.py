"""Repeating the body of a Loop or a Scan with the least in between, once its inputs keep their shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelbay.execution.stage import ReadyPlan
from kernelbay.graph.control_flow import RunTurn
from kernelbay.graph.ir import Graph
from kernelbay.tensors import Array


def turn_on_plan(
    body: Graph, ready: ReadyPlan, values: Mapping[str, Any], constants: Mapping[str, Array]
) -> RunTurn | None:
    """A function that runs the plan, which holds the whole body, on inputs of the shapes that `values` has.

    What the body reads from outside is taken from `values`. There is no such function if the plan depends on
    an input's elements.
    """
    positions = {info.name: position for position, info in enumerate(body.inputs) if info.name in values}
    keys = ready.template.inputs.keys
    if any(key.elements is not None for name, key in keys.items() if name in positions):
        return None
    plan_inputs = ready.dense_inputs(values)
    changing = [(slot, positions[name]) for slot, name in enumerate(keys) if name in positions]

    # An output that no node gives is one of the inputs, or else is the same in every turn.
    plan = ready.executor.plan
    outputs = [info.name for info in body.outputs]
    others = set(outputs).difference(plan.computed_results, plan.constant_results)
    passed_on = [(name, positions[name]) for name in others if name in positions]
    unchanging = {name: values[name] if name in values else constants[name] for name in others}
    run_plan = ready.executor.run

    def run(inputs: Sequence[Array]) -> list[Any]:
        for slot, position in changing:
            plan_inputs[slot] = inputs[position]
        results = run_plan(plan_inputs)
        if others:
            results.update(unchanging)
            for name, position in passed_on:
                results[name] = inputs[position]
        return [results[name] for name in outputs]

    return run
