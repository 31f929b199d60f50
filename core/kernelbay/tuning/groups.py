"""Tuning a model's groups: each is checked against the reference, and timed against its own plan."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import product
from math import inf
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from kernelbay.devices.device import HOST
from kernelbay.errors import KernelError
from kernelbay.execution.compiled_groups import CompiledGroup
from kernelbay.execution.graph_runner import GraphRunner
from kernelbay.execution.group_call import GroupCall, current_visitor
from kernelbay.execution.reference_runner import reference_results
from kernelbay.execution.resources import Resources
from kernelbay.execution.shortcuts import GroupShortcut, shortcut_for
from kernelbay.execution.watching import watched_by
from kernelbay.graph.groups import ON_TRIAL, without_optional_groups
from kernelbay.graph.ir import Graph
from kernelbay.graph.sequences import tensors_in
from kernelbay.groups.verdicts import OWN_PLAN
from kernelbay.ops.precision import HIGH
from kernelbay.records.results import Measurement
from kernelbay.records.signature import signature
from kernelbay.reports.verification import (
    HIGH_TOLERANCE,
    allowing_for_own_error,
    compare_outputs,
    largest_error,
)
from kernelbay.tensors import Array
from kernelbay.tuning.models import ModelTuning
from kernelbay.tuning.timing import Timing, one_at_a_time, time_one
from kernelbay.tuning.tuner import check_budget

if TYPE_CHECKING:  # It imports onnx, which a saved model may have to do without.
    from kernelbay.groups.grouping import Grouping

_GROUPS_SHARE = 1 / 3
"""The part of a model's budget that its groups get, where a compiler is installed."""

_MARGIN = 0.02
"""A challenger must be this much faster. It is less than a kernel's, since a group may be a whole model."""
_TURN_SECONDS = 0.05
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 15
_CLEAR_RATIO = 1.15
"""If one side is this much faster in every round, further rounds would tell no more."""


def tune_with_groups(
    resources: Resources,
    grouping: "Grouping",
    runner: GraphRunner,
    values: Mapping[str, Any],
    outputs: Sequence[str] | None,
    kernel_tuning: Callable[[float | None], ModelTuning],
    budget: float | None,
    *,
    afresh: bool,
) -> Graph:
    """Tune the model that `runner` runs, and give its graph with the groups that it should now have.

    The kernels go first, so that each group is timed against the best plan for its nodes. `kernel_tuning`
    makes their tuning from its budget.
    """
    check_budget(budget)
    own_graph = without_optional_groups(runner.graph)
    own_runner = runner if own_graph is runner.graph else GraphRunner(resources, own_graph)
    kernel_tuning(budget and budget * (1 - _GROUPS_SHARE)).run(partial(own_runner.run, values, outputs))

    is_pinned = bool(resources.planning.chooser.pins.kernels)
    trial_runner = runner if is_pinned else GraphRunner(resources, grouping.graph_to_tune())
    tuning = GroupTuning(resources, budget and budget * _GROUPS_SHARE, afresh=afresh)
    tuning.run(partial(trial_runner.run, values, outputs))
    return runner.graph if is_pinned else grouping.graph(pins={})


