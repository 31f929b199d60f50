"""The steps of a model's plan, with the kernel that each one runs on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelbay.dispatch.fallback import fallback_reason
from kernelbay.execution.watching import watched_by
from kernelbay.ops.call import Call
from kernelbay.planning.steps import PlannedStep
from kernelbay.tables import render


class Fallback(NamedTuple):
    """A node that runs on the reference."""

    node: str
    op: str
    kernel: str
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation:
    steps: tuple[PlannedStep, ...]
    """Each has `nodes`, `outputs` and the `choice` that `runtime.explain` would give."""

    @classmethod
    def of(cls, run_model: Callable[[], object]) -> "Explanation":
        steps: dict[Any, PlannedStep] = {}

        def note(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
            steps.setdefault((step.nodes, step.outputs), step)
            run()

        with watched_by(note):
            run_model()
        return cls(tuple(steps.values()))

    @property
    def fallbacks(self) -> list[Fallback]:
        return fallbacks_among(self.steps)

    def as_json(self) -> dict[str, Any]:
        steps = [
            {"nodes": step.nodes, "outputs": step.outputs, "routine": step.routine, **step.choice.as_json()}
            | {"copies": [transfer._asdict() for transfer in (*step.before, *step.after)]}
            for step in self.steps
        ]
        return {"steps": steps}

    def __str__(self) -> str:
        rows = [row for step in self.steps for row in _rows(step)]
        title = f"{len(self.steps)} steps; nodes on the reference: {len(self.fallbacks)}"
        return render(title, ("node", "kernel", "shapes", "why"), rows)

    __repr__ = __str__


def _rows(step: PlannedStep) -> list[tuple[str, ...]]:
    before, after = (
        [(tensor, f"copy to {device}", "", "") for tensor, device in copies]
        for copies in (step.before, step.after)
    )
    why = fallback_reason(step.choice) or step.choice.source
    return [*before, (label(step.nodes), step.choice.chosen.id, shapes(step.choice.call), why), *after]


def fallbacks_among(steps: Sequence[PlannedStep]) -> list[Fallback]:
    found = (
        Fallback(node, step.choice.call.name, step.choice.chosen.id, reason)
        for step in steps
        if (reason := fallback_reason(step.choice))
        for node in step.nodes
    )
    return list({fallback[:3]: fallback for fallback in found}.values())


def label(nodes: Sequence[str]) -> str:
    return nodes[0] if len(nodes) == 1 else f"{nodes[0]} + {len(nodes) - 1} more"


def shapes(call: Call) -> str:
    inputs, outputs = (
        ", ".join("×".join(map(str, spec.shape)) or "scalar" for spec in specs if spec)
        for specs in (call.inputs, call.outputs)
    )
    return f"{inputs} → {outputs or '?'}"
