"""The passes of planning, in order.

`prepare_graph` runs once for a set of feeds and outputs, `make_template` once for a range of sizes, and
`PlanTemplate.plan` once for each exact size.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from kernelbay.planning.caches import take_caches_out_of_attention
from kernelbay.planning.context import PlanningContext
from kernelbay.planning.decomposition import expand_decompositions
from kernelbay.planning.families import group_into_families
from kernelbay.planning.fusion_policy import FusionPolicy
from kernelbay.planning.prepared_graph import PreparedGraph
from kernelbay.planning.rule_set import DECOMPOSITION, WIDENING
from kernelbay.planning.scheduler import make_schedule
from kernelbay.planning.slots import assign_slots
from kernelbay.planning.stage_trace import trace_stage
from kernelbay.planning.template import PlanTemplate
from kernelbay.planning.widening import widen
from kernelbay.rewrite.builtin.retired import RETIRED_RULES
from kernelbay.rewrite.rules import rewrite
from kernelbay.tracing.tracer import DEAD_NODES


def make_template(
    context: PlanningContext, graph: PreparedGraph, *, start: int, limit: int, values: Mapping[str, Any]
) -> PlanTemplate:
    """The template for the nodes from `start` on, as far towards `limit` as they can be traced.

    `values` are the tensors that exist before `start`. Only their dtypes and layouts count, and the
    comparisons that the passes make with their sizes.
    """
    run_passes = partial(_run_passes, context, graph, start=start, limit=limit, values=values)
    template, unheld = run_passes(FusionPolicy(context.chooser))
    if unheld:
        # A backend or a tuning that came after the pins may have kept a pinned step from forming.
        second, still_unheld = run_passes(FusionPolicy(context.chooser, as_when_pinned=True))
        if len(still_unheld) < len(unheld):
            template, unheld = second, still_unheld
        context.chooser.pins.refuse(unheld)
    return template


def _run_passes(
    context: PlanningContext,
    graph: PreparedGraph,
    policy: FusionPolicy,
    *,
    start: int,
    limit: int,
    values: Mapping[str, Any],
) -> tuple[PlanTemplate, dict[str, str]]:
    """The template, and the pins that it does not hold, each with the reason."""
    rules = context.rules
    pins = context.chooser.pins
    tracer = context.new_tracer()

    # 1. Check each node with symbolic sizes. Constants, shapes and repeated nodes are folded on the way.
    trace = trace_stage(context, tracer, graph, start=start, limit=limit, values=values)

    # 2. Drop what nothing reads.
    if rules.is_on(DEAD_NODES):
        tracer.flow.prune(list(tracer.flow.applies))
    pinned_names = pins.due_in(tracer.flow, trace.values)

    # 3. Replace each operator that has no kernel by the operators that define it.
    if rules.is_on(DECOMPOSITION):
        expand_decompositions(tracer, policy)

    # 4. Put half precision on float32 kernels.
    if rules.is_on(WIDENING):
        widen(tracer, policy)

    # 5. Fuse and simplify. A stream's caches first get a form in which they can grow in place.
    take_caches_out_of_attention(tracer, policy, graph.caches)
    if pins.kernels:
        rewrite(tracer, RETIRED_RULES, pins.wants_norm_in_parts)
    rewrite(tracer, rules.enabled, policy.approves)

    # 6. Put the calls in order, turn reshapes and concatenations into views, and add copies between layouts.
    schedule = make_schedule(context, policy, tracer.flow, graph.caches)
    unheld = pins.unheld(pinned_names, tracer.flow, schedule.calls)

    # 7. Let tensors whose lifetimes do not overlap share memory.
    slots = assign_slots(schedule)

    # 8. Find the calls that can share one choice of kernel and one launch.
    families = group_into_families(context, schedule.calls)

    template = PlanTemplate(
        chooser=context.chooser,
        inputs=trace.inputs,
        end=trace.end,
        schedule=schedule,
        slots=slots,
        families=families,
        calls_considered=policy.calls_considered,
    )
    return template, unheld
