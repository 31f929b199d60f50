"""A plan template: one stage traced, rewritten and scheduled once, for all the sizes that pass its guards."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kernelbay.forks import cached_property
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.ops.call import Call
from kernelbay.planning.choosing import KernelChooser
from kernelbay.planning.families import Family
from kernelbay.planning.first_plans import helped_by_threads
from kernelbay.planning.input_key import TracedInputs
from kernelbay.planning.placement import place
from kernelbay.planning.plan import CallGroup, Plan
from kernelbay.planning.schedule import Schedule
from kernelbay.planning.slots import Slot, slot_offsets, slot_sizes
from kernelbay.planning.steps import PlannedStep
from kernelbay.tensors import Array, Spec
from kernelbay.tracing.sizes import Sizes
from kernelbay.tracing.specs import sized_call


@dataclass(frozen=True, eq=False)
class PlanTemplate:
    """Gives a plan for new sizes without tracing, rewriting or packing again."""

    chooser: KernelChooser
    inputs: TracedInputs
    end: int
    """The position of the first node after the stage."""
    schedule: Schedule
    slots: Sequence[Slot]
    families: Sequence[Family]
    calls_considered: Sequence[Call]
    """Those whose kernels were looked at in rewriting, whether they ended up in the schedule or not."""

    def plan(self, sizes: Sizes) -> Plan | None:
        """The plan at these sizes, or None if they call for a kernel that the schedule does not suit."""
        groups: list[CallGroup] = []
        with helped_by_threads(self.families, sizes, self.chooser.dispatcher):
            for family in self.families:
                own = family.groups(sizes)
                if own is None:
                    return None
                groups += own
        offsets, slots_size = slot_offsets(slot_sizes(self.slots, sizes))
        return Plan(
            groups=tuple(groups),
            call_count=len(self.schedule.calls),
            fresh=tuple([Spec(sizes.of(spec.shape), spec.dtype) for spec in self.schedule.fresh]),
            slot_offsets=offsets,
            slots_size=slots_size,
            computed_results=self.computed_results,
            constant_results=self.constant_results(sizes),
            placement=None if self.chooser.accelerator is None else place(self.schedule, groups, sizes),
        )

    @cached_property
    def computed_results(self) -> dict[str, int]:
        """The number of the fresh buffer that holds each."""
        storages = {name: region.storage for name, region in self.schedule.results.items()}
        return {name: storage.buffer for name, storage in storages.items() if storage.buffer is not None}

    def constant_results(self, sizes: Sizes) -> dict[str, Array]:
        """The results that are known without a run, such as shapes."""
        results = self.schedule.results.items()
        return {
            name: region.storage.array(sizes) for name, region in results if region.storage.buffer is None
        }

    def describe(self, plan: Plan, sizes: Sizes, group: CallGroup, index: int) -> PlannedStep:
        """The step for one member of one of the plan's groups."""
        position = group.members[index].position
        call = self.schedule.calls[position]
        step = PlannedStep(
            nodes=call.origin.nodes,
            outputs=call.output_names,
            choice=self.chooser.choice(sized_call(call.offered, sizes), call.pin),
            routine=group.launch.routine if isinstance(group.launch, NativeLaunch) else "",
            prepare_seconds=group.packs[index].seconds + group.reshape_seconds / len(group.members),
            members=[sized_call(member, sizes) for member in call.fused_from],
            can_be_pinned=not call.is_copy,
            device=self.chooser.dispatcher.registry.devices[group.kernel.device],
        )
        if plan.placement is None:
            return step
        is_last = position == plan.call_count - 1
        return step._replace(
            before=tuple(copy.transfer for copy in plan.placement.copies_before[position]),
            after=tuple(copy.transfer for copy in plan.placement.copies_after) if is_last else (),
        )

    @cached_property
    def operators(self) -> frozenset[str]:
        """The operators whose perf records have a bearing on this template."""
        return frozenset(call.definition.qualified_name for call in self._calls_chosen_for())

    def has_records(self, sizes: Sizes, operators: Collection[str]) -> bool:
        """Whether a stored tuning of one of these operators bears on the plan for these sizes."""
        return any(
            call.definition.qualified_name in operators and self.chooser.has_records(sized_call(call, sizes))
            for call in self._calls_chosen_for()
        )

    def _calls_chosen_for(self) -> list[Call]:
        return [*self.calls_considered, *(family.first.offered for family in self.families)]
