"""What tunings have found about groups.

A group's record is a ranking of two ways to run it: on its compiler, and on the other backends' own plan.
It holds for one bucket of the sizes of the group's inputs, as a call's does.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelbay.graph.groups import WRITTEN, facts_of
from kernelbay.graph.ir import Node
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Input, OpDefinition
from kernelbay.plugins.compilers import GROUP, group_id
from kernelbay.records.index import RecordIndex
from kernelbay.tensors import EVERY, Spec

if TYPE_CHECKING:  # It imports msgspec, which a process without records should not wait for.
    from kernelbay.records.results import Measurement

TOPIC = "group"
OWN_PLAN = group_id("kernelbay", "own_plan")
"""The compiler's rival in a ranking."""

_DEFINITION = OpDefinition(
    name="Group",
    domain="kernelbay",
    inputs=(Input("inputs", EVERY, group=None, optional=True, variadic=True),),
    infer=lambda *inputs, **attributes: None,
    outputs=None,
    family="product",
)


def call_of(node: Node, inputs: Sequence[Any], precision: str) -> Call:
    """A run of the group, as reports and records see it. An input that is no tensor counts as absent."""
    facts = facts_of(node)
    members = node.subgraphs[WRITTEN].nodes
    specs = [Spec(value.shape, value.dtype) if isinstance(value, np.ndarray) else None for value in inputs]
    return Call(
        definition=_DEFINITION,
        attributes={"nodes": len(members), "model": facts.model, "group": facts.digest},
        inputs=tuple(specs),
        outputs=(),
        output_count=len(node.outputs),
        dtype=OWN_PLAN.dtype,
        precision=precision,
    )


class Verdicts:
    """The groups' records for the device that a model's own plans run on."""

    def __init__(self, records: RecordIndex, device: str) -> None:
        self._records = records
        self._device = device

    @property
    def are_any(self) -> bool:
        """Whether any group of any model has been tuned."""
        return self._records.knows(GROUP)

    def add(self, call: Call, ranking: "Sequence[Measurement]") -> None:
        self._records.add(TOPIC, call, self._device, ranking)

    def ranking(self, call: Call) -> "Sequence[Measurement]":
        """The newest ranking for inputs like the call's, winner first. It is empty if there is none."""
        rankings = self._records.rankings(call, self._device, TOPIC)
        return rankings[0] if rankings else ()

    def fault(self, group: str) -> str | None:
        """What the compiler did wrong with the group of this digest, at whatever sizes."""
        for _, ranking in self._mentioning(f"group={group}"):
            for measurement in ranking:
                if measurement.fault:
                    return measurement.fault
        return None

    def has_won(self, digest: str) -> bool:
        """Whether a compiler has won at some sizes, with the group or in the model that has this digest."""
        return any(_has_compiler_won(ranking) for _, ranking in self._mentioning(f"={digest}"))

    def losses(self, model: str) -> list[str]:
        """A sentence for each tuning in the model of this digest that a compiler lost."""
        return [
            f"{signature} is not on {loser.subject}: {loser.fault or loser.outcome(ranking[0])}"
            for signature, ranking in self._mentioning(f"model={model}")
            if not _has_compiler_won(ranking)
            for loser in ranking
            if loser.subject != str(OWN_PLAN)
        ]

    def _mentioning(self, attribute: str) -> "Iterator[tuple[str, list[Measurement]]]":
        for signature, ranking in self._records.newest_rankings(TOPIC, self._device):
            if attribute in signature:
                yield signature, ranking


def _has_compiler_won(ranking: "Sequence[Measurement]") -> bool:
    return ranking[0].subject != str(OWN_PLAN) and ranking[0].fault is None
