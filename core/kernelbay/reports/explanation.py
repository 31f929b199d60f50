"""The steps of a model's plan, with the kernel that each one runs on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernelbay.dispatch.fallback import fallback_reason
from kernelbay.execution.watching import watched_by
from kernelbay.graph.groups import REQUIRED, facts_of
from kernelbay.ops.call import Call
from kernelbay.ops.precision import HIGH, HIGHEST
from kernelbay.planning.plan import Transfer
from kernelbay.planning.steps import PlannedStep, StepKey
from kernelbay.tables import printable, render
from kernelbay.tensors import Spec


class Fallback(NamedTuple):
    """A node that runs on the reference."""

    node: str
    """The node's name in the model."""
    op: str
    """The operator of the step that it is part of."""
    kernel: str
    """The id of the reference's kernel."""
    reason: str
    """Why no other backend serves it."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `Model.explain` returns: the steps of a run. It prints as a table."""

    steps: tuple[PlannedStep, ...]
    """In running order. Each has `nodes`, `outputs` and the `choice` that `runtime.explain` would give."""
    notes: tuple[str, ...] = ()
    """Why groups of nodes do not run on the backends that they were formed for."""

    @classmethod
    def of(cls, run_model: Callable[[], object]) -> "Explanation":
        """Run the model, and note each step once, however often a loop comes to it."""
        steps: dict[StepKey, PlannedStep] = {}

        def note(step: PlannedStep, inputs: Sequence[Any], run: Callable[[], object]) -> None:
            steps.setdefault(step.key, step)
            run()

        with watched_by(note):
            run_model()
        return cls(tuple(steps.values()))

    @property
    def fallbacks(self) -> list[Fallback]:
        """The nodes that run on the reference."""
        return fallbacks_among(self.steps)

    def as_json(self) -> dict[str, Any]:
        """The steps as plain values."""
        return {"steps": [_step_as_json(step) for step in self.steps], "notes": list(self.notes)}

    def __str__(self) -> str:
        rows = [row for step in self.steps for row in _rows(step)]
        title = f"{len(self.steps)} steps; nodes on the reference: {len(self.fallbacks)}"
        if high := sum(step.choice.chosen.precision == HIGH for step in self.steps):
            title += f"; steps at precision {HIGH!r}: {high}"
        table = render(title, ("node", "kernel", "shapes", "why"), rows)
        return "\n".join([table, *map(printable, self.notes)])

    __repr__ = __str__


def _step_as_json(step: PlannedStep) -> dict[str, Any]:
    fields: dict[str, Any] = {"nodes": step.nodes, "outputs": step.outputs, "routine": step.routine}
    fields.update(step.choice.as_json())
    fields["copies"] = [transfer._asdict() for transfer in (*step.before, *step.after)]
    return fields


def _rows(step: PlannedStep) -> list[tuple[str, ...]]:
    """The step's row, between those of its copies."""
    why = fallback_reason(step.choice) or step.choice.source
    if step.group is not None and facts_of(step.group).role == REQUIRED:
        why = f"no kernel serves {facts_of(step.group).lacking}"
    if step.choice.chosen.precision != HIGHEST:
        why += f", at precision {step.choice.chosen.precision!r}"
    rows = [_copy_row(transfer) for transfer in step.before]
    rows.append((label(step.nodes), step.choice.chosen.id, shapes(step.choice.call), why))
    rows += [_copy_row(transfer) for transfer in step.after]
    return rows


def _copy_row(transfer: Transfer) -> tuple[str, ...]:
    return transfer.tensor, f"copy to {transfer.device}", "", ""


def fallbacks_among(steps: Sequence[PlannedStep]) -> list[Fallback]:
    """Each node of the steps that run on the reference, once for each of its kernels."""
    fallbacks = {}
    for step in steps:
        if reason := fallback_reason(step.choice):
            kernel = step.choice.chosen.id
            for node in step.nodes:
                fallbacks[node, kernel] = Fallback(node, step.choice.call.name, kernel, reason)
    return list(fallbacks.values())


def label(nodes: Sequence[str]) -> str:
    """A short name for a step."""
    return nodes[0] if len(nodes) == 1 else f"{nodes[0]} + {len(nodes) - 1} more"


def shapes(call: Call) -> str:
    """The shapes of a call, as in `2×3, 3×4 → 2×4`."""
    return f"{_listed(call.inputs)} → {_listed(call.outputs) or '?'}"


def _listed(specs: Sequence[Spec | None]) -> str:
    return ", ".join("×".join(map(str, spec.shape)) or "scalar" for spec in specs if spec is not None)
