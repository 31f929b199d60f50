"""Where a model's time goes. Only a profiled run is timed step by step, so the others pay nothing."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from kernelbay.errors import ArgumentError
from kernelbay.execution.watching import watched_by
from kernelbay.files import write_file
from kernelbay.planning.steps import PlannedStep, StepKey
from kernelbay.reports.explanation import label, shapes
from kernelbay.tables import duration, render


class StepTime(NamedTuple):
    """One step of a profile."""

    nodes: tuple[str, ...]
    """The model's names for the nodes whose work it does."""
    op: str
    """Its operator, which may be a fused one."""
    kernel: str
    """The id of its kernel."""
    routine: str
    """The name of the kernel's inner routine, if it gives one."""
    shapes: str
    """The shapes of its inputs and outputs, as text."""
    prepare_seconds: float
    """The time for packing and compiling, which happen once."""
    seconds: float
    """Its median time in a run of the model; in a loop, that of all its turns together."""
    share: float
    """Its part of the whole time, from 0 to 1."""
    gflops: float
    """Its floating-point operations a second, in billions."""


class OperatorTime(NamedTuple):
    """All the steps of one operator."""

    op: str
    """The operator's name."""
    steps: int
    """How many steps it has."""
    seconds: float
    """Their time together."""
    share: float
    """Their part of the whole time, from 0 to 1."""


class _Event(NamedTuple):
    """One timed call of a step."""

    step: PlannedStep
    start: float
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Model.profile` returns: the time of each step. It prints as a table."""

    steps: tuple[StepTime, ...]
    """In running order."""
    _last_run: Sequence[_Event]

    @classmethod
    def of(cls, run_model: Callable[[], object], repeats: int) -> "Profile":
        """Run the model once to warm up, and then time it `repeats` times."""
        if not isinstance(repeats, int) or repeats < 1:
            raise ArgumentError(f"`repeats` takes a positive count, got {repeats!r}")
        _timed(run_model)
        runs = [_timed(run_model) for _ in range(repeats)]
        steps = {event.step.key: event.step for events in runs for event in events}
        totals = [_summed(events, lambda event: event.seconds) for events in runs]
        seconds = {key: median(total[key] for total in totals) for key in steps}
        work = _summed(runs[-1], lambda event: event.step.choice.call.work)
        all_seconds = sum(seconds.values())
        times = [
            StepTime(
                nodes=step.nodes,
                op=step.choice.call.name,
                kernel=step.choice.chosen.id,
                routine=step.routine,
                shapes=shapes(step.choice.call),
                prepare_seconds=step.prepare_seconds,
                seconds=seconds[key],
                share=seconds[key] / all_seconds if all_seconds else 0.0,
                gflops=work[key] / seconds[key] / 1e9 if seconds[key] else 0.0,
            )
            for key, step in steps.items()
        ]
        return cls(tuple(times), runs[-1])

    @property
    def seconds(self) -> float:
        """The time of all the steps together."""
        return sum(step.seconds for step in self.steps)

    @property
    def by_operator(self) -> list[OperatorTime]:
        """The steps summed by operator, slowest first."""
        groups: dict[str, list[StepTime]] = {}
        for step in self.steps:
            groups.setdefault(step.op, []).append(step)
        rows = (
            OperatorTime(
                op=op,
                steps=len(steps),
                seconds=sum(step.seconds for step in steps),
                share=sum(step.share for step in steps),
            )
            for op, steps in groups.items()
        )
        return sorted(rows, key=lambda row: -row.seconds)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last run in Chrome's trace format, which Perfetto opens."""
        events = [
            {
                "name": label(step.nodes),
                "cat": step.choice.call.name,
                "ph": "X",  # A complete event, with a duration.
                "pid": 1,
                "tid": 1,
                "ts": (start - self._last_run[0].start) * 1e6,
                "dur": seconds * 1e6,
                "args": {
                    "nodes": step.nodes,
                    "kernel": step.choice.chosen.id,
                    "routine": step.routine,
                    "shapes": shapes(step.choice.call),
                },
            }
            for step, start, seconds in self._last_run
        ]
        write_file(path, json.dumps({"traceEvents": events}).encode())

    def as_json(self) -> dict[str, Any]:
        """The profile as plain values."""
        return {
            "seconds": self.seconds,
            "steps": [step._asdict() for step in self.steps],
            "operators": [row._asdict() for row in self.by_operator],
        }

    def __str__(self) -> str:
        steps = render(
            f"{len(self.steps)} steps in {duration(self.seconds)}",
            ("node", "kernel", "routine", "shapes", "prepare", "run", "share", "GFLOP/s"),
            [_row(step) for step in self.steps],
        )
        rows = ((row.op, row.steps, duration(row.seconds), f"{row.share:.1%}") for row in self.by_operator)
        return f"{steps}\n\n{render('By operator', ('operator', 'steps', 'run', 'share'), rows)}"

    __repr__ = __str__


def _row(step: StepTime) -> tuple[str, ...]:
    return (
        label(step.nodes),
        step.kernel,
        step.routine,
        step.shapes,
        duration(step.prepare_seconds),
        duration(step.seconds),
        f"{step.share:.1%}",
        f"{step.gflops:.1f}",
    )


def _timed(run_model: Callable[[], object]) -> list[_Event]:
    events = []

    def time(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
        start = perf_counter()
        events.append(_Event(step, start, step.device.time(run)))

    with watched_by(time):
        run_model()
    return events


def _summed(events: Sequence[_Event], amount: Callable[[_Event], float]) -> dict[StepKey, float]:
    """The amount for each step, over all its calls. A step that was not reached has 0."""
    totals: dict[StepKey, float] = defaultdict(float)
    for event in events:
        totals[event.step.key] += amount(event)
    return totals
