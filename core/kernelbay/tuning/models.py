"""Tuning a model: each kind of step once, on the tensors that it really gets."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from kernelbay.devices.device import Device
from kernelbay.errors import KernelbayError
from kernelbay.ops.call import Call
from kernelbay.ops.views import VIEW_OPERATORS
from kernelbay.planning.judge import APART, FUSED, FUSION
from kernelbay.planning.watching import PlannedStep, watched_by
from kernelbay.records.index import RecordIndex
from kernelbay.records.results import NEAR_TIE
from kernelbay.records.signature import signature
from kernelbay.reports.explanation import Explanation
from kernelbay.tuning.comparison import Progress
from kernelbay.tuning.tuner import Tuner, check_budget


class ModelTuning:
    """With `afresh`, calls that have a record are tuned again."""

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
        self._tuner, self._records, self._afresh = tuner, records, afresh
        self._deadline = None if budget is None else perf_counter() + budget
        self._progress = progress or (lambda done, total: None)
        self._pending: set[str] = set()
        self._total = 0
        self._seconds: dict[str, float | None] = {}

    def run(self, run_model: Callable[[], object]) -> None:
        calls = [step.choice.call for step in Explanation.of(run_model).steps]
        self._pending = {signature(call) for call in calls if call.outputs}
        self._total = len(self._pending)
        self._progress(0, self._total)
        with watched_by(self._visit):
            run_model()

    def _visit(self, step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
        call = step.choice.call
        if signature(call) in self._pending:
            self._pending.remove(signature(call))
            if self._afresh or self._tuner.is_untuned(call, step.device.name):
                fused = self._time(call, inputs, step.device)
                if fused is not None and step.members:
                    self._compare_forms(step, fused)
            self._progress(self._total - len(self._pending), self._total)
        run()

    def _time(self, call: Call, inputs: Sequence[Any], device: Device) -> float | None:
        """The winner's time, or None if the budget is spent or the reference refuses the inputs."""
        key, left = signature(call), self._deadline and self._deadline - perf_counter()
        if key not in self._seconds and (left is None or left > 0):
            self._seconds[key] = None
            share = left and left / (len(self._pending) + 1)
            with suppress(KernelbayError):
                self._seconds[key] = self._tuner.tune(call, inputs, device.name, share).chosen.seconds
        return self._seconds.get(key)

    def _compare_forms(self, step: PlannedStep, fused: float) -> None:
        apart, members, device = 0.0, step.members, step.device
        for member in (member for member in members if member.name not in VIEW_OPERATORS):
            seconds = self._time(
                member,
                [spec and _stand_in(member, n, device) for n, spec in enumerate(member.inputs)],
                device,
            )
            if seconds is None:
                return
            apart += seconds
        # A single member is the same work in another spelling, whose fusion others may build on.
        wins = apart < fused * (1 - NEAR_TIE) and sum(m.name not in VIEW_OPERATORS for m in members) > 1
        self._records.store_verdict(
            FUSION, step.choice.call, device.name, APART if wins else FUSED, min(apart, fused)
        )


def _stand_in(call: Call, position: int, device: Device) -> Any:
    """The tuner makes up its own data, and 1 will do as a scale or a zero point."""
    spec = call.input(position)
    array = np.ones(spec.shape, spec.dtype) if spec.value is None else spec.value
    return array if call.definition.input_at(position).role == "static" else device.upload(array)
