"""Tuning a model: each kind of step once, on the tensors that it really gets."""

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from kernelbay.devices.device import Device
from kernelbay.errors import KernelbayError
from kernelbay.execution.watching import watched_by
from kernelbay.ops.call import Call
from kernelbay.ops.views import VIEW_OPERATORS
from kernelbay.planning.choosing import APART, FUSED, FUSION
from kernelbay.planning.steps import PlannedStep
from kernelbay.records.index import RecordIndex
from kernelbay.records.results import NEAR_TIE
from kernelbay.records.signature import signature
from kernelbay.reports.explanation import Explanation
from kernelbay.tensors import Tensor
from kernelbay.tuning.comparison import Progress, no_progress
from kernelbay.tuning.tuner import Tuner, check_budget


class ModelTuning:
    """Watches one run of a model, and tunes each step just before it runs.

    With `afresh`, the tuning was asked for: calls that have a record are tuned again, and a store that
    cannot be written is an error. Without it, the tuning is part of an ordinary run, which must go on.
    """

    def __init__(
        self,
        tuner: Tuner,
        records: RecordIndex,
        budget: float | None,
        progress: Progress | None,
        *,
        afresh: bool,
    ) -> None:
        check_budget(budget)
        self._tuner = tuner
        self._records = records
        self._afresh = afresh
        self._deadline = None if budget is None else perf_counter() + budget
        self._progress = progress or no_progress
        self._pending: set[str] = set()
        """The signatures of the steps that the run has not reached yet."""
        self._total = 0
        self._best_seconds: dict[str, float | None] = {}
        """The winner's time for each signature that has been tuned."""

    def run(self, run_model: Callable[[], object]) -> None:
        calls = [step.choice.call for step in Explanation.of(run_model).steps]
        # A call without `outputs` is one whose shapes depend on its data.
        self._pending = {signature(call) for call in calls if call.outputs}
        self._total = len(self._pending)
        self._progress(0, self._total)
        with watched_by(self._visit):
            run_model()

    def _save(self) -> None:
        if self._afresh:
            self._records.save()
        else:
            self._records.save_or_warn()

    def _visit(self, step: PlannedStep, inputs: Sequence[Tensor | None], run: Callable[[], object]) -> None:
        call = step.choice.call
        key = signature(call)
        if key in self._pending:
            self._pending.remove(key)
            if self._afresh or self._tuner.is_untuned(call, step.device.name):
                seconds = self._tune(call, inputs, step.device)
                if seconds is not None and step.members:
                    self._compare_with_members(step, fused_seconds=seconds)
                self._save()  # An interrupted tuning keeps its finished steps.
            self._progress(self._total - len(self._pending), self._total)
        run()

    def _tune(self, call: Call, inputs: Sequence[Tensor | None], device: Device) -> float | None:
        """The winner's time, or None if the budget is spent or the reference refuses the inputs."""
        key = signature(call)
        if key in self._best_seconds:
            return self._best_seconds[key]
        budget = None
        if self._deadline is not None:
            budget = (self._deadline - perf_counter()) / (len(self._pending) + 1)
            if budget <= 0:
                return None
        try:
            seconds = self._tuner.tune_in_memory(call, inputs, device.name, budget).chosen.seconds
        except KernelbayError:
            seconds = None
        self._best_seconds[key] = seconds
        return seconds

    def _compare_with_members(self, step: PlannedStep, fused_seconds: float) -> None:
        """Tune the calls that a rule fused into `step`, and record whether they are faster apart."""
        members = [member for member in step.members if member.name not in VIEW_OPERATORS]
        apart_seconds = 0.0
        for member in members:
            seconds = self._tune(member, _placeholder_inputs(member, step.device), step.device)
            if seconds is None:
                return
            apart_seconds += seconds
        # A single member is the same work in another spelling, on which later rules may build.
        is_faster_apart = len(members) > 1 and apart_seconds < fused_seconds * (1 - NEAR_TIE)
        self._records.add_verdict(
            FUSION,
            step.choice.call,
            step.device.name,
            answer=APART if is_faster_apart else FUSED,
            seconds=min(apart_seconds, fused_seconds),
        )


def _placeholder_inputs(call: Call, device: Device) -> list[Tensor | None]:
    """Inputs for a call that never runs by itself.

    The tuner replaces the data with random values, and 1 will do as a scale or a zero point.
    """
    inputs: list[Tensor | None] = []
    for position, spec in enumerate(call.inputs):
        if spec is None:
            inputs.append(None)
            continue
        array = np.ones(spec.shape, spec.dtype) if spec.value is None else spec.value
        is_static = call.definition.input_at(position).role == "static"
        inputs.append(array if is_static else device.upload(array))
    return inputs