class GroupTuning:
    """Watches one run of a graph, and tunes each group as the run reaches it, the inner ones first.

    Without `afresh`, a group that has a record for its inputs' sizes is left as it is.
    """

    def __init__(self, resources: Resources, budget: float | None, *, afresh: bool) -> None:
        self._resources = resources
        self._records = resources.dispatcher.records
        self._afresh = afresh
        self._deadline = inf if budget is None else perf_counter() + budget
        self._seen: set[str] = set()

    def run(self, run_model: Callable[[], object]) -> None:
        token = current_visitor.set(self._visit)
        try:
            with watched_by(lambda step, inputs, run: run()):  # Only a watched run has a visitor.
                run_model()
        finally:
            current_visitor.reset(token)

    def _visit(self, group: GroupCall, inputs: Sequence[Any]) -> tuple[Any, ...]:
        if group.own is None or group.is_pinned:
            return group.run(*inputs)
        own_results = group.run_own(inputs)
        call = group.call(inputs)
        # Planning alone can use up a small budget, and the first group is tuned even so.
        is_out_of_time = bool(self._seen) and perf_counter() > self._deadline
        if signature(call) in self._seen or is_out_of_time:
            return own_results
        self._seen.add(signature(call))
        if self._afresh or not self._is_current(group.verdicts.ranking(call)):
            token = current_visitor.set(None)
            try:
                with watched_by(None), one_at_a_time.held():
                    group.verdicts.add(call, self._ranking(group, inputs, own_results))
            finally:
                current_visitor.reset(token)
            if self._afresh:
                self._records.save()
            else:
                self._records.save_or_warn()
        return own_results

    def _is_current(self, ranking: Sequence[Measurement]) -> bool:
        """Whether the own plan was timed with today's set of backends."""
        return any(own.subject == str(OWN_PLAN) and own.versions == self._records.versions for own in ranking)

    def _ranking(
        self, group: GroupCall, inputs: Sequence[Any], own_results: Sequence[Any]
    ) -> list[Measurement]:
        measured = partial(Measurement, versions=self._records.versions)
        # A compiler's win or fault outlasts the other backends' versions, as it must in a saved model.
        its_version = self._records.versions_behind(group.offered.entry, record=None)
        scratch = deepcopy(list(inputs))  # A compiler that writes to its inputs must not reach the caller's.
        try:
            compiled = group.compiled(scratch)
            judge = _Judge(self._resources, group, inputs, own_results)
            judge.check(compiled, scratch)
            theirs, own = self._timings(group, compiled, scratch)
            error = judge.check(compiled, scratch)  # It may have been right only at first.
        except KernelError as fault:
            return [
                measured(str(OWN_PLAN), default=True),
                measured(group.facts.compiler, versions=its_version, fault=str(fault)),
            ]
        is_challenger = group.facts.role == ON_TRIAL
        ranking = [
            measured(group.facts.compiler, default=not is_challenger, error=error, **theirs._asdict()),
            measured(str(OWN_PLAN), default=is_challenger, error=judge.own_error, **own._asdict()),
        ]
        allowance = 1 - _MARGIN if is_challenger else 1 + _MARGIN
        if theirs.seconds < own.seconds * allowance:
            return [replace(ranking[0], versions=its_version), ranking[1]]
        return ranking[::-1]

    def _timings(
        self, group: GroupCall, compiled: CompiledGroup, inputs: Sequence[Any]
    ) -> tuple[Timing, Timing]:
        """Each side goes from host arrays to host arrays, as in a repeated run. Gives the median round."""
        values = dict(zip(group.inputs, inputs))
        assert isinstance(group.own, GraphRunner)
        own_shortcut = shortcut_for(group.own, values, group.outputs)
        run_theirs = partial(GroupShortcut(group, compiled, values, group.outputs).run, values)
        run_own = partial(own_shortcut.run, values) if own_shortcut else partial(group.run_own, inputs)
        # A machine's speed drifts by more than the margin, so only neighbouring turns are compared.
        rounds: list[tuple[Timing, Timing]] = []
        while len(rounds) < _MOST_ROUNDS:
            rounds.append((time_one(HOST, run_theirs, _TURN_SECONDS), time_one(HOST, run_own, _TURN_SECONDS)))
            ratios = list(map(_ratio, rounds))
            is_clear = min(ratios) > _CLEAR_RATIO or max(ratios) < 1 / _CLEAR_RATIO
            if (is_clear and len(rounds) >= _FEWEST_ROUNDS) or perf_counter() > self._deadline:
                break
        return sorted(rounds, key=_ratio)[len(rounds) // 2]


def _ratio(timings: tuple[Timing, Timing]) -> float:
    theirs, own = timings
    return theirs.seconds / own.seconds


class _Judge:
    """Holds a compiled group to the reference, on one set of inputs."""

    def __init__(
        self, resources: Resources, group: GroupCall, inputs: Sequence[Any], own_results: Sequence[Any]
    ) -> None:
        self._group = group
        self._inputs = inputs
        self._least = HIGH_TOLERANCE if group.offered.compiler.precision == HIGH else 0.0
        self._expected = reference_results(
            resources, group.node, dict(zip(group.inputs, inputs)), group.constants
        )
        self._earlier: list[Array] = []
        self.own_error = largest_error(compare_outputs(group.node, own_results, self._expected, self._least))

    def check(self, compiled: CompiledGroup, scratch: Sequence[Any]) -> float:
        """Run the group on a copy of the inputs, and give its error. Raises if it is wrong."""
        results = compiled.run(dict(zip(self._group.inputs, scratch)))
        for name, original, copy in zip(self._group.inputs, self._inputs, scratch):
            if _contents(original) != _contents(copy):
                raise KernelError(f"changed its input {name!r}")
        for name, got, right in zip(self._group.outputs, results, self._expected):
            if _types(got) != _types(right):
                raise KernelError(f"gave {name!r} as {_types(got)}, and the reference as {_types(right)}")
        if not compiled.needs_care:  # Otherwise its results are copied anyway.
            self._require_new_memory(results)
        checks = compare_outputs(self._group.node, results, self._expected, self._least)
        for check in allowing_for_own_error(checks, self.own_error):
            if not check.passed:
                raise KernelError(f"gave {check.tensor!r} off by {check.error:.1e} of its largest value")
        return largest_error(checks)

    def _require_new_memory(self, results: Sequence[Any]) -> None:
        for name, result in zip(self._group.outputs, results):
            for tensor, earlier in product(tensors_in(result), self._earlier):
                if np.may_share_memory(tensor, earlier):
                    raise KernelError(f"gave {name!r} in the memory of an earlier run")
        self._earlier = [tensor for result in results for tensor in tensors_in(result)]


def _types(value: Any) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors_in(value))


def _contents(value: Any) -> list[object]:
    return [tensor.tolist() if tensor.dtype.hasobject else tensor.tobytes() for tensor in tensors_in(value)]
