"""Which groups a model has: those that it needs, that are preferred or pinned, or that have won a tuning.

A model that has none runs exactly as it would with no compiler installed, and no compiler is asked about it.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from kernelbay.dispatch.dispatcher import Dispatcher
from kernelbay.errors import KernelbayError
from kernelbay.forks import cached_property, delaying_forks
from kernelbay.graph.groups import ON_TRIAL, PREFERRED, REQUIRED, GroupFacts
from kernelbay.graph.ir import Graph
from kernelbay.graph.order import all_nodes
from kernelbay.groups.digests import graph_digest
from kernelbay.groups.verdicts import Verdicts
from kernelbay.loading.loader import refusals_in, runnable
from kernelbay.plugins.compilers import is_group_id
from kernelbay.plugins.registry import OfferedCompiler

if TYPE_CHECKING:
    from kernelbay.groups.forming import Keep


class Grouping:
    """Makes graphs that are ready to run from one as it was written.

    `device` and `precision` are the runtime's options of those names.
    """

    def __init__(self, dispatcher: Dispatcher, written: Graph, *, device: str, precision: str) -> None:
        self._dispatcher = dispatcher
        self._catalog = dispatcher.registry.catalog
        self._written = written
        self._precision = precision
        self._verdicts = Verdicts(dispatcher.records, device)
        self._compilers = sorted(dispatcher.registry.compilers.values(), key=self._place_in_line)

    @cached_property
    def digest(self) -> str:
        return graph_digest(self._written)

    def graph(self, pins: Mapping[str, str]) -> Graph:
        """The graph to run. A model with pins makes the same choices everywhere, whatever has been tuned."""
        if pins:
            with_trials = any(map(is_group_id, pins.values()))
        else:
            with_trials = self._verdicts.are_any and self._verdicts.has_won(self.digest)
        if not with_trials and not any(map(self._is_preferred, self._compilers)):
            try:
                return runnable(self._written, self._catalog)
            except KernelbayError:
                if not refusals_in(self._written, self._catalog):
                    raise
        keep = partial(_is_kept_under_pins, pins) if pins else self._is_worth_keeping
        return self._formed(keep, with_trials=with_trials)

    def graph_to_tune(self) -> Graph:
        """The graph with every group that a compiler would take."""
        return self._formed(lambda facts, written: True, with_trials=True)

    def graph_with_only(self, pins: Mapping[str, str]) -> Graph:
        """The graph with no groups but the required ones, and those that `pins` name."""
        return self._formed(partial(_is_pinned, pins), with_trials=True)

    def losses(self) -> list[str]:
        """A sentence for each of the model's groups that a tuning has kept from its compiler."""
        return self._verdicts.losses(self.digest) if self._verdicts.are_any else []

    def _formed(self, keep: "Keep", *, with_trials: bool) -> Graph:
        with delaying_forks():
            from kernelbay.groups.forming import GroupFormer, Turn

        refusals = refusals_in(self._written, self._catalog)
        former = GroupFormer(self._written, refusals, digest=self.digest, precision=self._precision)
        preferred = [offered for offered in self._compilers if self._is_preferred(offered)]
        on_trial = [offered for offered in self._compilers if with_trials and offered not in preferred]
        # A compiler on trial goes first, so that it is timed against all that would run in its place.
        if len(on_trial) > 1:
            on_trial.sort(key=former.coverage, reverse=True)
        turns = [Turn(offered, ON_TRIAL) for offered in on_trial]
        turns += [Turn(offered, PREFERRED) for offered in preferred]
        turns += [Turn(offered, REQUIRED) for offered in self._compilers]
        return runnable(former.formed(turns, keep), self._catalog)

    def _is_worth_keeping(self, facts: GroupFacts, written: Graph) -> bool:
        if self._verdicts.fault(facts.digest):
            return False
        return facts.role == PREFERRED or self._verdicts.has_won(facts.digest)

    def _place_in_line(self, offered: OfferedCompiler) -> tuple[int, bool, str]:
        position = self._dispatcher.rank(offered.entry).backend_position
        return position, not offered.compiler.preferred, offered.entry.id

    def _is_preferred(self, offered: OfferedCompiler) -> bool:
        """Its backend's place in the runtime's `backends` counts for more than the compiler's own word."""
        order = self._dispatcher.backend_order
        backend = offered.entry.backend
        if backend not in order:
            return offered.compiler.preferred
        earlier = order[: order.index(backend)]
        return not any(self._dispatcher.registry.backend(name).offer.kernel_devices for name in earlier)


def _is_pinned(pins: Mapping[str, str], facts: GroupFacts, written: Graph) -> bool:
    """Whether the group's compiler is pinned to its first output, and nothing else to any of its tensors."""
    return _pins_within(pins, written) == {written.outputs[0].name: facts.compiler}


def _is_kept_under_pins(pins: Mapping[str, str], facts: GroupFacts, written: Graph) -> bool:
    return _is_pinned(pins, facts, written) or (facts.role == PREFERRED and not _pins_within(pins, written))


def _pins_within(pins: Mapping[str, str], written: Graph) -> dict[str, str]:
    """A rule names a new tensor after the one that it replaces, and a lowering after its node."""
    nodes = list(all_nodes(written))
    tensors = {name for node in nodes for name in node.outputs}
    node_names = {node.name for node in nodes}
    return {
        name: kernel
        for name, kernel in pins.items()
        if not tensors.isdisjoint(_stems(name, "#")) or not node_names.isdisjoint(_stems(name, "::")[:-1])
    }


def _stems(name: str, separator: str) -> list[str]:
    """What comes before each separator in the name, and last the name itself."""
    parts = name.split(separator)
    return [separator.join(parts[:count]) for count in range(1, len(parts) + 1)]
