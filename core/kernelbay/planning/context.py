"""What all the plans of one model are made with."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from kernelbay.dispatch.runner import Runner
from kernelbay.graph.ir import Node
from kernelbay.ops.catalog import Catalog
from kernelbay.planning.choosing import KernelChooser
from kernelbay.planning.packs import PackedWeights
from kernelbay.planning.pinning import Pins
from kernelbay.planning.rule_set import RuleSet
from kernelbay.plugins.backend import REFERENCE
from kernelbay.tracing.constants import Constants
from kernelbay.tracing.tracer import Tracer


@dataclass(frozen=True)
class PlanningContext:
    """The user's wishes for one model, and the constants and packed weights that its plans share."""

    catalog: Catalog
    chooser: KernelChooser
    rules: RuleSet
    constants: Constants
    packs: PackedWeights
    precision: str

    @classmethod
    def create(
        cls,
        host_runner: Runner,
        *,
        device: str,
        weights: str,
        precision: str,
        disabled: Collection[str],
        pins: Pins,
        packs: PackedWeights | None = None,
    ) -> "PlanningContext":
        """`device`, `weights` and `precision` are the runtime's options of those names."""
        dispatcher = host_runner.dispatcher
        return cls(
            catalog=dispatcher.registry.catalog,
            chooser=KernelChooser(dispatcher, device, pins),
            rules=RuleSet(dispatcher.registry.rewrites, weights, disabled),
            constants=Constants(partial(host_runner.run, backend=REFERENCE)),
            packs=packs or PackedWeights(),
            precision=precision,
        )

    def precision_of(self, node: Node) -> str:
        """The precision that the node accepts."""
        return node.precision or self.precision

    def new_tracer(self) -> Tracer:
        return Tracer(self.catalog, self.constants, self.rules.disabled)
