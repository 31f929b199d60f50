"""A template's plans. Only the first few are made call by call: the others patch the tapes of those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelbay.bounded import remember
from kernelbay.devices.device import HOST
from kernelbay.errors import KernelError
from kernelbay.execution.executor import Executor
from kernelbay.execution.patching import Patcher, PlacedGroup, StepFailed, patchable_replay
from kernelbay.execution.resources import Resources
from kernelbay.execution.segments import step_error
from kernelbay.kernels.steps import NativeLaunch
from kernelbay.planning.launch_numbers import FamilyNumbers, LaunchForm
from kernelbay.planning.slots import slot_sizes
from kernelbay.planning.template import PlanTemplate
from kernelbay.plugins.backend import REFERENCE
from kernelbay.tensors import Array, DType, Shape
from kernelbay.tracing.recording import Formulas, Outcome
from kernelbay.tracing.sizes import Sizes

_MOST_PATCHERS = 16


class Resized(NamedTuple):
    """All that it takes to run a template at some sizes without a plan of their own."""

    patcher: Patcher
    changing: Sequence[int]
    """The numbers to patch in."""
    fresh: Sequence[tuple[Shape, DType]]
    """Of the results."""
    sizes: Sizes


class Resizer:
    """Gives a template's executors, and what can stand in for them. Threads share it."""

    def __init__(self, resources: Resources, template: PlanTemplate) -> None:
        self.template = template
        self._resources = resources
        self._varying = [family for family in template.families if family.depends_on_sizes]
        self._families = [FamilyNumbers(family) for family in self._varying]
        self._atoms_and_slots: Formulas[int] = Formulas()
        """From the variables. The count of the atoms comes with them."""
        self._patchers: dict[tuple[LaunchForm, ...], Patcher] = {}
        self._is_worth_trying = False
        """Whether there has been a plan, and the latest could be patched. Many a model has only one size."""
        self._has_constant_results = len(template.computed_results) < len(template.schedule.results)

    def find(self, variables: Sequence[int]) -> Resized | None:
        """The way to run at these sizes, if formulas alone give it. It needs no lock."""
        found = self._atoms_and_slots.find(variables)
        if found is None:
            return None
        atom_count, numbers = found
        atoms = numbers[:atom_count]
        del numbers[:atom_count]
        forms = []
        for family in self._families:
            own = family.find(atoms)
            if own is None:
                return None
            forms.append(own[0])
            numbers += own[1]
        patcher = self._patchers.get(tuple(forms))
        if patcher is None or not patcher.fits(numbers):
            return None
        return self._resized(patcher, numbers, Sizes(atoms))

    def plan(self, variables: Sequence[int]) -> tuple[Sizes, Executor | Resized] | None:
        """The way to run at these sizes, or None if the template does not hold. It needs the lock."""
        found = self._atoms_and_slots.find(variables)
        if found is None:
            found = self._compute_atoms_and_slots(variables)
            if found is None:
                return None
            if self._is_worth_trying:
                self._atoms_and_slots.learn(self._compute_atoms_and_slots, variables, expected=found)
        atom_count, numbers = found
        atoms, numbers = numbers[:atom_count], numbers[atom_count:]
        sizes = Sizes(atoms)
        if not self._is_worth_trying:
            executor = self.exact(sizes)
            return None if executor is None else (sizes, executor)

        forms = []
        groups = []
        for family in self._families:
            own = family.find(atoms) or family.compute(atoms)
            if own is None:
                return None
            forms.append(own[0])
            groups += [PlacedGroup(len(numbers), group) for group in own[0].groups]
            numbers += own[1]
        key = tuple(forms)
        patcher = self._patchers.get(key)
        if patcher is None:
            executor = self.exact(sizes)
            if executor is None:
                return None
            remember(self._patchers, key, Patcher(executor, groups, numbers), _MOST_PATCHERS)
            return sizes, executor
        if not patcher.fits(numbers):
            patcher = self._patchers[key] = patcher.widened(numbers)
        return sizes, self._resized(patcher, numbers, sizes)

    def exact(self, sizes: Sizes) -> Executor | None:
        """The executor of the plan at these sizes, or None if the schedule does not suit their kernels."""
        resources = self._resources
        with resources.planning_lock.held():
            plan = self.template.plan(sizes)
            if plan is None:
                return None
            for group in plan.groups:
                if group.kernel.backend == REFERENCE:
                    for index in range(len(group.members)):
                        resources.fallbacks.note(self.template.describe(plan, sizes, group, index))
            varying = [group for family in self._varying for group in family.groups(sizes) or ()]
            self._is_worth_trying = (
                plan.placement is None
                and all(isinstance(group.launch, NativeLaunch) for group in varying)
                and patchable_replay(resources.dispatcher.context(HOST.name)) is not None
            )
            return resources.executor_for(plan)

    def required_exact(self, sizes: Sizes) -> Executor:
        """As `exact`, for sizes that have been resized to."""
        executor = self.exact(sizes)
        if executor is None:
            raise KernelError("a tuning changed the model's kernels in the middle of a run; run it again")
        return executor

    def run(self, resized: Resized, inputs: Sequence[Array]) -> dict[str, Array]:
        """The stage's results by name."""
        patcher, changing, fresh, sizes = resized
        try:
            results = patcher.run(inputs, changing, fresh)
        except StepFailed as failure:
            calls = self.required_exact(sizes).calls[failure.first_call :]
            raise step_error(calls, failure.failed, failure.status) from None
        if self._has_constant_results:
            results.update(self.template.constant_results(sizes))
        return results

    def _resized(self, patcher: Patcher, numbers: Sequence[int], sizes: Sizes) -> Resized:
        fresh = [(sizes.of(spec.shape), spec.dtype) for spec in self.template.schedule.fresh]
        return Resized(patcher, patcher.changing_of(numbers), fresh, sizes)

    def _compute_atoms_and_slots(self, variables: Sequence[Any]) -> Outcome[int] | None:
        sizes = self.template.inputs.symbols.assign(variables)
        if sizes is None:
            return None
        return len(sizes.atoms), [*sizes.atoms, *slot_sizes(self.template.slots, sizes)]
