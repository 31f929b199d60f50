"""What all the plans of one model share: constants, packed weights, arenas and the user's wishes."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from kernelbay.devices.device import HOST
from kernelbay.dispatch.blame import blamed_on
from kernelbay.dispatch.choice import Candidate, Choice
from kernelbay.dispatch.fallback import enforce_fallback_policy
from kernelbay.errors import ArgumentError, suggestion
from kernelbay.graph.weights import release
from kernelbay.kernels.function import Decomposition
from kernelbay.kernels.kernel import Context
from kernelbay.ops.call import Call
from kernelbay.planning.arena import Arenas
from kernelbay.planning.residence import Residence
from kernelbay.planning.watching import PlannedStep
from kernelbay.plugins.backend import REFERENCE
from kernelbay.rewrite.builtin import RULES
from kernelbay.rewrite.builtin.narrowing import narrowing_rules
from kernelbay.tracing.constants import Constants
from kernelbay.tracing.tracer import TRACING_RULES, Tracer

if TYPE_CHECKING:
    from kernelbay._runtime import Runtime

VIEWS, DECOMPOSITION, WIDENING = "views", "decomposition", "widening"


class Planner:
    def __init__(self, runtime: "Runtime", disabled: Collection[str], pins: Mapping[str, str]) -> None:
        self.runtime = runtime
        self.dispatcher = runtime.dispatcher
        self.context = self.dispatcher.context(HOST.name)
        self.devices = tuple(dict.fromkeys((runtime.device, HOST.name)))
        """Where a node may run, best first."""
        self.residence = Residence(self.dispatcher.context(runtime.device)) if len(self.devices) > 1 else None
        self.constants = Constants(partial(runtime.host_runner.run, backend=REFERENCE))
        self.arenas = Arenas()
        self.pins = pins
        """Kernel ids, by the name of a step's first output."""
        offered = (*runtime.registry.rewrites, *RULES, *narrowing_rules(runtime.weights))
        self.rule_names = (*TRACING_RULES, DECOMPOSITION, WIDENING, *(rule.name for rule in offered), VIEWS)
        self.disabled = _checked_names(disabled, self.rule_names)
        self.rules = [rule for rule in offered if rule.name not in self.disabled]
        self.has_planned = False
        self.on_reference: dict[Hashable, PlannedStep] = {}
        self._packs: dict[Hashable, tuple[Any, float]] = {}
        self._generation = self.dispatcher.generation

    def tracer(self) -> Tracer:
        return Tracer(self.runtime.registry.catalog, self.constants, self.disabled)

    def pin(self, name: str, call: Call) -> str | None:
        """A pin is for a node's final form, which rules and widening may have yet to give it."""
        pinned = self.pins.get(name)
        is_for_it = pinned and pinned.split("/")[1:4:2] == [call.definition.qualified_name, call.dtype]
        return pinned if is_for_it else None

    def choose(self, call: Call, pin: str | None = None) -> Choice:
        for device in self.devices[:-1]:
            if has_own_kernel(choice := self.dispatcher.choose(call, device, kernel=pin)):
                return choice
        return self.dispatcher.choose(call, HOST.name, kernel=pin)

    def winner(self, call: Call, pin: str | None) -> Choice:
        """As `choose`, but it may leave out the losers: every new shape asks again."""
        return self.choose(call, pin)

    def context_of(self, chosen: Candidate) -> Context:
        return self.dispatcher.context(chosen.entry.place.device)

    def note_fallback(self, step: PlannedStep) -> None:
        self.on_reference[step.nodes, step.outputs] = step
        enforce_fallback_policy(self.runtime.fallback, step.choice, " + ".join(step.nodes))

    def pack(self, call: Call, chosen: Candidate, packing: Hashable, weights: Hashable) -> tuple[Any, float]:
        """What the kernel's `prepare` makes of the constants that `weights` names, and the time it took."""
        if self._generation != self.dispatcher.generation:  # or the losers' packs would stay for ever
            self._packs, self._generation = {}, self.dispatcher.generation
        key = (chosen.id, packing, weights)
        if key not in self._packs:
            assert chosen.record
            start = perf_counter()
            with blamed_on(chosen.entry):
                prepared = chosen.entry.kernel.prepare(call, chosen.record, self.context_of(chosen))
            if prepared is None:
                return None, 0.0
            self._packs[key] = prepared, perf_counter() - start
            for spec in call.inputs:
                if spec and spec.value is not None:
                    release(spec.value)
        return self._packs[key]


def has_own_kernel(choice: Choice) -> bool:
    best = choice.candidates[0] if choice.candidates else None
    return best is not None and not best.reason and not isinstance(best.entry.kernel, Decomposition)


def _checked_names(disabled: Collection[str], names: Sequence[str]) -> frozenset[str]:
    if isinstance(disabled, str):
        raise ArgumentError(f"`disable` takes a list of rule names, as in [{disabled!r}]")
    for name in disabled:
        if name not in names:
            raise ArgumentError(
                f"no rule {name!r}: there are {', '.join(names)}{suggestion(str(name), names)}"
            )
    return frozenset(disabled)
