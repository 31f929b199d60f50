"""Where a model's time goes. Only a profiled run is timed step by step, so the others pay nothing."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from kernelbay.errors import ArgumentError
from kernelbay.execution.watching import watched_by
from kernelbay.files import write_file
from kernelbay.planning.steps import PlannedStep
from kernelbay.reports.explanation import label, shapes
from kernelbay.tables import duration, render


class StepTime(NamedTuple):
    nodes: tuple[str, ...]
    op: str
    kernel: str
    routine: str
    shapes: str
    prepare_seconds: float
    """Packing and compiling, which happen once."""
    seconds: float
    """The median for a run of the model; in a loop, of all its turns together."""
    share: float
    gflops: float


class OperatorTime(NamedTuple):
    op: str
    steps: int
    seconds: float
    share: float


class _Event(NamedTuple):
    step: PlannedStep
    start: float
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile:
    steps: tuple[StepTime, ...]
    _last_run: Sequence[_Event]

    @classmethod
    def of(cls, run_model: Callable[[], object], repeats: int) -> "Profile":
        if not isinstance(repeats, int) or repeats < 1:
            raise ArgumentError(f"`repeats` takes a positive count, got {repeats!r}")
        runs = [_timed(run_model) for _ in range(repeats + 1)][1:]  # the first warms up
        steps = {_key(event.step): event.step for events in runs for event in events}
        totals = [_summed(events, lambda event: event.seconds) for events in runs]
        seconds = {key: median(total[key] for total in totals) for key in steps}
        work = _summed(runs[-1], lambda event: event.step.choice.call.work)
        rows = (
            StepTime(
                *(step.nodes, step.choice.call.name, step.choice.chosen.id, step.routine),
                *(shapes(step.choice.call), step.prepare_seconds, seconds[key]),
                share=seconds[key] / whole,
                gflops=work[key] / seconds[key] / 1e9 if seconds[key] else 0.0,
            )
            for whole in [sum(seconds.values()) or 1.0]
            for key, step in steps.items()
        )
        return cls(tuple(rows), runs[-1])

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def by_operator(self) -> list[OperatorTime]:
        """Slowest first."""
        groups: dict[str, list[StepTime]] = {}
        for step in self.steps:
            groups.setdefault(step.op, []).append(step)
        rows = (
            OperatorTime(op, len(steps), sum(s.seconds for s in steps), sum(s.share for s in steps))
            for op, steps in groups.items()
        )
        return sorted(rows, key=lambda row: -row.seconds)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last run in Chrome's trace format, which Perfetto opens."""
        events = [
            {
                "name": label(step.nodes),
                "cat": step.choice.call.name,
                **{"ph": "X", "pid": 1, "tid": 1},
                **{"ts": (start - self._last_run[0].start) * 1e6, "dur": seconds * 1e6},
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
        return {
            "seconds": self.seconds,
            "steps": [step._asdict() for step in self.steps],
            "operators": [row._asdict() for row in self.by_operator],
        }

    def __str__(self) -> str:
        steps = render(
            f"{len(self.steps)} steps in {duration(self.seconds)}",
            ("node", "kernel", "routine", "shapes", "prepare", "run", "share", "GFLOP/s"),
            (
                (
                    *(label(step.nodes), step.kernel, step.routine, step.shapes),
                    *(duration(step.prepare_seconds), duration(step.seconds)),
                    *(f"{step.share:.1%}", f"{step.gflops:.1f}"),
                )
                for step in self.steps
            ),
        )
        rows = ((row.op, row.steps, duration(row.seconds), f"{row.share:.1%}") for row in self.by_operator)
        return f"{steps}\n\n{render('By operator', ('operator', 'steps', 'run', 'share'), rows)}"

    __repr__ = __str__


def _timed(run_model: Callable[[], object]) -> list[_Event]:
    events = []

    def time(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
        start = perf_counter()
        events.append(_Event(step, start, step.device.time(run)))

    with watched_by(time):
        run_model()
    return events


def _key(step: PlannedStep) -> Any:
    return step.nodes, step.outputs


def _summed(events: Sequence[_Event], amount: Callable[[_Event], Any]) -> Counter[Any]:
    totals: Counter[Any] = Counter()
    for event in events:
        totals[_key(event.step)] += amount(event)
    return totals
